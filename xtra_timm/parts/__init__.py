"""The main job: from pictures to their parts. `PartPredictor`, `fit`, `FitSettings` and `overlay` are public."""

import importlib
from typing import TYPE_CHECKING, Any

from .colours import overlay
from .predictor import PartPredictor, Parts

if TYPE_CHECKING:
    from .fitting import FitSettings, fit

__all__ = ["FitSettings", "PartPredictor", "Parts", "fit", "overlay"]


def __getattr__(name: str) -> Any:
    if name in ("FitSettings", "fit"):  # on first use, as scikit-learn takes a second to load
        return getattr(importlib.import_module(".fitting", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
