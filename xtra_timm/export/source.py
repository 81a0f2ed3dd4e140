"""The model in a run, a checkpoint, a model folder or a name."""

import argparse
import json
from pathlib import Path
from typing import Any

import timm
from timm.data import resolve_data_config
from timm.models import clean_state_dict

from .._files import read_text
from ..errors import XtraError, first_line
from ..models.checkpoints import BEST, LAST, read_checkpoint, rebuild_model
from ..models.loading import is_vct, load_model
from ..models.pretrained import check_state
from ..models.xtra_vit import XtraVisionTransformer

MADE_BY = {"pretrain": "xtra pretrain", "vct": "xtra vct train"}


def _from_train_args(args: argparse.Namespace) -> Any:
    """The model as timm's train.py built it, with the preprocessing that it was trained with."""
    given = vars(args)
    channels = given.get("in_chans") or (given.get("input_size") or [None])[0]
    options = {"num_classes": given.get("num_classes"), "global_pool": given.get("gp"), "in_chans": channels}
    try:
        model = timm.create_model(args.model, **options | (given.get("model_kwargs") or {}))
    except (RuntimeError, FileNotFoundError) as error:
        raise XtraError(f"Cannot rebuild {args.model}, which the run started from: {first_line(error)}") from error
    data = resolve_data_config(given, model=model)
    if isinstance(model, XtraVisionTransformer):
        model.set_input_size(img_size=data["input_size"][1:])
    model.pretrained_cfg.update(data)
    return model


def _from_checkpoint(path: Path, ema: bool) -> tuple[Any, dict[str, Any]]:
    checkpoint = read_checkpoint(path)
    ours = getattr(checkpoint["args"], "xtra", None)
    if ours and ours["job"] == "vqvae":
        raise XtraError(f"{path} holds a VQ-VAE alone. Use the run above it, once that has trained.")
    if ours and ours["job"] not in MADE_BY:
        raise XtraError(f"{path} is a {ours['job']} model, not a timm one. Load it with xtra_timm.downstream.load_run.")
    model = rebuild_model(ours["built"]) if ours else _from_train_args(checkpoint["args"])
    if not isinstance(model, XtraVisionTransformer) and not is_vct(model):
        raise XtraError(f"{path} is a checkpoint of {checkpoint['args'].model}, which has no factor tokens.")
    if ema and "state_dict_ema" not in checkpoint:
        raise XtraError(f"{path} has no EMA weights. Leave out --ema.")
    state = clean_state_dict(checkpoint["state_dict_ema" if ema else "state_dict"])
    check_state(state, model.state_dict(), str(path))
    if extra := model.load_state_dict(state, strict=False).unexpected_keys:
        raise XtraError(f"{path} is for another model: it has {extra[0]}.")
    which = "EMA weights" if ema else "raw weights" + " (not the EMA ones)" * ("state_dict_ema" in checkpoint)
    provenance = {"made_by": MADE_BY[ours["job"]] if ours else "timm's train.py"}
    provenance["weights"] = f"{which} of {path.name}, after epoch {checkpoint.get('epoch', 0) + 1}"
    if ours and "teacher" in ours:
        provenance["teacher"] = ours["teacher"]
    return model.eval(), provenance


def _named(name: str) -> Any:
    model, has_factors = load_model(name)
    if not has_factors and not is_vct(model):
        raise XtraError(f"{name} has neither factor nor concept tokens. Give it factors with `xtra fit --model`.")
    return model


def load_source(source: str, ema: bool = False) -> tuple[Any, dict[str, Any]]:
    """The model and its provenance. Of a run, the best checkpoint if they were ranked, and otherwise the last."""
    path = Path(source.removeprefix("local-dir:"))
    if path.is_file() or path.name.endswith((".pth.tar", ".pth", ".pt")):
        return _from_checkpoint(path, ema)
    for name in (BEST, LAST):
        if (path / name).is_file():
            return _from_checkpoint(path / name, ema)
    if ema:
        raise XtraError(f"--ema needs a checkpoint, and {source} is not one.")
    if (path / "config.json").is_file():
        model = _named(f"local-dir:{path}")
        return model, json.loads(read_text(path / "config.json")).get("xtra_timm", {}).get("provenance", {})
    if path.is_dir() or (":" not in source and "/" in source):
        raise XtraError(f"{source} holds no {LAST} and no config.json, so it is neither a run nor a model.")
    return _named(source), {"copy_of": source}
