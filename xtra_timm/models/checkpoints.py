"""Reading training checkpoints, ours and train.py's, without running code from them."""

import argparse
import pickle
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import create_dataset, resolve_data_config
from timm.data.readers.class_map import load_class_map
from timm.models import clean_state_dict

from ..errors import XtraError, first_line
from ..io.progress import warn
from . import stored
from .heads import match_head
from .pretrained import check_state
from .recorded_args import model_args, with_paths_from
from .xtra_vit import XtraVisionTransformer

FORMAT_VERSION = 4
LAST = "last.pth.tar"
BEST = "model_best.pth.tar"
KEPT_CFG = ("input_size", "mean", "std", "crop_pct", "interpolation", "license")
TRAIN_PY = "timm's train.py"
MADE_BY = {"pretrain": "xtra pretrain", "vct": "xtra vct train"}


def read_checkpoint(path: Path) -> dict[str, Any]:
    """A checkpoint of timm's `CheckpointSaver`, with its `args`."""
    if not path.is_file():
        raise XtraError(f"No such checkpoint: {path}.")
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise XtraError(f"{path} is damaged, or holds objects that could run code. It was not loaded.") from error
    except Exception as error:  # damage surfaces as exceptions of every type
        raise XtraError(f"{path} is damaged, or is not a checkpoint: {first_line(error)}") from error
    if not isinstance(checkpoint, dict) or "state_dict" not in checkpoint or "args" not in checkpoint:
        raise XtraError(f"{path} does not say which model it is for. Expected a checkpoint of xtra or of train.py.")
    if (version := getattr(checkpoint["args"], "xtra", {}).get("format", 1)) > FORMAT_VERSION:
        raise XtraError(f"{path} has format {version}, from a newer xtra-timm. Upgrade to read it.")
    return checkpoint


def describe_model(model: Any) -> dict[str, Any]:
    """Plain values from which `rebuild_model` makes the same architecture, wherever its first weights came from."""
    cfg = model.pretrained_cfg
    data = {key: cfg[key] for key in KEPT_CFG if key in cfg}
    return {"architecture": cfg["architecture"], "args": model_args(model), "data": data, "format": FORMAT_VERSION}


def rebuild_model(description: dict[str, Any], **args: Any) -> Any:
    args = stored.built_args(description) | args
    return timm.create_model(description["architecture"], pretrained_cfg_overlay=description["data"], **args)


def _class_names(flags: dict[str, Any]) -> list[str]:
    """train.py stores no names, so they are read as it read them. Empty if its data is no longer there."""
    if flags.get("class_map"):
        listed = Path(flags["class_map"])
        return list(load_class_map(str(listed))) if listed.suffix == ".txt" and listed.is_file() else []
    root = flags.get("data_dir") or flags.get("data")
    if not root or flags.get("dataset") or not Path(root).is_dir():
        return []
    try:
        return list(create_dataset("", root, split=flags.get("train_split", "train")).reader.class_to_idx)
    except RuntimeError:  # it holds no pictures now
        return []


def _rebuild_from_train_py(flags: argparse.Namespace, args: dict[str, Any]) -> Any:
    """The model as timm's train.py built it, with the preprocessing that it was trained with."""
    given = vars(flags)
    channels = given.get("in_chans") or (given.get("input_size") or [None])[0]
    options = {"num_classes": given.get("num_classes"), "global_pool": given.get("gp"), "in_chans": channels}
    try:
        model = timm.create_model(flags.model, **options | (given.get("model_kwargs") or {}) | args)
    except (RuntimeError, FileNotFoundError) as error:
        raise XtraError(f"Cannot rebuild {flags.model}, which the run started from: {first_line(error)}") from error
    data = resolve_data_config(given, model=model)
    if isinstance(model, XtraVisionTransformer):
        model.set_input_size(img_size=data["input_size"][1:])
    model.pretrained_cfg.update(data)
    if len(names := _class_names(given)) == model.num_classes > 0:
        model.pretrained_cfg["label_names"] = names
    return model


def model_in_checkpoint(path: Path, pretrained: bool, ema: bool, args: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The timm model that a checkpoint holds, and its provenance. The arguments are those of `open_model`."""
    checkpoint = read_checkpoint(path)
    ours = getattr(checkpoint["args"], "xtra", None)
    if ours and ours["job"] == "vqvae":
        raise XtraError(f"{path} holds a VQ-VAE alone. Use the run above it, once that has trained.")
    if ours and ours["job"] == "directions":
        raise XtraError(f"{path} holds a generator's directions, and no model. See directions.safetensors beside it.")
    if ours and ours["job"] not in MADE_BY:
        raise XtraError(f"{path} is a {ours['job']} model, not a timm one. Load it with xtra_timm.downstream.load_run.")
    if ema and "state_dict_ema" not in checkpoint:
        raise XtraError(f"{path} has no EMA weights. Leave out --ema.")
    args = with_paths_from(path.parent, ours["built"]["args"]) | args if ours else args
    model = rebuild_model(ours["built"], **args) if ours else _rebuild_from_train_py(checkpoint["args"], args)
    if not pretrained:
        return model, {}
    state = clean_state_dict(checkpoint["state_dict_ema" if ema else "state_dict"])
    if isinstance(model, XtraVisionTransformer):
        match_head(model, state)
    check_state(state, model.state_dict(), str(path))
    if extra := model.load_state_dict(state, strict=False).unexpected_keys:
        raise XtraError(f"{path} is for another model: it has {extra[0]}.")
    for warning in getattr(checkpoint["args"], "xtra_warnings", []):
        warn(f"{path} was saved with this warning. {warning}")
    which = "EMA weights" if ema else "raw weights" + " (not the EMA ones)" * ("state_dict_ema" in checkpoint)
    provenance = {"made_by": MADE_BY[ours["job"]] if ours else TRAIN_PY}
    provenance["weights"] = f"{which} of {path.name}, after epoch {checkpoint.get('epoch', 0) + 1}"
    if ours and "teacher" in ours:
        provenance["teacher"] = ours["teacher"]
    if ours and ours["job"] == "pretrain" and (start := stored.started_from(ours)):
        provenance["started_from"] = start
    return model, provenance
