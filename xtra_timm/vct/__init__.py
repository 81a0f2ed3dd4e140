"""VCT's data, training, scores and sheets. The model itself is in `models/`, with the other family."""

from .directions import find_directions
from .scenes import background_token, decompose, recombine
from .text import described_tokens, encode_text

__all__ = ["background_token", "decompose", "described_tokens", "encode_text", "find_directions", "recombine"]
