"""Rebuild a shipped factor file and its entry in the manifest.

python weights/build.py {small,base} PHOTOS [--cache DIR]
"""

from pathlib import Path
from typing import Any

from manifest import arguments, photo_facts, store

from xtra_timm.io.discovery import pictures_in
from xtra_timm.models import dinov2
from xtra_timm.models.xtra_vit import is_factor_key
from xtra_timm.parts import FitSettings, fit

TAG = "dinov2_v3"
# It gives the stream's tokens, which choose a specialist and which `--fast` has learnt to predict, and a first guess
# at objects that fill the frame. It gives no part.
START = "dinov2_v2"
RECIPE: dict[str, Any] = {"size": 224, "max_pictures": 4000, "seed": 0}


def build(size: str, photos: Path, cache: Path | None) -> None:
    start = f"xtra_vit_{size}_patch16.{START}"
    fitted = fit(photos, start, FitSettings(**RECIPE), device="cpu", cache=cache)
    provenance = {
        "backbone": dinov2.pin(f"facebook/dinov2-{size}"),
        "started_from": start,
        "specialists": len(fitted.mixing.prototypes),
        "command": f"python weights/build.py {size} PHOTOS",
        "fit_settings": RECIPE,
        "photos": photo_facts(pictures_in(photos)),
    }
    factors = {key: value for key, value in fitted.state_dict().items() if is_factor_key(key)}
    models = [f"xtra_vit_{size}_patch{patch}.{TAG}" for patch in (16, 14)]
    store(f"xtra_vit_{size}.{TAG}.safetensors", factors, models, provenance)


if __name__ == "__main__":
    build(**arguments(__doc__))
