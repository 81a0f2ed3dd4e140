"""Reading training checkpoints, ours and train.py's, without running code from them."""

import argparse
import pickle
from pathlib import Path
from typing import Any

import timm
import torch

from ..errors import XtraError, first_line
from .recorded_args import model_args

FORMAT_VERSION = 1
LAST = "last.pth.tar"
BEST = "model_best.pth.tar"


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
    data = {key: cfg[key] for key in ("input_size", "mean", "std", "crop_pct", "interpolation") if key in cfg}
    return {"architecture": cfg["architecture"], "args": model_args(model), "data": data}


def rebuild_model(description: dict[str, Any]) -> Any:
    return timm.create_model(
        description["architecture"], pretrained_cfg_overlay=description["data"], **description["args"]
    )
