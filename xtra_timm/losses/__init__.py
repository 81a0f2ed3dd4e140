"""XTRA's three losses, and ours for the maps. Each is computed in at least single precision, even under autocast."""

from .factor import factor_loss
from .info_nce import info_nce_loss
from .maps import maps_loss
from .volume import volume_loss

__all__ = ["factor_loss", "info_nce_loss", "maps_loss", "volume_loss"]
