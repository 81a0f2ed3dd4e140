"""Rebuild a joint model's weight file and its entry in the manifest.

python weights/build_joint.py {small,base} PHOTOS [--cache DIR]
"""

import dataclasses
from pathlib import Path

import timm
from joint_training import Recipe, train
from manifest import arguments, photo_facts, store

from xtra_timm.io.discovery import pictures_in

TAG = "dinov2_v3"
RECIPES = {"small": Recipe(), "base": Recipe(steps=120)}


def build(size: str, photos: Path, cache: Path | None) -> None:
    name, pictures = f"xtra_vit_{size}_patch16", pictures_in(photos)[::2]
    teacher = timm.create_model(f"{name}.{TAG}", pretrained=True).eval().requires_grad_(False)
    provenance = {
        "backbone": teacher.pretrained_cfg["hf_hub_id"],
        "teacher": f"{name}.{TAG}",
        "specialists": len(teacher.mixing.prototypes),
        "command": f"python weights/build_joint.py {size} PHOTOS",
        "recipe": dataclasses.asdict(RECIPES[size]),
        "photos": photo_facts(pictures),
    }
    state = train(teacher, pictures, RECIPES[size], cache)
    store(f"xtra_vit_{size}_joint.{TAG}.safetensors", state, [f"{name}_joint.{TAG}"], provenance)


if __name__ == "__main__":
    build(**arguments(__doc__))
