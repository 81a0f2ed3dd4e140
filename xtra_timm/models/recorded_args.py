"""timm's record of a model's constructor arguments.

`python train.py` in a clone of timm imports the clone's timm, not the installed one. An older clone keeps no such
record, and can still train our models.
"""

from typing import Any

import timm

from ..errors import XtraError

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
