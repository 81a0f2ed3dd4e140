"""The map loss, which the paper lacks: Eq. 3 rewards fitting each picture, and only this ties a factor to a part."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import XtraError
from .precision import no_autocast, widen


def maps_loss(student: Sequence[Tensor], teacher: Sequence[Tensor], eps: float = 1e-6) -> Tensor:
    """The Kullback-Leibler divergence of the student's maps from the teacher's, averaged over patches and levels.

    Args:
        student: The maps `[B, K, h, w]` of each level, as `forward_levels` gives them.
        teacher: Maps of the same pictures, with the same K at each level. They may lie on another grid, and get no
            gradient.
        eps: Bounds the logarithms.
    """
    sizes, wanted = ([tuple(level.shape[:2]) for level in levels] for levels in (student, teacher))
    if not sizes or sizes != wanted:
        raise XtraError(f"The map loss needs the same levels [B, K] on both sides; got {sizes} and {wanted}.")
    divergences = []
    with no_autocast(student[0]):
        for maps, target in zip(student, teacher):
            target = widen(target.detach())
            if target.shape != maps.shape:
                target = F.interpolate(target, maps.shape[2:], mode="bilinear", antialias=True)
            log_ratio = (target + eps).log() - (widen(maps) + eps).log()
            divergences.append((target * log_ratio).sum(dim=1).mean())
        return torch.stack(divergences).mean()
