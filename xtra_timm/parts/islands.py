"""Specimens on a plain ground, told apart by the pixels alone.

On a tray, a specimen may be smaller than a patch, and the gap between two is seldom as wide as one.
"""

import numpy as np
from PIL import Image
from scipy import ndimage

from .colours import shrunk_size
from .grouping import FIELD
from .regions import TOUCHING, Box

SIDE = 1024  # pixels, at which islands are found
MARGIN = 0.08  # of an island's longer side
SLOPES = (2.0, 7.0)  # grey levels a pixel. What is gentler is always shading, and what is steeper always an edge
GRAIN = 5  # times the lower quartile of all slopes, which the ground's grain does not reach
MIN_GROUND = 0.15  # of the picture
MIN_TRAY = 0.6  # the same, with all that it goes round. Less may be a smooth object, with its spots and highlights
UNEVEN = 20  # grey levels
DUST, LONE_DUST = 1e-4, 1e-3  # of the picture: among many like islands, and otherwise
MINOR = 0.05  # of the usual island
MIN_FILL = 0.03  # of its box. A tray's rim has less
SCENERY = 0.25  # of a few islands' area. If more lies along the frame, they are details of a scene
OTHER = -1  # neither the ground nor an island


def slopes_of(pixels: np.ndarray) -> np.ndarray:
    """`[H, W]`, in the steepest channel of `[H, W, 3]`."""
    return np.max([ndimage.gaussian_gradient_magnitude(pixels[..., i], 1) for i in range(3)], axis=0)


def _is_plain(pixels: np.ndarray, ground: np.ndarray) -> bool:
    """Whether it has one colour, but for uneven light. If not, it has run over a pale object."""
    y, x = (places[:: len(places) // 5000 + 1] for places in ground.nonzero())
    terms = np.stack([np.ones(len(x)), x, y, x * x, x * y, y * y], axis=1)
    residuals = pixels[y, x] - terms @ np.linalg.lstsq(terms, pixels[y, x])[0]
    return bool(np.quantile(np.abs(residuals).max(axis=1), 0.9) < UNEVEN)


def _ground(picture: Image.Image) -> np.ndarray | None:
    """Of the large smooth areas, the one that reaches furthest."""
    pixels = np.asarray(picture.resize(shrunk_size(picture.size, SIDE), reducing_gap=1.0), np.float32)
    slopes = slopes_of(pixels)
    is_edge = slopes > np.clip(GRAIN * np.quantile(slopes, 0.25), *SLOPES)
    smooth = ndimage.label(~ndimage.maximum_filter(is_edge, 3))[0]
    large = np.flatnonzero(np.bincount(smooth.ravel())[1:] >= MIN_GROUND * smooth.size)
    places = ndimage.find_objects(smooth)
    if not len(large):
        return None
    ground = smooth == 1 + max(large, key=lambda i: smooth[places[i]].size)
    return ground if ndimage.binary_fill_holes(ground).mean() >= MIN_TRAY and _is_plain(pixels, ground) else None


def find_islands(picture: Image.Image) -> np.ndarray | None:
    """At a small size: 0 on the ground, a number from 1 on each thing that it goes round, and elsewhere `OTHER`.

    None unless there are many such things, or little else.
    """
    if (ground := _ground(picture)) is None:
        return None
    islands, count = ndimage.label(~ground, TOUCHING)
    areas = np.bincount(islands.ravel(), minlength=count + 1)[1:] / islands.size
    boxes = np.array([islands[place].size for place in ndimage.find_objects(islands)]) / islands.size
    is_cut = np.isin(np.arange(1, count + 1), np.concatenate([islands[[0, -1]].ravel(), islands[:, [0, -1]].ravel()]))
    is_thing = (areas >= DUST) & (areas >= MIN_FILL * boxes)
    if not (sizes := np.sort(areas[is_thing & ~is_cut])).size:
        return None
    usual = sizes[np.searchsorted(np.cumsum(sizes**0.5), np.sum(sizes**0.5) / 2)]  # so that crumbs cannot outvote
    counts = is_thing & (areas >= MINOR * usual) & ~(is_cut & (areas > 2 * usual))
    if (counts & ~is_cut).sum() < FIELD:
        scenery = areas[is_thing & is_cut & (boxes < 1)].sum()
        counts &= ~is_cut
        if usual < LONE_DUST or scenery > SCENERY * areas[counts].sum():
            return None
    return np.concatenate([[0], np.where(counts, np.cumsum(counts), OTHER)])[islands]


def box_around(island: np.ndarray, size: tuple[int, int]) -> Box:
    """Of an island's mask, with a margin, in the pixels of a picture of this size."""
    ((rows, columns),) = ndimage.find_objects(island.view(np.uint8))
    corners = np.array([[columns.start, rows.start], [columns.stop, rows.stop]])
    corners = corners + max(2, MARGIN * np.ptp(corners, axis=0).max()) * np.array([[-1], [1]])
    left, top, right, bottom = ((corners / island.shape[::-1]).clip(0, 1) * size).round().astype(int).ravel().tolist()
    return left, top, right, bottom


def resampled(islands: np.ndarray, box: Box, size: tuple[int, int], shape: tuple[int, ...]) -> np.ndarray:
    """The islands on a grid of this shape, which spans a box of a picture of this size."""
    within = tuple((np.reshape(box, (2, 2)) * islands.shape[::-1] / size).ravel().tolist())
    rows, columns = shape
    return np.asarray(
        Image.fromarray(islands.astype(np.int32)).resize((columns, rows), Image.Resampling.NEAREST, within)
    )
