"""From labelled specimens to a `LandmarkHead`."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ..io.progress import progress
from ..layers.landmarks import HeatMaps, LandmarkHead, centred, kernel
from .peaks import edge_descriptors, edge_planes
from .placer import FINDING_SIDE, Reader
from .views import FILL, MeanShape, View, as_complex, as_pairs

SIDES = (12, 20)  # patches of an aligned view. Within those, the picture's resolution, or one for each landmark
FINDING_VIEWS, PLACING_VIEWS, MAX_VIEWS = 32, 20, 80  # more are taken while there are under two for each specimen
FINDING_SPANS = (6.0, 18.0)  # patches that the aligned view spans, in a view for `finding`
EXEMPLARS, RIDGES = 3000, (0.1, 0.5)  # for finding and for placing
NUDGE_SPREADS, NUDGE_TRIES, NUDGE_RIDGE = (0.2, 0.1), 24, 1e-3  # the first are in patches
SYMMETRIC = 0.04  # of an aligned view's side: the mean gap between a shape and its mirror image
OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


class Labelled(NamedTuple):
    """One picture."""

    load: Callable[[], Image.Image]
    size: tuple[int, int]
    points: np.ndarray  # [specimens, P]


class Example(NamedTuple):
    patches: Tensor  # [n, D]: a sample of one view's
    targets: Tensor  # [n, P, 3]: see `HeatMaps`. NaN where a landmark may be, but was not labelled


def mirrors_by_name(names: Sequence[str]) -> np.ndarray:
    """Two landmarks swap in a mirror if their names differ only in a side, as wingL and wingR do."""
    lowered = [name.casefold() for name in names]
    mirrors = np.arange(len(names))
    for index, name in enumerate(lowered):
        for side in re.finditer("left|right|l|r", name):
            if (other := name[: side.start()] + OTHER_SIDE[side[0]] + name[side.end() :]) in lowered:
                mirrors[index] = lowered.index(other)
                break
    return np.where(mirrors[mirrors] == np.arange(len(names)), mirrors, np.arange(len(names)))


def mean_shape(points: np.ndarray, mirrors: np.ndarray, patch: int) -> MeanShape:
    """Of the specimens `[n, P]`, by Procrustes' method. It keeps the turn of the one with most landmarks."""
    seen = np.isfinite(points)
    first = seen.sum(axis=1).argmax()
    aligned = points[first : first + 1] - np.nanmean(points[first])
    shape = MeanShape(points[0], seen[0], mirrors, SIDES[1])
    for _ in range(4):
        aligned = np.where(np.isfinite(aligned).any(axis=0), aligned, aligned[:, mirrors])
        counts = np.isfinite(aligned).sum(axis=0)
        pairs = as_pairs(np.nansum(aligned, axis=0) / counts.clip(1))
        middle = as_complex(pairs[counts > 0].min(axis=0) + pairs[counts > 0].max(axis=0)) / 2
        scale = FILL * shape.side / np.ptp(pairs[counts > 0], axis=0).max()
        variances = np.nansum(abs(aligned - as_complex(pairs)) ** 2, axis=0) / counts.clip(1) * scale**2
        steadiness = (counts > 0) / (variances + variances.mean() + 0.1)
        shape = shape._replace(places=(as_complex(pairs) - middle) * scale, steadiness=steadiness / steadiness.max())
        views = [shape.view_of(each, np.isfinite(each) * 1.0) for each in points]
        aligned = np.stack([view.from_picture(each)[shape.order(view)] for view, each in zip(views, points)])
    pixels = np.median([abs(view.step) for view in views]) * shape.side
    side = int(np.clip(max(round(pixels / patch), len(mirrors)), *SIDES))
    return shape._replace(places=shape.places * side / shape.side, side=side)


def mirrors_by_looks(
    shape: MeanShape, picture: Image.Image, points: np.ndarray, read: Reader, patch: int
) -> np.ndarray:
    """For names that tell no sides: two landmarks swap if they lie opposite in a symmetric shape, and look alike.

    So a beetle's eyes do, and a fish's back and belly do not.
    """
    same, centred = np.arange(len(points)), shape.places - shape.places.mean()
    fits = []
    for angle in np.radians(range(0, 360, 2)):
        gaps = abs(centred[:, None] - centred.conj() * np.exp(1j * angle))
        swaps = linear_sum_assignment(gaps)[1]
        fits.append((gaps[same, swaps].mean() if (swaps[swaps] == same).all() else math.inf, swaps))
    gap, swaps = min(fits, key=lambda fit: fit[0])
    paired = (swaps != same) & np.isfinite(points) & np.isfinite(points[swaps])
    if gap > SYMMETRIC * shape.side or not paired.any():
        return same
    weights = np.isfinite(points) * 1.0
    plain = shape.view_of(points, weights, False)
    views = plain, plain._replace(mirrored=True), shape._replace(mirrors=swaps).view_of(points, weights, True)
    looks = []
    for view, own in zip(views, (points, points, points[swaps])):
        nearness = np.exp(-(abs(view.from_picture(own[paired])[:, None] - view.grid().ravel()) ** 2))
        mean = torch.from_numpy(nearness).float() @ read(view.pixels(picture, patch)).flatten(0, 1)
        looks.append(mean / mean.norm(dim=1, keepdim=True))
    itself, opposite = ((looks[0] * other).sum(dim=1).mean() for other in looks[1:])
    return swaps if opposite > itself - 0.05 else same


def _view(shape: MeanShape, points: np.ndarray, turn: int, finding: bool, rng: np.random.Generator) -> View:
    """The `turn`th view that teaches. Those for `finding` go round the circle, and the others are nearly aligned."""
    weights, shift = np.isfinite(points) * 1.0, complex(*rng.uniform(-1, 1, 2))
    view = shape.view_of(points, weights)
    if finding:
        angle = rng.normal(0, 0.2) if turn % 8 in (0, 5) else turn * math.pi * (3 - 5**0.5)
        span = math.exp(rng.uniform(*np.log(FINDING_SPANS)))
        step = abs(view.step) * shape.side / span * np.exp(1j * angle)
        centre = view.centre + step * shift * max(1, (FINDING_SIDE - span) / 2)
        return View(centre, step, FINDING_SIDE, FINDING_SIDE, turn % 2 == 1)
    if turn % 3 == 2 and (shape.mirrors != np.arange(len(points))).any():
        view = shape.view_of(points, weights, not view.mirrored)
    step = view.step * np.exp(complex(rng.normal(0, 0.08), rng.normal(0, 0.12)))
    return view._replace(centre=view.centre + 0.7 * step * shift, step=step)


def _example(
    patches: Tensor, view: View, places: np.ndarray, side: float, count: int, rng: np.random.Generator
) -> Example:
    """`places` `[specimens, P]` are in the view, in which an aligned one would have this `side`."""
    offsets = places[:, :, None] - view.grid().ravel()
    gaps = np.nan_to_num(abs(offsets), nan=np.inf)
    nearest = np.nan_to_num(np.take_along_axis(offsets, gaps.argmin(axis=0)[None], axis=0)[0])
    heat = np.exp(-(gaps.min(axis=0) ** 2) / 2)
    is_on = gaps.min(axis=1) < 0.3 * side
    is_unknown = (np.isnan(places)[:, :, None] & is_on[:, None]).any(axis=0) & (heat < 0.1)
    targets = np.where(is_unknown[..., None], np.nan, heat[..., None] * np.insert(as_pairs(nearest), 0, 1, axis=2))
    chances = heat.max(axis=0) + 0.05 * is_on.any(axis=0) + 0.02
    rows = rng.choice(len(chances), min(count, len(chances)), replace=False, p=chances / chances.sum())
    return Example(patches.flatten(0, 1)[rows], torch.from_numpy(targets).float().transpose(0, 1)[rows])


def _solve_heat(maps: HeatMaps, examples: Sequence[Example], ridge: float) -> None:
    maps.exemplars = torch.cat([example.patches for example in examples])
    targets, gram = torch.cat([example.targets for example in examples]), kernel(maps.exemplars, maps.exemplars)
    gram.diagonal().add_(ridge)
    patterns, which = targets[:, :, 0].isfinite().T.unique(dim=0, return_inverse=True)
    for pattern, known in enumerate(patterns):
        rows, points = known.nonzero(), (which == pattern).nonzero()[:, 0]
        factor = torch.linalg.cholesky(gram[known][:, known])
        maps.coefficients[rows, points] = torch.cholesky_solve(targets[rows, points].flatten(1), factor).view(
            -1, len(points), 3
        )


def _nudge_sums(pixels: Tensor, places: np.ndarray, patch: int, rng: np.random.Generator) -> Iterator[Tensor]:
    """For each nudge, what its regression needs of one view: `[P, DESCRIPTOR, DESCRIPTOR + 2]`."""
    planes = edge_planes(pixels)
    for spread in NUDGE_SPREADS:
        misses = rng.normal(0, spread, (len(places), NUDGE_TRIES, 2))
        edges = edge_descriptors(planes, places[:, None] - as_complex(misses), patch)
        edges = edges * torch.from_numpy(np.isfinite(places))[:, None, None]
        yield edges.mT @ torch.cat([edges, torch.from_numpy(misses).float()], dim=2)


def _shape_of(names: Sequence[str], pictures: Sequence[Labelled], read: Reader, patch: int) -> MeanShape:
    points = np.concatenate([each.points for each in pictures])
    shape = mean_shape(points, mirrors_by_name(names), patch)
    if (shape.mirrors != np.arange(len(names))).any():
        return shape
    return mean_shape(points, mirrors_by_looks(shape, pictures[0].load(), points[0], read, patch), patch)


def solve(names: Sequence[str], pictures: Sequence[Labelled], read: Reader, patch: int, seed: int = 0) -> LandmarkHead:
    """Each specimen needs two landmarks that lie apart."""
    rng, total = np.random.default_rng(seed), sum(len(each.points) for each in pictures)
    shape = _shape_of(names, pictures, read, patch)
    counts = [math.ceil(np.clip(2 * total, least, MAX_VIEWS) / total) for least in (FINDING_VIEWS, PLACING_VIEWS)]
    examples: tuple[list[Example], list[Example]] = [], []
    sums, shares = torch.zeros(()), []
    for labelled in progress(pictures, "Labelled pictures"):
        picture = labelled.load()
        for index, own in enumerate(labelled.points):
            side = abs(shape.view_of(own, np.isfinite(own) * 1.0).step) * shape.side
            shares.append(side / math.sqrt(math.prod(labelled.size)))
            for finding, count, taken in zip((True, False), counts, examples):
                for _ in range(count):
                    view = _view(shape, own, len(taken), finding, rng)
                    pixels = view.pixels(picture, patch)
                    places = view.from_picture(labelled.points[:, shape.order(view)])
                    # An aligned view teaches that a neighbour's landmarks are not its own.
                    shown = places if finding else places[index : index + 1]
                    rows = max(8, EXEMPLARS // (count * total))
                    patches = read(pixels) if finding else centred(read(pixels))
                    taken.append(_example(patches, view, shown, side / abs(view.step), rows, rng))
                    if not finding:
                        sums = sums + torch.stack(list(_nudge_sums(pixels, places[index], patch, rng)))

    sizes = [sum(len(example.patches) for example in each) for each in examples]
    share, dim = round(float(np.median(shares)), 4), examples[0][0].patches.shape[1]
    head = LandmarkHead(dim, names, shape.mirrors.tolist(), shape.side, share, sizes)
    head.shape = torch.from_numpy(as_pairs(shape.places)).float()
    head.steadiness = torch.from_numpy(shape.steadiness).float()
    for maps, each, damping in zip((head.finding, head.placing), examples, RIDGES):
        _solve_heat(maps, each, damping)
        maps.coefficients[:, head.steadiness == 0] = 0
    gram, moments = sums[..., :-2], sums[..., -2:]
    ridge = (NUDGE_RIDGE * gram[..., -1:, -1:] + 1e-6) * torch.eye(gram.shape[-1])
    head.nudges = torch.linalg.solve(gram + ridge, moments).contiguous()
    return head
