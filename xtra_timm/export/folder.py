"""A standard timm folder: config.json, model.safetensors and a model card."""

import copy
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import timm.models
from safetensors import SafetensorError
from torch import nn

from .._version import __version__
from ..errors import XtraError, first_line
from ..io.files import locked
from ..io.manifest import Manifest
from ..models import stored
from ..models.loading import FOLDER_FORMAT, public_name
from ..models.recorded_args import model_args, record_args, with_paths_to
from .card import write_card
from .families import profile_of
from .onnx import write_onnx

KIND = "model"
WEIGHTS = "model.safetensors"
CARD = "README.md"
CONFIG = "config.json"
ONNX_FILES = ("model.onnx", "model.onnx.data")
CLASS_NAME_KEYS = ("label_names", "label_descriptions")
NAMES_MODELS = ("backbone", "copy_of", "started_from", "teacher")  # in the provenance
FILES = (WEIGHTS, CARD, *ONNX_FILES, CONFIG)


def model_manifest(folder: Path) -> Manifest:
    manifest = Manifest(folder)
    if not manifest.names(KIND):
        manifest.adopt(KIND, stored.model_files(folder))
    return manifest


def check_model_folder(folder: Path, overwrite: bool, onnx: bool = False) -> None:
    """Refuse, before any long work, a folder that `save_model` would refuse."""
    model_manifest(folder).check_set(KIND, [name for name in FILES if onnx or name not in ONNX_FILES], overwrite)


def _finish_config(folder: Path) -> None:
    config = json.loads((folder / CONFIG).read_bytes())
    # timm also has it at the top level, and transformers would pass it twice.
    config.get("model_args", {}).pop("num_classes", None)
    (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


def _check_head(model: Any) -> None:
    """Record a linear head that was assigned by hand. A folder can rebuild no other kind."""
    head = model.head
    if type(head) is nn.Identity or (type(head) is nn.Linear and head.bias is not None):
        model.num_classes = getattr(head, "out_features", 0)
        if getattr(head, "in_features", model.num_features) == model.num_features:
            return
    raise XtraError(
        f"A model folder holds only timm's own linear head, and this model's {type(head).__name__} is not that. "
        "Use reset_classifier, or save the state_dict."
    )


def save_model(
    model: Any,
    folder: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    provenance: Mapping[str, Any] | None = None,
    repo_id: str | None = None,
    onnx: bool = False,
) -> None:
    """Write a folder that `timm.create_model("local-dir:FOLDER", pretrained=True)` loads.

    Args:
        model: An XTRA or VCT model from `timm.create_model`, `fit` or `add_factor_tokens`.
        folder: It appears whole or not at all.
        overwrite: Replace a model that this function wrote there. Other files stay.
        provenance: Facts for the model card and config.json.
        repo_id: The Hub name that the card's example should use.
        onnx: Also write model.onnx.
    """
    folder, provenance = Path(folder), dict(provenance or {})
    provenance |= {key: public_name(str(provenance[key])) for key in NAMES_MODELS if key in provenance}
    profile = profile_of(model)
    model = copy.copy(model)
    _check_head(model)
    record_args(model, **with_paths_to(folder, model_args(model)))
    # The tag named the weights that this model started from.
    model.pretrained_cfg = {key: value for key, value in model.pretrained_cfg.items() if key != "tag"}
    if len(model.pretrained_cfg.get("label_names") or ()) != model.num_classes:  # they are another classifier's
        model.pretrained_cfg = {key: value for key, value in model.pretrained_cfg.items() if key not in CLASS_NAME_KEYS}
    stamp = {"xtra_timm": {"format": FOLDER_FORMAT, "version": __version__, "provenance": provenance}}
    stamp |= {key: model.pretrained_cfg.pop(key) for key in CLASS_NAME_KEYS if model.pretrained_cfg.get(key)}
    with locked(folder):
        check_model_folder(folder, overwrite, onnx)
        name = folder.resolve().name
        source = f"hf-hub:{repo_id}" if repo_id else f"local-dir:{name}"
        with model_manifest(folder).writing_set(KIND, FILES) as partial:
            try:
                timm.models.save_for_hf(model, partial, model_config=stamp, safe_serialization=True)
            except SafetensorError as error:  # its word for a full disk
                raise XtraError(f"Cannot write {folder}: {first_line(error)}") from error
            if onnx:
                write_onnx(model, profile, partial / "model.onnx")
            write_card(partial / CARD, model, profile, repo_id or name, source, provenance)
            (partial / WEIGHTS).chmod((partial / CARD).stat().st_mode)  # safetensors makes its file private
            _finish_config(partial)
