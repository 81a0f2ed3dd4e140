"""Noticing, while a model trains, that its maps, factors or stages have collapsed."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..metrics.factors import orthogonality
from ..models.xtra_vit import XtraVisionTransformer

PICTURES = 8
LEAST_KEPT = 0.5  # of the object's patches, in the part that they began in


class _Look(NamedTuple):
    labels: Tensor  # [patches of all the pictures]
    cosine: float  # the typical one between two factors
    groups: list[float]  # how many each stage fills, in the mean picture
    sizes: list[int]  # how many each stage has


@contextmanager
def _evaluating(model: nn.Module, device: torch.device) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    try:
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            model.eval()
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def _is_few(used: float, count: int) -> bool:
    return used <= max(1, count // 4)


class CollapseWatch:
    """Keeps the first few pictures that it sees, and runs the model on them when asked for a review.

    It looks in evaluation mode, because in training the Gumbel noise fills the groups of a collapsed stage.

    Args:
        vit: The model that is being trained.
        trained: Whether it starts with maps to keep. A drift from those is then reported too.
    """

    def __init__(self, vit: XtraVisionTransformer, trained: bool) -> None:
        self.vit, self.trained = vit, trained
        self.batches: list[Tensor] = []
        self.first_labels: list[Tensor] = []

    def see(self, pixels: Tensor) -> None:
        """Offer normalised pictures `[B, C, H, W]`."""
        if room := PICTURES - sum(map(len, self.batches)):
            self.batches.append(pixels[:room].detach().clone())
            if self.trained:
                self.first_labels.append(self._look(self.batches[-1:]).labels)

    def _look(self, batches: list[Tensor]) -> _Look:
        like, count = self.vit.factor_token, self.vit.num_factors
        with _evaluating(self.vit, like.device):
            outputs = [self.vit.forward_factors(batch.to(like)) for batch in batches]
        labels = torch.cat([out.maps.argmax(dim=1).flatten() for out in outputs])
        distance = torch.cat([orthogonality(out.factors) for out in outputs]).mean()
        stages = [torch.cat(assignments) for assignments in zip(*(out.assignments for out in outputs))]
        filled = [(stage == stage.amax(dim=1, keepdim=True)).any(dim=2).sum(dim=1).float().mean() for stage in stages]
        cosine = float(distance) / math.sqrt(count * (count - 1))
        return _Look(labels, cosine, list(map(float, filled)), [stage.shape[1] for stage in stages])

    def review(self) -> list[str]:
        """A sentence for each thing that is wrong."""
        if not self.batches:
            return []
        look, count, warnings = self._look(self.batches), self.vit.num_factors, []
        used = int((look.labels.bincount() > 0.02 * len(look.labels) / count).sum())
        if _is_few(used, count):
            warnings.append(f"Collapse: the maps use only {used} of {count} factors.")
        elif self.trained and (first := torch.cat(self.first_labels)).any():
            kept = float((look.labels == first)[first > 0].float().mean())
            if kept < LEAST_KEPT:
                warnings.append(f"Collapse: only {kept:.0%} of the objects' patches are still in their first part.")
        if look.cosine > 0.9:
            warnings.append(
                f"Collapse: the factor tokens are nearly one vector (their typical cosine is {look.cosine:.2f})."
            )
        # In dinov2_v1 the stages make no maps, and trained models have them in one group from the start.
        if self.vit.hierarchical or not self.trained:
            for number, (groups, size) in enumerate(zip(look.groups, look.sizes), start=1):
                reserved = int(self.vit.hierarchical)  # the background's
                if size - reserved > 1 and _is_few(groups - reserved, size - reserved):
                    warnings.append(f"Collapse: stage {number} fills only {groups:.1f} of its {size} groups.")
        return warnings
