"""From heat maps to points, and from the points of several specimens to each one's own."""

import math
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .views import MeanShape, View, as_pairs

TOLERANCE = 0.12  # of an aligned view's side: how far a landmark may be from its place in the mean shape
SIDES = (3.0, 30.0)  # patches that a specimen's aligned view may span, in the view that finds it
MAX_PAIRS = 80  # peaks, of which each two propose a pose
DIRECTIONS, REACH, GAP = 8, 2, 4  # an edge descriptor has cells so far to each side, and so many pixels apart


def peaks_of(maps: Tensor, view: View, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The places `[P, count]` and heats of each landmark's highest peaks, in the maps `[P, 3, h, w]`."""
    heat = maps[:, 0].clamp(min=0)
    centres = torch.from_numpy(as_pairs(view.grid())).permute(2, 0, 1).float()
    votes = heat[:, None] * torch.cat([heat[:, None], heat[:, None] * centres + maps[:, 1:]], dim=1)
    votes = F.avg_pool2d(votes, 3, 1, 1).flatten(2)
    is_peak = heat == F.max_pool2d(heat, 3, 1, 1)
    best = (heat * is_peak).flatten(1).topk(min(count, heat[0].numel()))
    weight, x, y = votes.gather(2, best.indices[:, None].expand(-1, 3, -1)).double().numpy().transpose(1, 0, 2)
    # The heat's mass does not depend on where in its patch a landmark lies, as its peak does.
    heats = np.sqrt(9 * weight / math.pi) * (best.values > 0).numpy()
    return (x + 1j * y) / weight.clip(1e-12), heats


def poses_among(places: np.ndarray, heats: np.ndarray, shape: MeanShape) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The places `[P]` and heats of one specimen after another, the clearest first, from peaks `[P, count]`."""
    heats, rows = heats.copy(), np.arange(len(places))
    while True:
        strong = np.argsort(-heats.ravel())[: min(MAX_PAIRS, np.count_nonzero(heats))]
        first, second = (strong[each] for each in np.triu_indices(len(strong), 1))
        owners = first // places.shape[1], second // places.shape[1]
        poses, sizes = [], []
        for usual in (shape.places, -shape.places[shape.mirrors].conj()):
            step = (places.flat[first] - places.flat[second]) / (usual[owners[0]] - usual[owners[1]] + 1e-9)
            size = abs(step) * shape.side
            fits = (size > SIDES[0]) & (size < SIDES[1])
            poses.append((places.flat[first][:, None] + step[:, None] * (usual - usual[owners[0], None]))[fits])
            sizes.append(size[fits])
        if not len(expected := np.concatenate(poses)):
            return
        gaps = abs(places - expected[:, :, None]) / (TOLERANCE * np.concatenate(sizes)[:, None, None])
        scores = heats / (1 + gaps**2)
        chosen = scores[scores.max(axis=2).sum(axis=1).argmax()].argmax(axis=1)
        yield places[rows, chosen], heats[rows, chosen]
        heats[rows, chosen] = 0


def edge_planes(pixels: Tensor) -> Tensor:
    """`[DIRECTIONS, H, W]`: how steeply a view `[3, H, W]` brightens in each direction, near each pixel."""
    down, across = torch.gradient(pixels.mean(dim=0))
    angles = torch.arange(DIRECTIONS)[:, None, None] * (2 * math.pi / DIRECTIONS)
    planes = (
        (across * angles.cos() + down * angles.sin()).clamp_(min=0)[None].contiguous(memory_format=torch.channels_last)
    )
    return F.avg_pool2d(F.avg_pool2d(planes, 3, 1, 1), 3, 1, 1)[0]


def edge_descriptors(planes: Tensor, places: np.ndarray, patch: int) -> Tensor:
    """`[P, n, DESCRIPTOR]`: the edges round some places `[P, n]` of a square view, and a constant."""
    cells = torch.arange(-REACH, REACH + 1) * GAP
    pixels = torch.from_numpy(as_pairs(np.nan_to_num(places))).float().view(-1, 1, 2) * patch
    grid = 2 * (pixels + torch.cartesian_prod(cells, cells)) / planes.shape[1]
    edges = F.grid_sample(planes[None], grid[None], align_corners=False)[0].permute(1, 0, 2).flatten(1)
    unit = F.normalize((edges + 1e-3).sqrt(), dim=1)
    return F.pad(unit, (0, 1), value=1).view(*places.shape, -1)
