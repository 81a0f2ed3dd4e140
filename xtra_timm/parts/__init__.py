"""The main job: from pictures to their parts. Start reading at `predictor.py`."""

import importlib
from typing import TYPE_CHECKING, Any

from .colours import overlay
from .predictor import PartPredictor
from .result import Parts
from .settings import PartSettings

if TYPE_CHECKING:
    from ..teach.labelled import fit_labels
    from ..teach.landmarks import fit_landmarks
    from ..training.fit import FitSettings, fit

__all__ = ["FitSettings", "PartPredictor", "PartSettings", "Parts", "fit", "fit_labels", "fit_landmarks", "overlay"]
_ON_FIRST_USE = {"FitSettings": "..training.fit", "fit": "..training.fit", "fit_labels": "..teach.labelled"}
_ON_FIRST_USE |= {"fit_landmarks": "..teach.landmarks"}


def __getattr__(name: str) -> Any:
    if name in _ON_FIRST_USE:
        return getattr(importlib.import_module(_ON_FIRST_USE[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
