"""Rebuild a vocabulary, from names.yaml and the unlabelled photos that it points to.

python weights/build_names.py {small,base} PHOTOS [--cache DIR]
"""

import json
from pathlib import Path

import timm
import torch
from manifest import FOLDER, arguments, photo_facts, store
from tqdm import tqdm

from xtra_timm.cache import ContextCache, cache_folder
from xtra_timm.io.discovery import pictures_in
from xtra_timm.layers.vocabulary import Vocabulary
from xtra_timm.models import dinov2
from xtra_timm.models.finder import VOCABULARIES
from xtra_timm.teach.kinds import SIZE, TOO_NEAR, KindPhoto, add_kinds, read_kinds

STRANGERS = 512


@torch.no_grad()
def build(size: str, photos: Path, cache: Path | None) -> None:
    torch.manual_seed(0)
    model = timm.create_model(f"xtra_vit_{size}_patch16.dinov2_v3", pretrained=True).eval()
    kinds, pictures = read_kinds(FOLDER / "names.yaml"), pictures_in(photos)
    features = ContextCache(cache_folder(cache), model, SIZE)
    seen = {path.name: KindPhoto.of(features, path) for path in tqdm(pictures, mininterval=20)}

    # A photo that the file does not list is of no known kind, unless it is much like one that is.
    listed = {photo for kind in kinds.values() if kind.parts for photo in (*kind.points, *kind.also)}
    known = torch.stack([seen[photo].look for photo in sorted(listed)])
    others = [each for each in seen.values() if (known @ each.look).max() < TOO_NEAR]
    start = Vocabulary(model.embed_dim, [], len(others), STRANGERS)
    start.looks = torch.stack([each.look for each in others])
    start.strangers = torch.stack([others[i].own[0] for i in torch.randperm(len(others))[:STRANGERS]])

    vocabulary = add_kinds(start, kinds, seen.__getitem__)
    provenance = {
        "backbone": dinov2.pin(f"facebook/dinov2-{size}"),
        "command": f"python weights/build_names.py {size} PHOTOS",
        "labels": "model-labelled: weights/names.yaml",
        "photos": photo_facts(pictures),
        "vocabulary": json.dumps(vocabulary.spec),
    }
    name = VOCABULARIES[model.embed_dim]
    store(f"{name}.safetensors", vocabulary.state_dict(), [name], provenance)


if __name__ == "__main__":
    build(**arguments(__doc__))
