"""Rebuild a joint model's weight file and its entry in the manifest.

python weights/build_joint.py {small,base} PHOTOS [--cache DIR] [--without-mvc FOLDER]
"""

import argparse
import dataclasses
from pathlib import Path

import timm
from joint_training import Recipe, train
from manifest import photo_facts, store

from xtra_timm.export import save_model
from xtra_timm.io.discovery import pictures_in
from xtra_timm.models.pretrained import with_factors

TAG = "dinov2_v2"
RECIPES = {"small": Recipe(), "base": Recipe(steps=200, lr=7e-4, token_scale=0.7)}
STRIDES = {"small": 1, "base": 2}  # the base model takes every second photo


def build(size: str, photos: Path, cache: Path | None, without_mvc: Path | None) -> None:
    name, pictures = f"xtra_vit_{size}_patch16", pictures_in(photos)[:: STRIDES[size]]
    teacher = timm.create_model(f"{name}.{TAG}", pretrained=True).eval().requires_grad_(False)
    if without_mvc is not None:
        state = train(teacher, pictures, dataclasses.replace(RECIPES[size], volume_weight=0.0), cache)
        model = timm.create_model(f"{name}_joint", specialists=len(teacher.mixing.prototypes))
        model.load_state_dict(with_factors(teacher.state_dict(), state))
        save_model(model, without_mvc)
        return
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=RECIPES)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--cache", type=Path)
    text = "ship nothing, but save a model that was trained without Eq. 4, for benchmarks/joint.py"
    parser.add_argument("--without-mvc", type=Path, metavar="FOLDER", help=text)
    build(**vars(parser.parse_args()))
