"""The main job: from pictures to their parts. The names in `__all__` are public."""

import importlib
from typing import TYPE_CHECKING, Any

from .colours import overlay
from .predictor import PartPredictor
from .result import Parts

if TYPE_CHECKING:
    from .fitting import FitSettings, fit
    from .named.pipeline import fit_labels

__all__ = ["FitSettings", "PartPredictor", "Parts", "fit", "fit_labels", "overlay"]
_ON_FIRST_USE = {"FitSettings": ".fitting", "fit": ".fitting", "fit_labels": ".named.pipeline"}  # they load SciPy


def __getattr__(name: str) -> Any:
    if name in _ON_FIRST_USE:
        return getattr(importlib.import_module(_ON_FIRST_USE[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
