"""Supervised part segmentation on frozen features (Table 2)."""

import os
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from ..annotations.sample import AnnotatedSet, Sample
from ..cache import ContextCache, cache_folder
from ..errors import XtraError
from ..io.device import resolve_device
from ..io.progress import progress
from ..metrics.clustering import class_ious, contingency
from ..models.loading import Family, ModelSource, open_model
from ..parts.grids import enlarged_argmax
from .linear import train_probe
from .vectors import check_features

MAX_PATCHES = 500_000


@torch.no_grad()
def evaluate_part_seg(
    model: ModelSource,
    data: AnnotatedSet,
    size: int = 224,
    *,
    features: str = "backbone",
    device: str | torch.device | None = None,
    cache: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """IoU x 100 of an MLP D -> 512 -> parts. It reads the patch tokens ("backbone"), the maps ("factors"), or both."""
    if data.test[0].read_mask is None:
        raise XtraError(f"Part segmentation needs masks, and the {data.layout} layout has none.")
    if not data.train:
        raise XtraError("Part segmentation needs a training split, and this data set has only one split.")
    opened = open_model(model)
    vit, has_factors = opened.as_vit(), opened.family is Family.XTRA
    check_features(features, has_factors)
    device = resolve_device(device)
    cached = ContextCache(cache_folder(cache), vit.to(device).eval(), size)

    def describe(sample: Sample) -> Tensor:
        if features == "backbone":
            return cached.patches[sample.path]["patches"].to(vit.factor_token).float()
        (grid,), stream = cached.context(sample.path)
        maps = vit.tree_from(grid[None], stream).maps[-1][0].permute(1, 2, 0) * vit.num_factors
        return (maps if features == "factors" else torch.cat([grid, maps], dim=2)).float()

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        inputs, targets = [], []
        for sample in progress(data.train, "Features"):
            grid, mask = describe(sample), Image.fromarray(sample.load_mask())
            centres = np.array(mask.resize((grid.shape[1], grid.shape[0]), Image.Resampling.NEAREST))
            labels = torch.from_numpy(centres).flatten().long()
            known = (labels >= 0).nonzero()[:, 0]
            chosen = known[torch.randperm(len(known))[: MAX_PATCHES // len(data.train) + 1]]
            inputs.append(grid.flatten(0, 1).cpu()[chosen].half())
            targets.append(labels[chosen])
        count = len(data.part_names)
        probe = nn.Sequential(nn.Linear(inputs[0].shape[1], 512), nn.ReLU(), nn.Linear(512, count)).to(device)
    train_probe(probe, torch.cat(inputs), torch.cat(targets), epochs=10, lr=1e-3)

    confusion = np.zeros((count, count))
    for sample in progress(data.test, "Scoring"):
        mask_array = sample.load_mask()
        predicted = enlarged_argmax(probe(describe(sample)).permute(2, 0, 1), *mask_array.shape)
        confusion += contingency(mask_array, predicted.numpy(), count, count)
    ious = class_ious(confusion, data.part_names, data.ignore_label)
    return {"miou": float(np.mean(list(ious.values()))), "iou": ious}
