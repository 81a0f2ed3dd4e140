"""Rebuild a file of dinov2_v4 and its entry in the manifest. A joint model needs its one-way twin first.

python weights/build.py {small,base,small_joint,base_joint} PHOTOS RUN
"""

import argparse
import sys
from pathlib import Path

from manifest import photo_facts, store

from xtra_timm.cli import main
from xtra_timm.io.discovery import pictures_in
from xtra_timm.models import dinov2
from xtra_timm.models.loading import open_model
from xtra_timm.models.stand_in import vectors_digest
from xtra_timm.models.xtra_vit import is_factor_key

TAG = "dinov2_v4"


def build(recipe: str, photos: Path, run: Path) -> None:
    if code := main(["pretrain", str(photos), "-o", str(run), "--config", f"{TAG}_{recipe}", "--resume"]):
        sys.exit(code)
    model, size = open_model(run).model, recipe.removesuffix("_joint")
    provenance = {
        "backbone": dinov2.pin(f"facebook/dinov2-{size}"),
        "command": f"python weights/build.py {recipe} PHOTOS RUN",
        "vectors_sha256": vectors_digest(model),
        "photos": photo_facts(pictures_in(photos)),
    }
    factors = {key: value for key, value in model.state_dict().items() if is_factor_key(key)}
    patches = ("16_joint",) if model.joint else ("16", "14")
    store(
        f"xtra_vit_{recipe}.{TAG}.safetensors",
        factors,
        [f"xtra_vit_{size}_patch{p}.{TAG}" for p in patches],
        provenance,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", choices=("small", "base", "small_joint", "base_joint"))
    parser.add_argument("photos", type=Path)
    parser.add_argument("run", type=Path)
    build(**vars(parser.parse_args()))
