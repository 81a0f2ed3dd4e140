"""Learning another model's maps, which the paper does not do."""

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


def on_object(maps: Tensor) -> Tensor:
    """`[B, N]`, from maps `[B, K, h, w]`: above a half where a part beats the background."""
    maps = widen(maps).flatten(2)
    best = maps[:, 1:].amax(dim=1)
    return best / (best + maps[:, 0]).clamp(min=1e-9)


def part_shares(maps: Tensor) -> Tensor:
    """`[B, K - 1, N]`: each part's share of a patch, if that were on the object."""
    parts = widen(maps).flatten(2)[:, 1:] + 1e-9
    return parts / parts.sum(dim=1, keepdim=True)


def numbering_loss(shares: Tensor, wanted: Tensor, inside: Tensor) -> Tensor:
    """The divergence of `part_shares` from a teacher's, where the patches `[B, N]` are on the object."""
    return (inside * F.kl_div((shares + 1e-3).log(), wanted + 1e-3, reduction="none").sum(dim=1)).mean()


def matching_loss(shares: Tensor, wanted: Tensor, inside: Tensor, kin: Tensor) -> Tensor:
    """How badly the student's parts predict the teacher's, whatever their numbers, and however many each has.

    The table from the one to the other is counted anew for each picture, over its `kin`. So a part must keep its
    number within a kind of object, but is free between kinds. The arguments are as in `unmixing_loss`.
    """
    with no_autocast(shares):
        wanted = inside[:, None] * wanted.square() / wanted.square().sum(dim=1, keepdim=True)
        counts = wanted @ shares.detach().mT
        table = (kin @ counts.flatten(1)).view_as(counts) + 1e-3
        predicted = (table / table.sum(dim=1, keepdim=True)) @ shares
        return -(wanted * (predicted + 1e-3).log()).sum(dim=1).mean()
