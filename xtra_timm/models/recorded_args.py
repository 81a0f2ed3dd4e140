"""timm's record of a model's constructor arguments.

`python train.py` in a clone of timm imports the clone's timm, not the installed one. An older clone keeps no such
record, and can still train our models.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import timm

from ..errors import XtraError
from ..io.files import relative_path

try:
    from timm.models import _input
except ImportError:
    _input = None


def model_args(model: Any) -> dict[str, Any]:
    """The arguments with which `timm.create_model` rebuilds the model under its architecture's name."""
    if _input is None:
        raise XtraError(f"This needs timm 1.0.32 or later, but {timm.__version__} was imported from {timm.__file__}.")
    return _input.get_model_args(model)


def record_input_size(model: Any, patch_size: tuple[int, int] | None) -> None:
    if _input is not None:
        _input.update_model_input_size(model, model.patch_embed.img_size, patch_size=patch_size)


def record_args(model: Any, **args: Any) -> None:
    if _input is not None:
        _input.update_model_args(model, **args)


def with_paths_to(folder: Path, args: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that name a folder on this machine, relative to the `folder` that will store them."""
    source = args.get("tokenizer_source")
    if source is None or not (isinstance(source, os.PathLike) or os.path.isabs(source)):
        return {}
    return {"tokenizer_source": os.path.join(".", relative_path(source, folder)).replace(os.sep, "/")}


def with_paths_from(folder: Path, args: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `with_paths_to`."""
    source = args.get("tokenizer_source")
    if not isinstance(source, str) or not source.startswith("./") or not args.get("tokenizer_config"):
        return {}
    return {"tokenizer_source": os.path.realpath(folder / source)}
