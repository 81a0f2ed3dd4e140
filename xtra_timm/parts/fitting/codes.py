"""Part codes: the directions in feature space that tell an object's parts apart.

On raw patches, Eq. 3 spends tokens on species and on places in the frame. A part is what varies within one object,
and does not vary between two views of a spot, between objects, or with the place in the frame. The directions with the
best ratio of the one variance to the others solve a generalised eigenproblem.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.linalg
import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import XtraError
from ...io.progress import progress
from ...layers.mixing import MixingHead, blur
from ...models.features import FeatureCache
from .grids import Grids, drawn
from .learning import Spots
from .views import sample_at

BETWEEN_OBJECTS = 0.2  # the weights of the unwanted variances, that between views being 1
BETWEEN_FEW_OBJECTS = 1.0
BETWEEN_PLACES = 0.6
SHRINKAGE = 1.0
PLACES = 6  # a side of the grid of places
FULL_OBJECT = 200  # patches; a larger object counts for no more
CLEAR_OF_RIM = 0.3  # objectness; patches below it are half background, and would get parts of their own
SPOTS, SHARED_SPOTS = 128, 24  # of each object


class Moments:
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


def object_moments(head: MixingHead, grids: Grids, paths: Sequence[Path]) -> tuple[Moments, Moments, Tensor]:
    """Moments within objects and between objects, and the covariance between places in the frame."""
    like = head.proj.weight[0]
    within, between = Moments(like), Moments(like)
    place_sums, place_counts = like.new_zeros(PLACES**2, len(like)), like.new_zeros(PLACES**2, 1)
    for grid in grids.each_thin(paths, "Variances"):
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


def _planes(head: MixingHead, grid: Tensor) -> Tensor:
    """Objectness and codes `[1 + C, h, w]`, smoothed as the head smooths them, but only on and beside the object.

    Thinning would be quicker still, but smoothing over a quarter of the patches costs the birds 0.7 of NMI.
    """
    values = head.proj(grid)
    near = F.max_pool2d(values[None, :, :, 0], 3, stride=1, padding=1)[0] > 0
    similar = (grid[near] * head.log_sharpness.exp() @ grid.flatten(0, 1).T).softmax(dim=1)
    values[near] = similar @ values.flatten(0, 1)
    return blur(values.permute(2, 0, 1)[None].float())[0]


def view_covariance(head: MixingHead, grids: Grids, views: FeatureCache, paths: Sequence[Path]) -> Tensor:
    """Of one spot of an object, seen in two views."""
    differences = Moments(head.proj.weight[0])
    for path in progress(paths, "Second views"):
        grid, view = grids.whole(path), views[path]
        first = F.normalize(sample_at(grid.permute(2, 0, 1), view["places"]), dim=1)
        second = F.normalize(view["patches"].to(first).flatten(0, 1), dim=1)
        inside = sample_at(_planes(head, grid)[:1], view["places"])[:, 0] > 0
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


def between_weight(pictures: int, factors: int) -> float:
    """With few pictures for each factor, a factor is soon one species' wing. Objects' differences then count more."""
    return float(np.interp(pictures / factors, (6, 8), (BETWEEN_FEW_OBJECTS, BETWEEN_OBJECTS)))


def set_codes(
    head: MixingHead, within: Moments, between: Moments, views: Tensor, places: Tensor, weight: float
) -> None:
    unwanted = views + weight * between.covariance() + BETWEEN_PLACES * places
    head.proj.weight[1:] = best_directions(within.covariance(), unwanted, head.code_dim)
    head.proj.bias[1:] = -head.proj.weight[1:] @ between.mean()


class Sample(NamedTuple):
    """Of each picture's object. Each field starts with `[pictures, spots]`."""

    spots: Spots
    heights: Tensor  # from 0 at the top of the picture to 1
    patches: Tensor  # a few of the spots, averaged over similar patches. Any specialist can read these


def sample_spots(head: MixingHead, grids: Grids, paths: Sequence[Path]) -> Sample:
    # Filled in place: small tensors that outlive each picture's large ones would fragment the heap.
    smooth, plain = (torch.empty(len(paths), SPOTS, head.code_dim) for _ in range(2))
    heights, patches = torch.empty(len(paths), SPOTS), torch.empty(len(paths), SHARED_SPOTS, head.proj.in_features)
    for i, grid in enumerate(map(grids.whole, progress(paths, "Part codes"))):
        planes = _planes(head, grid).cpu()
        surely = (planes[0].max() / 2).clamp(max=CLEAR_OF_RIM)
        inside = ((planes[0] > surely) | (planes[0] == planes[0].max())).nonzero()
        y, x = drawn(inside, SPOTS).T
        chosen, unit = grid[y[:SHARED_SPOTS], x[:SHARED_SPOTS]], grid.flatten(0, 1)
        patches[i] = (chosen * head.log_sharpness.exp() @ unit.T).softmax(dim=1) @ unit
        smooth[i], plain[i], heights[i] = planes[1:, y, x].T, head.proj(grid[y, x])[:, 1:], y / len(grid)
    return Sample(Spots(smooth, plain), heights, patches)
