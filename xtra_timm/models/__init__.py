"""The models. Importing this package registers them with timm."""

from . import xtra
from .convert import add_factor_tokens
from .xtra_vit import FactorOutput, XtraVisionTransformer

__all__ = ["FactorOutput", "XtraVisionTransformer", "add_factor_tokens", "xtra"]
