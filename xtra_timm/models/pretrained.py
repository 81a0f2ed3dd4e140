"""Loading pretrained weights: the files of this package, and for XTRA their merging with DINOv2 from the Hub."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from ..errors import XtraError
from ..layers.resample import fold_resize
from .dinov2 import is_dinov2, to_timm_keys
from .heads import match_head
from .xtra_vit import XtraVisionTransformer, is_factor_key

DIAGONAL = ".diagonal"
UP, DOWN = ".up", ".down"
CLASSIFIER = ("head.", "attn_pool.", "fc_norm.")


def weights_folder() -> Path:
    """Inside the package when installed from a wheel; beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    for folder in (package / "weights", package.parent / "weights"):
        if (folder / "manifest.json").is_file():
            return folder
    raise XtraError(f"weights/manifest.json is missing from {package}. Reinstall xtra-timm.")


def _manifest_entry(name: str) -> tuple[Path, dict[str, Any]] | None:
    folder = weights_folder()
    files = json.loads((folder / "manifest.json").read_bytes())["files"]
    return next(((folder / filename, entry) for filename, entry in files.items() if name in entry["models"]), None)


def shipped_facts(name: str) -> dict[str, Any]:
    """What the manifest says of the weights of a tagged name; nothing if there are none."""
    found = _manifest_entry(name)
    return found[1] if found else {}


def shipped_file(name: str) -> Path:
    """The weight file of a tagged model name, checked against the manifest."""
    if (found := _manifest_entry(name)) is None:
        raise XtraError(f"No weights ship for {name}, so some of its tensors would stay random.")
    path, entry = found
    content = path.read_bytes() if path.is_file() else b""
    if hashlib.sha256(content).hexdigest() != entry["sha256"]:
        raise XtraError(f"{path} is missing or damaged: it does not have its recorded hash. Reinstall it.")
    return path


def load_factor_file(name: str) -> dict[str, Tensor]:
    """To keep the files small, a diagonal matrix is stored as its diagonal, under its key with ".diagonal" added."""
    stored = safetensors.torch.load(shipped_file(name).read_bytes())
    return {
        key.removesuffix(DIAGONAL): value.float().diag() if key.endswith(DIAGONAL) else value.float()
        for key, value in stored.items()
    }


def with_factors(backbone: Mapping[str, Tensor], stored: Mapping[str, Tensor], joint: bool) -> dict[str, Tensor]:
    """A whole state, from DINOv2's and a weight file's.

    The file of a joint dinov2_v2 or dinov2_v3 also changes matrices of the backbone: each by the product of two thin
    ones, which are stored under its key with ".up" and ".down" added.
    """
    changed = [key.removesuffix(UP) for key in stored if key.endswith(UP)]
    state = dict(backbone) | {key: value for key, value in stored.items() if is_factor_key(key)}
    state |= {key: backbone[key] + stored[key + UP] @ stored[key + DOWN] for key in changed}
    return state | {"joint_attention": stored["factor_token"].new_tensor(joint).long()}


def _some(keys: list[str]) -> str:
    return ", ".join(keys[:3]) + (f" and {len(keys) - 3} more" if len(keys) > 3 else "")


def check_state(state: Mapping[str, Any], expected: Mapping[str, Tensor], what: str) -> None:
    """Refuse weights that would leave a tensor of the model random, or that belong to another model."""
    if missing := [key for key in expected if key not in state]:
        raise XtraError(f"{what} lacks {_some(missing)}: it is for another model, or incomplete.")
    for key, value in expected.items():
        if state[key].shape != value.shape:
            hint = " For another number of factors, train them with `xtra fit`." if is_factor_key(key) else ""
            raise XtraError(
                f"{what} is for another model: its {key} is {list(state[key].shape)}, not {list(value.shape)}.{hint}"
            )


def adapt_patch_size(state: Mapping[str, Tensor], model: XtraVisionTransformer) -> dict[str, Tensor]:
    key = "patch_embed.proj.weight"
    return dict(state) | ({key: fold_resize(state[key], model.patch_embed.patch_size)} if key in state else {})


def checkpoint_filter_fn(state: Mapping[str, Tensor], model: XtraVisionTransformer) -> dict[str, Tensor]:
    """Complete a DINOv2 checkpoint with the shipped factors; check any checkpoint.

    timm loads without strictness whenever the head changes, so missing tensors must be caught here.
    """
    if is_dinov2(state):
        cfg = model.pretrained_cfg
        stored = load_factor_file(f"{cfg['architecture']}.{cfg.get('tag')}")
        state = with_factors(to_timm_keys(state), stored, model.joint)
    state = adapt_patch_size(state, model)
    match_head(model, state)
    # A new classifier may come with a new pooling, whose layers then start untrained, as in timm.
    new_classifier = model.num_classes != model.pretrained_cfg.get("num_classes")
    untrained = CLASSIFIER if new_classifier else ("head.",)
    expected = {key: value for key, value in model.state_dict().items() if not key.startswith(untrained)}
    kernel = "patch_embed.proj.weight"
    if kernel in state and state[kernel].shape[0] == model.embed_dim:
        expected[kernel] = state[kernel]  # timm adapts its channels afterwards
    check_state(state, expected, "The checkpoint")
    if extra := [key for key in state if key not in expected and not key.startswith(("attn_pool.", *untrained))]:
        raise XtraError(f"The checkpoint has {_some(extra)}, which this model lacks: it is for another model.")
    return state
