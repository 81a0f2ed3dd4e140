"""Training. `fit` and `FitSettings` are public; the rest is reached through the `xtra` command."""

from .fitting import FitSettings, fit

__all__ = ["FitSettings", "fit"]
