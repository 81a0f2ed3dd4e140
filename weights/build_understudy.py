"""Rebuild the adapter through which `xtra parts --fast` reads the small model in place of the base one.

python weights/build_understudy.py PHOTOS [--cache DIR]
"""

import argparse
import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from lessons import lesson_cache
from manifest import photo_facts, store
from torch import Tensor
from tqdm import tqdm, trange

from xtra_timm.io.discovery import pictures_in
from xtra_timm.models import dinov2
from xtra_timm.models.features import FeatureCache
from xtra_timm.models.understudy import BASE, NAME, SMALL, Adapter, blocks_digest


@dataclasses.dataclass(frozen=True)
class Recipe:
    patches: int = 160  # of each photo
    steps: int = 800
    batch_size: int = 64  # photos
    batch_patches: int = 12  # of each of them
    lr: float = 2e-3
    ridge: float = 0.1  # as a share of the inputs' mean variance
    seed: int = 0


def gather(small: FeatureCache, base: FeatureCache, photos: Sequence[Path], count: int) -> dict[str, Tensor]:
    """One row for each photo: what the adapter reads, and what it should give."""
    rows = defaultdict(list)
    for photo in tqdm(photos, "Features", mininterval=20):
        own, wanted = small[photo], base[photo]
        chosen = torch.randperm(own["patches"].shape[1] * own["patches"].shape[2])[:count]
        rows["summary"].append(Adapter.summary(*(own[key].float() for key in ("cls", "patches", "stream")))[0])
        rows["cls"].append(own["cls"][0].float())
        rows["patches"].append(own["patches"].flatten(0, 2)[chosen])
        rows["wanted_cls"].append(wanted["cls"][0].float())
        rows["wanted_patches"].append(wanted["patches"].flatten(0, 2)[chosen])
        rows["wanted_stream"].append(F.layer_norm(wanted["stream"][0].float(), wanted["stream"].shape[2:]))
    return {key: torch.stack(values) for key, values in rows.items()}


def ridge(inputs: Tensor, targets: Tensor, strength: float) -> tuple[Tensor, Tensor]:
    """The weight and the bias of a linear layer."""
    centre, spread = inputs.mean(dim=0), inputs.std(dim=0)
    unit = (inputs - centre) / spread
    covariance = unit.T @ unit / len(unit) + strength * torch.eye(unit.shape[1])
    weight = torch.linalg.solve(covariance, unit.T @ targets / len(unit)).T / spread
    return weight, targets.mean(dim=0) - weight @ centre


def train(rows: dict[str, Tensor], recipe: Recipe) -> Adapter:
    """The linear layers are solved for. The MLP then learns each patch's direction, which is all that heads read."""
    adapter = Adapter()
    some = [rows[key][:, ::4].flatten(0, 1).float() for key in ("patches", "wanted_patches")]
    adapter.linear.weight.data, adapter.linear.bias.data = ridge(*some, 1e-3)
    adapter.cls.weight.data, adapter.cls.bias.data = ridge(rows["summary"], rows["wanted_cls"], recipe.ridge)
    adapter.stream.weight.data, bias = ridge(rows["summary"], rows["wanted_stream"].mean(dim=1), recipe.ridge)
    tokens = rows["wanted_stream"].mean(dim=0)
    adapter.tokens.data = tokens - tokens.mean(dim=0) + bias
    for parameter in (*adapter.fc2.parameters(), adapter.context.weight):
        parameter.data.zero_()

    trained = [p for layer in (adapter.fc1, adapter.context, adapter.fc2) for p in layer.parameters()]
    optimizer = torch.optim.AdamW(trained, recipe.lr, weight_decay=0.1, fused=True)
    adapter.linear.requires_grad_(False)
    for step in trange(recipe.steps, mininterval=20):
        photos = torch.randint(len(rows["cls"]), (recipe.batch_size, 1))
        places = torch.randint(recipe.patches, (recipe.batch_size, recipe.batch_patches))
        predicted = adapter.patches(rows["cls"][photos[:, 0]], rows["patches"][photos, places][:, None].float())
        loss = 1 - F.cosine_similarity(predicted[:, 0], rows["wanted_patches"][photos, places].float(), dim=2).mean()
        optimizer.param_groups[0]["lr"] = recipe.lr * min((step + 1) / 30, 1 - step / recipe.steps)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return adapter.requires_grad_(False)


def build(photos: Path, cache: Path | None) -> None:
    recipe, pictures = Recipe(), pictures_in(photos)[::2]
    small, base = (timm.create_model(name, pretrained=True).eval() for name in (SMALL, BASE))
    torch.manual_seed(recipe.seed)
    adapter = train(gather(lesson_cache(small, cache), lesson_cache(base, cache), pictures, recipe.patches), recipe)
    provenance = {
        "backbone": dinov2.pin("facebook/dinov2-small"),
        "stands_in_for": dinov2.pin("facebook/dinov2-base"),
        "width": base.embed_dim,
        "blocks_sha256": blocks_digest(base),
        "command": "python weights/build_understudy.py PHOTOS",
        "recipe": dataclasses.asdict(recipe),
        "photos": photo_facts(pictures),
    }
    store(f"{NAME}.safetensors", adapter.state_dict(), [NAME], provenance)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--cache", type=Path)
    build(**vars(parser.parse_args()))
