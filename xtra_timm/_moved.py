"""Released import paths whose code now lives elsewhere. The module at an old path only calls `forward`."""

import importlib
from collections.abc import Callable
from typing import Any

MOVED = {
    "xtra_timm.predict": ("xtra_timm.parts", ("PartPredictor", "Parts", "labels_from_maps")),
    "xtra_timm.training": ("xtra_timm.parts", ("FitSettings", "fit")),
    "xtra_timm.training.fitting": ("xtra_timm.parts", ("FitSettings", "fit")),
    "xtra_timm.visualize.overlay": ("xtra_timm.parts.colours", ("PALETTE", "label_image", "overlay")),
    "xtra_timm.models.vct_scenes": ("xtra_timm.vct", ("background_token", "decompose", "recombine")),
}


def forward(module: str) -> tuple[list[str], Callable[[str], Any]]:
    """`__all__` and `__getattr__` for an old module. The new one loads on first use, as it may lie above the old."""
    home, names = MOVED[module]

    def find(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(importlib.import_module(home), name)

    return list(names), find
