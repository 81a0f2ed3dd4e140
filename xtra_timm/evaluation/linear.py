"""Probes trained on cached features."""

import math
import os
from typing import Any

import torch
import torch.nn.functional as F
from timm.scheduler import CosineLRScheduler
from torch import Tensor, nn

from ..annotations.sample import AnnotatedSet, check_classes
from ..io.progress import progress
from ..models.loading import ModelSource
from .vectors import Embedder


@torch.enable_grad()
def train_probe(probe: nn.Module, inputs: Tensor, targets: Tensor, epochs: int, lr: float, scale: float = 1.0) -> None:
    """AdamW with a warm-up and a cosine, as in Appendix D.1. A small set gets smaller batches than its 1024."""
    device = next(probe.parameters()).device
    batch = min(1024, max(16, len(inputs) // 8))
    steps = math.ceil(len(inputs) / batch)
    optimizer = torch.optim.AdamW(probe.parameters(), lr, weight_decay=0.05)
    schedule = CosineLRScheduler(optimizer, epochs * steps, lr_min=1e-6, warmup_t=epochs * steps // 5)
    generator = torch.Generator().manual_seed(0)
    for epoch in progress(range(epochs), "Probe"):
        for step, rows in enumerate(torch.randperm(len(inputs), generator=generator).split(batch)):
            schedule.step(epoch * steps + step)
            F.cross_entropy(probe(inputs[rows].to(device).float() * scale), targets[rows].to(device)).backward()
            optimizer.step()
            optimizer.zero_grad()


@torch.no_grad()
def evaluate_linear(
    model: ModelSource,
    data: AnnotatedSet,
    size: int = 224,
    *,
    features: str = "backbone",
    device: str | torch.device | None = None,
    cache: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Top-1 x 100 of a linear classifier on central crops, after 100 epochs."""
    check_classes(data)
    embedder = Embedder(model, size, features, device, cache)
    train, train_labels, test, test_labels = embedder.labelled(data)
    probe = nn.Linear(train.shape[1], int(train_labels.max()) + 1, device=embedder.device)
    for parameter in probe.parameters():
        parameter.zero_()
    scale = math.sqrt(embedder.model.embed_dim)  # from unit length to that of a normed token
    train_probe(probe, train, train_labels, epochs=100, lr=4e-3, scale=scale)
    guesses = [probe(rows.to(embedder.device).float() * scale).argmax(dim=1).cpu() for rows in test.split(4096)]
    return {"top1": 100 * int((torch.cat(guesses) == test_labels).sum()) / len(test)}
