"""Rebuild an object finder, from collages of unlabelled photos.

python weights/build_finder.py {small,base} PHOTOS [--cache DIR]
"""

import dataclasses
import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import timm
import torch
import torch.nn.functional as F
from collages import UNKNOWN, Studio, survey
from manifest import arguments, photo_facts, store
from timm.optim import create_optimizer_v2
from torch import Tensor
from tqdm import trange

from xtra_timm import XtraVisionTransformer
from xtra_timm.cache import Store, cache_folder, digest_of
from xtra_timm.io.discovery import pictures_in
from xtra_timm.io.preprocess import Preprocess
from xtra_timm.layers.finder import ObjectFinder, patch_places
from xtra_timm.models import dinov2
from xtra_timm.models.finder import FINDERS

MIN_PATCHES = 4


@dataclasses.dataclass(frozen=True)
class Recipe:
    collages: int = 600
    piles: int = 150  # further ones
    steps: int = 4000  # of one collage each
    lr: float = 2e-3
    weight_decay: float = 0.1
    place_weight: float = 0.5  # of the errors in an object's centre and size
    crowded: float = 0.15  # the chance that two objects came in one cut-out, as a couple or a rider does
    seed: int = 0


class Example(NamedTuple):
    hidden: Tensor  # [h, w, D]
    shares: Tensor  # [objects, N]: how much of each patch each object covers
    known: Tensor  # [N]

    @classmethod
    def of(cls, hidden: Tensor, numbers: Tensor) -> "Example":
        objects = [number for number in numbers.unique().tolist() if number not in (0, UNKNOWN)]
        masks = numbers == torch.tensor([UNKNOWN, *objects])[:, None, None]
        shares = F.adaptive_avg_pool2d(masks.float(), hidden.shape[:2]).flatten(1)
        return cls(hidden, shares[1:], shares[0] < 0.1)


def examples(model: XtraVisionTransformer, photos: list[Path], recipe: Recipe, cache: Path) -> Iterator[Example]:
    preprocess, kept = Preprocess.for_model(model, 224), Store(cache)
    studio = Studio(survey(photos, cache))

    def compute(pixels: Tensor) -> dict[str, Tensor]:
        _, patches, _, hidden = model.forward_tapped(pixels[None])
        return {"hidden": hidden[0, model.num_lead_tokens :].view(patches.shape[1:]).half()}

    for seed in trange(recipe.collages + recipe.piles, desc="Collages", mininterval=20):
        collage = studio(seed) if seed < recipe.collages else studio.pile(seed)
        pixels = preprocess.normalize(collage.picture)
        entry = kept.get(f"collages-{model.embed_dim}/{digest_of(pixels)}", functools.partial(compute, pixels))
        example = Example.of(entry["hidden"], torch.from_numpy(np.array(collage.numbers)))
        if (example.shares > 0.5).sum() >= MIN_PATCHES:
            yield example


def loss_of(finder: ObjectFinder, example: Example, recipe: Recipe) -> Tensor:
    guesses = finder(example.hidden.float())
    covered = example.shares.sum(dim=0)
    objectness = F.binary_cross_entropy_with_logits(guesses.objectness[example.known], covered[example.known])

    owners, patches = (example.shares > 0.5).nonzero().T
    guesses, areas = guesses.of(patches), example.shares.sum(dim=1)[owners]
    weights = areas**-0.5 / (areas**-0.5).sum()  # so that small objects count
    logits = finder.same_object(guesses)
    one_cut_out = torch.logaddexp(F.logsigmoid(logits), F.logsigmoid(-logits) + math.log(recipe.crowded))
    two_cut_outs = F.logsigmoid(-logits) + math.log(1 - recipe.crowded)
    pairs = -weights @ torch.where(owners[:, None] == owners, one_cut_out, two_cut_outs) @ weights

    centres = (example.shares @ patch_places(*example.hidden.shape[:2]))[owners] / areas[:, None]
    sizes = (areas / len(covered)).sqrt()
    misplaced = (guesses.centre - centres).norm(dim=1) / sizes + (guesses.log_size - sizes.log()).abs()
    return objectness + pairs + recipe.place_weight * weights @ misplaced


def train(taught: list[Example], recipe: Recipe) -> ObjectFinder:
    sample = torch.cat([example.hidden.flatten(0, 1)[::32] for example in taught]).float()
    sample = F.layer_norm(sample, sample.shape[1:])
    finder = ObjectFinder(sample.shape[1])
    finder.mean, finder.spread = sample.mean(dim=0), sample.std(dim=0)
    optimizer = create_optimizer_v2(finder, "adamw", recipe.lr, recipe.weight_decay, fused=True)
    for step in trange(recipe.steps, mininterval=20):
        for group in optimizer.param_groups:
            group["lr"] = recipe.lr * min((step + 1) / 100, 1 - step / recipe.steps)
        optimizer.zero_grad()
        loss_of(finder, taught[torch.randint(len(taught), ())], recipe).backward()
        torch.nn.utils.clip_grad_norm_(finder.parameters(), 1.0)
        optimizer.step()
    return finder.eval().requires_grad_(False)


def build(size: str, photos: Path, cache: Path | None) -> None:
    recipe, pictures = Recipe(), pictures_in(photos)
    model = timm.create_model(f"xtra_vit_{size}_patch16", pretrained=True).eval()
    taught = list(examples(model, pictures, recipe, cache_folder(cache)))
    torch.manual_seed(recipe.seed)
    finder = train(taught, recipe)
    finder.class_token = model.cls_token.detach().flatten()
    provenance = {
        "backbone": dinov2.pin(f"facebook/dinov2-{size}"),
        "command": f"python weights/build_finder.py {size} PHOTOS",
        "recipe": dataclasses.asdict(recipe),
        "photos": photo_facts(pictures),
    }
    name = FINDERS[model.embed_dim]
    store(f"{name}.safetensors", finder.state_dict(), [name], provenance)


if __name__ == "__main__":
    build(**arguments(__doc__))
