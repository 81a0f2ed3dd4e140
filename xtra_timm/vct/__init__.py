"""VCT's data, training, scores and sheets. The model itself is in `models/`, with the other family."""

from .scenes import background_token, decompose, recombine

__all__ = ["background_token", "decompose", "recombine"]
