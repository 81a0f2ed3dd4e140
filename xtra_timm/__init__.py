"""Vision transformers with factor tokens. Importing this package registers them with timm."""

import importlib
from typing import TYPE_CHECKING, Any

from ._version import __version__
from .errors import XtraError
from .models import FactorOutput, XtraVisionTransformer, add_factor_tokens
from .vct import vct as _vct  # noqa: F401 (it registers the second family)

if TYPE_CHECKING:
    from .parts.predictor import PartPredictor
    from .video.tracker import track

__all__ = [
    "FactorOutput",
    "PartPredictor",
    "XtraError",
    "XtraVisionTransformer",
    "__version__",
    "add_factor_tokens",
    "track",
]


_ON_FIRST_USE = {"PartPredictor": ".parts.predictor", "track": ".video.tracker"}  # registering loads nothing else


def __getattr__(name: str) -> Any:
    if name in _ON_FIRST_USE:
        return getattr(importlib.import_module(_ON_FIRST_USE[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
