"""Every rule for models, runs and sheets that earlier releases stored. `outputs/stored/` has those for results."""

import importlib
import json
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

NON_COMMERCIAL = "non-commercial-research"  # the licence of the shipped factors; see MODEL_CARD.md
WITH_WEIGHTS = ("xtra_vit_small", "xtra_vit_base")
FIRST_SHEETS = ("interpolations.png", "masks.png", "scenes.png", "variances.png", "swaps.png")
CARD_ENDING = b"of any weights that training started from, apply to these weights."


def complete_pickle(state: dict[str, Any]) -> dict[str, Any]:
    """A pickled `XtraVisionTransformer` lacks the attributes that came after it."""
    if "head_args" in state:
        return state
    modules, unmixing = state["_modules"], state.get("unmixing", False)
    later = {"hierarchical": False, "stream_start": 0, "pools_factors": state["global_pool"] == "factor"}
    later |= {"naming": None, "labelled": False, "part_names": None, "part_values": None}
    later |= {"taught_size": None, "vocabulary": None, "landmarks": None, "token_gain": 50.0 if unmixing else 1.0}
    modules["adapters"], head = nn.ModuleList(), modules.get("mixing")
    if head is not None:
        vars(head).setdefault("unmixing", False)
    specialists = (1 if head is None else len(head.prototypes)) if state.get("hierarchical") else 0
    later["head_args"] = {"specialists": specialists, "unmixing": unmixing, "stage_blocks": None, "readout": None}
    later["head_args"] |= {"assignment": "hard", "assignment_tau": 1.0}
    return {key: value for key, value in later.items() if key not in modules} | state


def open_pickles_of(earlier: str, now: str) -> None:
    """Let pickle find the classes of a module that has moved. It is imported when one is asked for."""

    def find(name: str) -> Any:
        if name.startswith("__"):  # tools ask every module for these
            raise AttributeError(name)
        return getattr(importlib.import_module(now), name)

    sys.modules[earlier] = ModuleType(earlier)
    vars(sys.modules[earlier])["__getattr__"] = find


def folder_args(config: Mapping[str, Any]) -> dict[str, Any]:
    """For `timm.create_model`. Before format 3, the taught size was only provenance, and every licence was Apache's."""
    stamp, args = config.get("xtra_timm", {}), dict[str, Any]()
    if not stamp or stamp.get("format", 1) >= 4:
        return args
    if config["architecture"].startswith("xtra_"):
        args["specialists"] = config.get("model_args", {}).get("specialists") or 0
    if stamp.get("format", 1) == 3:
        return args
    if config.get("model_args", {}).get("exemplars"):
        args["taught_size"] = stamp.get("provenance", {}).get("settings", {}).get("size")
    licence = config.get("pretrained_cfg", {}).get("license")
    if config["architecture"].startswith(WITH_WEIGHTS) and licence == "apache-2.0":
        args["pretrained_cfg_overlay"] = {"license": NON_COMMERCIAL}
    return args


def built_args(description: Mapping[str, Any]) -> dict[str, Any]:
    """The constructor arguments of a run's model. Before format 4, no `specialists` meant the head of dinov2_v1."""
    is_earlier = description["architecture"].startswith("xtra_") and "format" not in description
    before = {"specialists": 0} if is_earlier else {}
    return before | description["args"]


def name_in_format(name: str, first_format: int) -> str:
    """What a name of pretrained weights stood for when a run of this format began."""
    is_bare = name.startswith(WITH_WEIGHTS) and name.endswith(("_patch14", "_patch16", "_patch16_joint"))
    return f"{name}.dinov2_v{first_format}" if is_bare and first_format in (2, 3) else name


def resumed_name(name: str, model_args: Mapping[str, Any]) -> str:
    """The model that a run began with, when a bare name with these arguments stood for dinov2_v1."""
    is_bare = name.startswith(WITH_WEIGHTS) and name.endswith(("_patch14", "_patch16"))
    has_one_level = model_args.get("specialists") == 0 or model_args.get("stage_blocks")
    return f"{name}.dinov2_v1" if is_bare and has_one_level else name


def started_from(record: Mapping[str, Any]) -> str | None:
    """The trained model that a pretraining run began with. Format 1 did not record it, and had no joint weights."""
    usual = "scratch" if record["model"].endswith("_joint") else "pretrained"
    start = record.get("started_as") or record.get("init") or usual
    return {"pretrained": record["model"], "scratch": None, "dinov2": None}.get(start, start)


def model_files(folder: Path) -> dict[str, str | None]:
    """Our files in a model's folder that has no manifest, each with its hash where that was recorded."""
    try:
        stamp = json.loads((folder / "config.json").read_bytes())["xtra_timm"]
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    files = {"model.safetensors": None, "config.json": None} | stamp.get("files", {})
    if stamp.get("format", 1) == 1:  # its card has a fixed ending, and its graph has our names for tensors
        with suppress(OSError):
            if (folder / "README.md").read_bytes().strip().endswith(CARD_ENDING):
                files["README.md"] = None
        with suppress(OSError):
            graph = (folder / "model.onnx").read_bytes()
            if b"pixels" in graph and (b"factors" in graph or b"concepts" in graph):
                files |= {"model.onnx": None, "model.onnx.data": None}
    return files


def _is_stamped(path: Path) -> bool:
    """Whether a file begins with the mark that a release gave to its sheets, scores or directions."""
    with path.open("rb") as file:
        start = file.read(400)
    is_sheet = b"Software\0xtra vct" in start or b"\xff\xfe\x00\x06xtra" in start
    return is_sheet or b'"software":"xtra vct' in start or start.replace(b"\r", b"").startswith(b'{\n  "format"')


def _is_first_sheet(path: Path) -> bool:
    """The first release stamped no sheet, but they have black labels on a white margin."""
    from PIL import Image

    with Image.open(path) as image:
        margin = image.convert("L").crop((0, 0, 83, image.height))
        edge = margin.crop((0, 0, 4, image.height))
        return not image.info and edge.getextrema() == (255, 255) and margin.getextrema() != (255, 255)


def stamped_files(folder: Path, *patterns: str) -> dict[str, str | None]:
    """Our files among those that match the patterns, in a folder of sheets or a run that has no manifest."""
    files: dict[str, str | None] = {}
    for path in (path for pattern in patterns for path in folder.glob(pattern)):
        with suppress(Exception):  # a file that cannot be read is not known to be ours
            if _is_stamped(path) or (path.name in FIRST_SHEETS and _is_first_sheet(path)):
                files[path.relative_to(folder).as_posix()] = None
    return files
