"""VCT, the second family of models: its layers, data, training, scores and sheets."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .directions import find_directions
    from .scenes import background_token, decompose, recombine
    from .text import described_tokens, encode_text

__all__ = ["background_token", "decompose", "described_tokens", "encode_text", "find_directions", "recombine"]
_ON_FIRST_USE = {
    **dict.fromkeys(("background_token", "decompose", "recombine"), ".scenes"),
    **dict.fromkeys(("described_tokens", "encode_text"), ".text"),
    "find_directions": ".directions",
}


def __getattr__(name: str) -> Any:
    if name in _ON_FIRST_USE:  # so that registering the models loads nothing else
        return getattr(importlib.import_module(_ON_FIRST_USE[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
