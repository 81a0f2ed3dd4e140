"""SEPIN@k of a model's features, from two augmented views of each picture."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import XtraError
from ..metrics.sepin import gaussian_gains, info_nce_gains, sepin_at
from ..models.loading import ModelSource
from .vectors import Embedder

MAX_PICTURES = 50_000
SAMPLES_PER_DIMENSION = 20


def sepin_scores(first: Tensor, second: Tensor) -> dict[str, Any]:
    """Both estimates, in nats, from two views' features `[n, D]`. The Gaussian one is None where it is undefined."""
    count, dim = first.shape
    if count < 2:
        raise XtraError("SEPIN needs at least 2 pictures.")
    gains, loss = info_nce_gains(first, second)
    scores: dict[str, Any] = {"samples": count, "dimensions": dim, "info_nce": sepin_at(gains), "info_nce_loss": loss}
    defined = count > 2 * dim + 1
    scores["gaussian"] = sepin_at(gaussian_gains(first, second)) if defined else None
    if count < SAMPLES_PER_DIMENSION * dim:
        verdict = "is biased upwards" if defined else "is left out"
        scores["note"] = f"The Gaussian estimate {verdict}: {count} pictures are too few for {dim} dimensions."
    return scores


def evaluate_sepin(
    model: ModelSource,
    pictures: Sequence[Path],
    size: int = 224,
    *,
    features: str = "backbone",
    device: str | torch.device | None = None,
    cache: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """On at most 50,000 of the pictures, in a fixed shuffle so that a batch mixes the classes."""
    order = torch.randperm(len(pictures), generator=torch.Generator().manual_seed(0))[:MAX_PICTURES]
    paths = [pictures[i] for i in order.tolist()]
    embedder = Embedder(model, size, features, device, cache)
    return sepin_scores(embedder(paths, "first"), embedder(paths, "second"))
