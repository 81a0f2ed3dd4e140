"""Rebuild a shipped factor file and its entry in the manifest.

python weights/build.py {small,base} PHOTOS [--tag TAG] [--cache DIR]
"""

import argparse
from pathlib import Path
from typing import Any

import timm
from manifest import photo_facts, store

from xtra_timm.io.discovery import pictures_in
from xtra_timm.models import dinov2
from xtra_timm.models.loading import open_model
from xtra_timm.models.pretrained import adapt_patch_size
from xtra_timm.models.xtra_vit import is_factor_key
from xtra_timm.parts import FitSettings, fit

RECIPES: dict[str, dict[str, Any]] = {"dinov2_v2": {"size": 224, "max_pictures": 4000, "seed": 0}}


def build(size: str, photos: Path, tag: str, cache: Path | None) -> None:
    backbone, recipe = f"facebook/dinov2-{size}", RECIPES[tag]
    start = timm.create_model(f"xtra_vit_{size}_patch16", specialists=0)  # so that the fit takes no factors from it
    state = adapt_patch_size(open_model(backbone).model.state_dict(), start)
    start.load_state_dict({key: value for key, value in state.items() if not is_factor_key(key)}, strict=False)
    fitted = fit(photos, start.eval(), FitSettings(**recipe), device="cpu", cache=cache)
    provenance = {
        "backbone": dinov2.pin(backbone),
        "specialists": len(fitted.mixing.prototypes),
        "command": f"python weights/build.py {size} PHOTOS --tag {tag}",
        "fit_settings": recipe,
        "photos": photo_facts(pictures_in(photos)),
    }
    factors = {key: value for key, value in fitted.state_dict().items() if is_factor_key(key)}
    models = [f"xtra_vit_{size}_patch{patch}.{tag}" for patch in (16, 14)]
    store(f"xtra_vit_{size}.{tag}.safetensors", factors, models, provenance)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=("small", "base"))
    parser.add_argument("photos", type=Path)
    parser.add_argument("--tag", choices=RECIPES, default="dinov2_v2")
    parser.add_argument("--cache", type=Path)
    build(**vars(parser.parse_args()))
