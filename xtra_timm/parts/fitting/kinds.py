"""Sorting a folder's pictures into kinds of object, each of which gets a specialist."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from sklearn.cluster import KMeans
from torch import Tensor

from ...layers.mixing import MixingHead
from .grids import Grids, drawn

MAX_GROUPS = 40
GROUP_PICTURES = 25  # on average, at least
FEW_KINDS = 4
SMALL_KIND, SMALL_SHARE = 50, 0.15  # of the pictures
# Groups are joined from these cosines between their covariances.
ALIKE_AMONG_FEW = 0.45
ALIKE_IF_SMALL = 0.3
ALIKE_AMONG_MANY = 0.5  # once the ways in which any object varies are taken out
ODDS_AND_ENDS = 0.15  # the mean cosine between objects that have no more than those ways in common
SPOTS = 64  # of each object


class Kinds(NamedTuple):
    nearness: Tensor  # [pictures, kinds]

    @property
    def number(self) -> int:
        return self.nearness.shape[1]

    @property
    def labels(self) -> Tensor:
        return self.nearness.argmax(dim=1)

    def members(self, kind: int, least: int) -> list[int]:
        """A kind's pictures in their order; a small kind borrows the nearest others."""
        own = self.labels == kind
        if own.sum() < least:
            own[(self.nearness[:, kind] + 2 * own).topk(min(least, len(own))).indices] = True
        return own.nonzero()[:, 0].tolist()


def _object_spots(head: MixingHead, grids: Grids, paths: Sequence[Path]) -> tuple[Tensor, Tensor]:
    """Each object's mean patch `[n, D]`, and how some of its patches differ from that `[n, SPOTS, D]`."""
    means = torch.empty(len(paths), head.proj.in_features)
    spots = torch.empty(len(paths), SPOTS, head.proj.in_features, dtype=torch.half)
    for i, grid in enumerate(grids.each_thin(paths, "Kinds")):
        objectness = head.encode(grid[None])[0].flatten()
        inside = grid.flatten(0, 1)[(objectness > 0) | (objectness == objectness.max())].cpu()
        means[i] = inside.mean(dim=0)
        spots[i] = drawn(inside, SPOTS) - means[i]
    return means, spots


def _variation(spots: Tensor) -> Tensor:
    """The covariance of a group's spots `[n, SPOTS, D]`, flat, and scaled so that dot products are cosines.

    Its length leaves out each picture's product with itself, which would make small groups look unlike any other.
    """
    spots = spots.float()
    total = spots.flatten(0, 1).T @ spots.flatten(0, 1)
    square, count = total.square().sum(), len(spots)
    if count > 1:
        between_pictures = (square - (spots @ spots.mT).square().sum()) * count / (count - 1)
        square = between_pictures.clamp(min=square / 2)
    return total.flatten() / square.sqrt().clamp(min=1e-12)


def _cut(cosines: Tensor, limit: float, criterion: str = "distance", method: str = "average") -> Tensor:
    """Labels from 0, by agglomerative clustering."""
    joins = linkage(squareform((1 - cosines).clamp(min=0).numpy(), checks=False), method)
    return torch.from_numpy(fcluster(joins, limit, criterion)).long() - 1


def _join(means: Tensor, spots: Tensor, group_of: Tensor, count: int | None) -> Tensor:
    """Each group's kind."""

    def variations(labels: Tensor) -> Tensor:
        return torch.stack([_variation(spots[labels == label]) for label in labels.unique()])

    of_groups = variations(group_of)
    cosines = of_groups @ of_groups.T
    if count is not None:
        return _cut(cosines, count, "maxclust")
    broad = _cut(cosines, 1 - ALIKE_AMONG_FEW)
    typical = (F.normalize(means[broad[group_of] == kind], dim=1).mean(dim=0) for kind in broad.unique())
    if broad.max() < FEW_KINDS and min(float(mean.square().sum()) for mean in typical) > ODDS_AND_ENDS:
        # A handful of pictures in an odd pose, such as swimming birds, is no kind of its own.
        of_kinds, sizes = variations(broad[group_of]), torch.bincount(broad[group_of])
        small = sizes < max(SMALL_KIND, SMALL_SHARE * len(group_of))
        small[sizes.argmax()] = False
        to_large = (of_kinds @ of_kinds.T).masked_fill(small, -1).max(dim=1)
        return torch.where(to_large.values > ALIKE_IF_SMALL, to_large.indices, torch.arange(len(sizes)))[broad]
    common = of_groups @ F.normalize(of_groups.mean(dim=0), dim=0)
    rest = (1 - common.square()).clamp(min=1e-3).sqrt()
    beyond = (cosines - common.outer(common)) / rest.outer(rest)
    # Chains count here: many pictures lie between portraits and people, and between people and crowds.
    return _cut(beyond, 1 - ALIKE_AMONG_MANY, method="single")


def find_kinds(head: MixingHead, grids: Grids, paths: Sequence[Path], count: int | None, seed: int) -> Kinds:
    """Cluster the objects by their mean patch, then join the groups whose patches vary in the same directions.

    Two species of bird have unlike means, but in both the head differs from the wing in the same way. `count` fixes the
    number of kinds; by default the pictures decide. The largest kind comes first.
    """
    groups = max(min(MAX_GROUPS, len(paths) // GROUP_PICTURES), min(count or 1, len(paths)))
    if groups == 1 or count == 1:
        return Kinds(torch.ones(len(paths), 1))
    means, spots = _object_spots(head, grids, paths)
    directions = F.normalize(means - means.mean(dim=0), dim=1)
    centres = torch.from_numpy(KMeans(groups, n_init=4, random_state=seed).fit(directions.numpy()).cluster_centers_)
    nearness = directions @ F.normalize(centres, dim=1).T
    used, group_of = nearness.argmax(dim=1).unique(return_inverse=True)
    if len(used) == 1:
        return Kinds(torch.ones(len(paths), 1))

    kind_of = _join(means, spots, group_of, count)
    kinds, sizes = kind_of[group_of].unique(return_counts=True)
    by_size = kinds[sizes.argsort(descending=True, stable=True)]
    return Kinds(torch.stack([nearness[:, used[kind_of == kind]].amax(dim=1) for kind in by_size], dim=1))
