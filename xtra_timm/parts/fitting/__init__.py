"""Fitting the factors to unlabelled pictures, on a frozen backbone."""

from .pipeline import fit
from .settings import FitSettings

__all__ = ["FitSettings", "fit"]
