"""The map loss, which the paper lacks: Eq. 3 rewards fitting each picture, and only this ties a factor to a part."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import XtraError
from .precision import no_autocast, widen


def maps_loss(student: Sequence[Tensor], teacher: Sequence[Tensor], smoothing: float = 0.1) -> Tensor:
    """The Kullback-Leibler divergence of the student's maps from the teacher's, averaged over patches and levels.

    Args:
        student: The maps `[B, K, h, w]` of each level, as `forward_levels` gives them.
        teacher: Maps of the same pictures, with the same K at each level. They may lie on another grid, and get no
            gradient.
        smoothing: The share of both sides' maps that is spread evenly over the K factors. It bounds the gradient where
            a stage leaves a group empty, and the student's map is therefore 0.
    """
    sizes, target_sizes = ([tuple(level.shape[:2]) for level in levels] for levels in (student, teacher))
    if not sizes or sizes != target_sizes:
        raise XtraError(f"The map loss needs the same levels [B, K] on both sides; got {sizes} and {target_sizes}.")
    divergences = []
    with no_autocast(student[0]):
        for maps, target in zip(student, teacher):
            target = widen(target.detach())
            if target.shape != maps.shape:
                target = F.interpolate(target, maps.shape[2:], mode="bilinear", antialias=True)
            own, wanted = ((1 - smoothing) * side + smoothing / maps.shape[1] for side in (widen(maps), target))
            divergences.append(F.kl_div(own.log(), wanted, reduction="none").sum(dim=1).mean())
        return torch.stack(divergences).mean()
