"""The size, direction and colour of an object or a part."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist
from skimage.measure import find_contours

from ..io.pictures import cut
from .regions import TOUCHING, Box, slices
from .specks import run_starts

MAX_SIDE = 1024  # cells. A larger mask is averaged down, which keeps its edges to a fraction of a cell
SMOOTHING = 1.0  # cells. Without it, the steps of a slanting edge add a pixel to each length
ROUND = 1.15  # a shape that spreads less than this much further one way than the other has no axis of spread
NEAR = 0.05  # of the largest piece's size: a gap such as a seam or a pin leaves
LARGE = 0.2  # of an object's largest piece: what something in front has cut off


class Measures(NamedTuple):
    """In pixels. The area and the centre are those of all pieces; the lengths leave out stray ones."""

    area: int
    length: float  # from end to end, along the axis
    width: float  # across it
    span: float  # between the two points that are furthest apart
    angle: float  # of the axis, in degrees anticlockwise from the horizontal: from 0 up to 180
    centre: tuple[float, float]
    pieces: int
    stray_area: int
    touches_frame: bool


def _shares(mask: np.ndarray) -> tuple[np.ndarray, int]:
    """How much of each cell the mask covers, with a margin of 3 cells; and a cell's side."""
    cell = math.ceil(max(mask.shape) / MAX_SIDE)
    padded = np.pad(mask, [(3 * cell, 3 * cell + -side % cell) for side in mask.shape])
    return np.asarray(Image.fromarray(padded.view(np.uint8) * 255).reduce(cell), np.float32) / 255, cell


def _without_strays(mask: np.ndarray, is_object: bool) -> tuple[np.ndarray, int]:
    """The largest piece with those that nearly touch it; and how many there are in all."""
    pieces, count = ndimage.label(mask, TOUCHING)
    if count == 1:
        return mask, count
    areas = np.bincount(pieces[mask])
    gap = math.ceil(NEAR * math.sqrt(areas.max())) + 1
    counts = (areas >= LARGE * areas.max()) & is_object
    counts[pieces[mask & ndimage.maximum_filter(pieces == areas.argmax(), 2 * gap + 1)]] = True
    return counts[pieces], count


def _hull(shares: np.ndarray) -> np.ndarray:
    """`[N, 2]`: the corners of its convex outline, with y upwards."""
    smooth = ndimage.gaussian_filter(shares, SMOOTHING)
    smooth = smooth if smooth.max() > 0.9 else shares  # what is only a few cells thick would lose its shape
    points = np.concatenate(find_contours(smooth, smooth.max() / 2))[:, ::-1] * (1, -1)
    return points[ConvexHull(points).vertices]


def _extents(hull: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """`[2, angles]`: along each direction, and across it."""
    turns = np.stack([angles, angles + math.pi / 2])
    return np.ptp(hull[:, :1, None] * np.cos(turns) + hull[:, 1:, None] * np.sin(turns), axis=0)


def _axis(shares: np.ndarray, hull: np.ndarray) -> float:
    """In which it spreads most. For a square or the like, the longer side of the smallest rectangle round it."""
    rows, columns = shares.nonzero()
    spreads, directions = np.linalg.eigh(np.cov([columns, -rows], aweights=shares[rows, columns], bias=True))
    if spreads[1] > ROUND**2 * spreads[0]:
        return math.atan2(directions[1, 1], directions[0, 1])
    angles = np.radians(np.arange(0, 90, 0.1))
    along, across = _extents(hull, angles)
    best = (along * across).round(6).argmin()
    return float(angles[best] + math.pi / 2 * (across[best] > along[best] + 1e-6))


def measure(mask: np.ndarray, box: Box, size: tuple[int, int], angle: float | None = None) -> Measures:
    """Of a mask that spans `box` in a picture of this size: an object's, or else a part's with its object's angle."""
    main, pieces = _without_strays(mask, is_object=angle is None)
    shares, cell = _shares(main[ndimage.find_objects(main.view(np.uint8))[0]])
    hull, area = _hull(shares) * cell, int(np.count_nonzero(mask))
    if angle is None:
        angle = round(math.degrees(_axis(shares, hull)) % 180, 1) % 180
    length, width = _extents(hull, np.radians([angle]))[:, 0].tolist()
    x, y = (box[i] + 0.5 + float(mask.sum(axis=i) @ np.arange(mask.shape[1 - i])) / area for i in (0, 1))
    touches_frame = 0 in box[:2] or box[2] == size[0] or box[3] == size[1]
    stray_area = area - int(np.count_nonzero(main))
    return Measures(area, length, width, float(pdist(hull).max()), angle, (x, y), pieces, stray_area, touches_frame)


def colour_sums(picture: Image.Image, indices: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """A row for each part of each object: its number, the part's index, and the sums of red, green and blue."""
    rows_used, columns_used = (np.flatnonzero(objects.any(axis=axis)).tolist() or [0] for axis in (1, 0))
    box = columns_used[0], rows_used[0], columns_used[-1] + 1, rows_used[-1] + 1
    picture, indices, objects = cut(picture, box), indices[slices(box)], objects[slices(box)]
    starts = run_starts(indices, objects)
    places = np.divmod(starts, indices.shape[1])
    keys, rows = np.unique(objects[places].astype(int) * 256 + indices[places], return_inverse=True)
    of_runs = (np.add.reduceat(np.asarray(channel).ravel(), starts, dtype=np.uint32) for channel in picture.split())
    sums = np.stack([keys // 256, keys % 256, *(np.bincount(rows, channel) for channel in of_runs)], axis=1)
    return sums[(sums[:, :2] > 0).all(axis=1)].astype(np.int64)
