"""Learning the parts: find the directions in feature space that tell them apart, then cluster along those.

Clustering raw patches gives clusters for species and for places in the frame. A part is what varies within one object,
and does not vary between two views of a spot, between objects, or with the place in the frame. The directions with the
best ratio of the one variance to the others solve a generalised eigenproblem.
"""

from collections.abc import Sequence
from pathlib import Path

import scipy.linalg
import torch
import torch.nn.functional as F
from sklearn.cluster import KMeans
from torch import Tensor

from ..._progress import progress
from ...errors import XtraError
from ...features.cache import FeatureCache
from ...layers.mixing import MixingHead
from .foreground import unit_grids
from .settings import FitSettings
from .views import sample_at

BETWEEN_OBJECTS = 0.2  # the weights of the unwanted variances, that between views being 1
BETWEEN_PLACES = 0.6
SHRINKAGE = 1.0
PLACES = 6  # a side of the grid of places
FULL_OBJECT = 200  # patches; a larger object counts for no more
CLUSTER_POINTS = 40_000
CLUSTER_STARTS = 24


class _Moments:
    """A running mean and covariance of weighted rows."""

    def __init__(self, like: Tensor) -> None:
        self.weight, self.first, self.second = 0.0, torch.zeros_like(like), torch.zeros_like(like.outer(like))

    def add(self, rows: Tensor, weight: float = 1.0) -> None:
        self.weight += weight * len(rows)
        self.first += weight * rows.sum(dim=0)
        self.second.addmm_(rows.T, rows, alpha=weight)

    def mean(self) -> Tensor:
        return self.first / max(self.weight, 1.0)

    def covariance(self) -> Tensor:
        return self.second / max(self.weight, 1.0) - self.mean().outer(self.mean())


def _place_indices(rows: int, columns: int) -> Tensor:
    y, x = (((torch.arange(count) + 0.5) / count * PLACES).long() for count in (rows, columns))
    return (y[:, None] * PLACES + x[None]).flatten()


def _object_moments(head: MixingHead, cache: FeatureCache, paths: Sequence[Path]) -> tuple[_Moments, _Moments, Tensor]:
    """Moments within objects and between objects, and the covariance between places in the frame."""
    like = head.proj.weight[0]
    within, between = _Moments(like), _Moments(like)
    place_sums, place_counts = like.new_zeros(PLACES**2, len(like)), like.new_zeros(PLACES**2, 1)
    for grid in unit_grids(cache, paths, head, "Variances"):
        unit, places = grid.flatten(0, 1), _place_indices(*grid.shape[:2]).to(grid.device)
        inside = head.encode(grid[None])[0].flatten() > 0
        for region in (inside, ~inside):
            if (count := int(region.sum())) < 2:
                continue
            mean = unit[region].mean(dim=0, keepdim=True)
            centred, members = unit[region] - mean, F.one_hot(places[region], PLACES**2).to(unit)
            place_sums += members.T @ centred
            place_counts += members.sum(dim=0)[:, None]
            if region is inside:
                within.add(centred, min(1.0, FULL_OBJECT / count))
                between.add(mean)
    if between.weight < 2:
        raise XtraError("No object stands out from the background in these pictures. Are they blank, or all alike?")
    return within, between, torch.cov((place_sums / place_counts.clamp(min=1)).T)


def _view_covariance(head: MixingHead, cache: FeatureCache, views: FeatureCache, paths: Sequence[Path]) -> Tensor:
    """Of one spot of an object, seen in two views."""
    differences = _Moments(head.proj.weight[0])
    for path in progress(paths, "Second views"):
        grid, view = F.normalize(cache[path]["patches"].to(head.prototypes), dim=2), views[path]
        first = F.normalize(sample_at(grid.permute(2, 0, 1), view["places"]), dim=1)
        second = F.normalize(view["patches"].to(first).flatten(0, 1), dim=1)
        inside = sample_at(head.encode(grid[None])[0][0], view["places"])[:, 0] > 0
        differences.add((second - first)[inside])
    return differences.second / max(2 * differences.weight, 1.0)


def best_directions(wanted: Tensor, unwanted: Tensor, count: int) -> Tensor:
    """The `count` directions `[count, D]` with the most wanted variance for each unit of unwanted variance."""
    wanted, unwanted = wanted.cpu().double(), unwanted.cpu().double()
    floor = SHRINKAGE * unwanted.diagonal().mean() + 1e-9
    vectors = scipy.linalg.eigh(wanted, unwanted + floor * torch.eye(len(unwanted)))[1]
    directions = torch.from_numpy(vectors.T.copy()).flip(0)[:count]
    # One scale for all, so that the weights suit half precision. A narrow model may have too few directions.
    return F.pad(directions / directions[0].norm(), (0, 0, 0, count - len(directions))).float()


def fit_parts(
    head: MixingHead, cache: FeatureCache, views: FeatureCache, paths: Sequence[Path], settings: FitSettings
) -> None:
    """Set the head's part codes and prototypes. Parts are numbered from the top of the picture down."""
    within, between, places = _object_moments(head, cache, paths)
    unwanted = _view_covariance(head, cache, views, paths[: settings.view_pictures])
    unwanted += BETWEEN_OBJECTS * between.covariance() + BETWEEN_PLACES * places
    head.proj.weight[1:] = best_directions(within.covariance(), unwanted, head.code_dim)
    head.proj.bias[1:] = -head.proj.weight[1:] @ between.mean()

    # Filled in place: small tensors that outlive each picture's large ones would fragment the heap.
    quota = max(1, min(FULL_OBJECT, CLUSTER_POINTS // len(paths)))
    points, heights, count = torch.empty(quota * len(paths), head.code_dim), torch.empty(quota * len(paths)), 0
    for grid in unit_grids(cache, paths, head, "Part codes"):
        objectness, codes = (planes[0].cpu() for planes in head.encode(grid[None]))
        spots = (objectness[0] > 0).nonzero()
        y, x = spots[torch.randperm(len(spots))[:quota]].T
        points[count : count + len(y)], heights[count : count + len(y)] = codes[:, y, x].T, y / len(grid)
        count += len(y)
    clusters = KMeans(len(head.prototypes), n_init=CLUSTER_STARTS, random_state=settings.seed).fit(
        points[:count].numpy()
    )
    centres = F.normalize(torch.from_numpy(clusters.cluster_centers_), dim=1)
    members = F.one_hot((points[:count] @ centres.T).argmax(dim=1), len(centres)).float()
    head.prototypes.copy_(centres[(heights[:count] @ members / members.sum(dim=0).clamp(min=1)).argsort()])
