"""Vision transformers with factor tokens. Importing this package registers them with timm."""

from typing import TYPE_CHECKING, Any

from ._version import __version__
from .errors import XtraError
from .models import FactorOutput, XtraVisionTransformer, add_factor_tokens
from .vct import vct as _vct  # noqa: F401 (it registers the second family)

if TYPE_CHECKING:
    from .parts.predictor import PartPredictor

__all__ = ["FactorOutput", "PartPredictor", "XtraError", "XtraVisionTransformer", "__version__", "add_factor_tokens"]


def __getattr__(name: str) -> Any:
    if name == "PartPredictor":  # on first use, so that registering the models loads nothing else
        from .parts.predictor import PartPredictor

        return PartPredictor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
