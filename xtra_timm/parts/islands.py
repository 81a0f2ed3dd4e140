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
TRAY_SHARE = 0.2  # of the picture. If the finder takes each object to cover more, it is no tray
SPOT = 1 / 12  # of what the finder takes an object to cover. Smaller islands are spots on one
MARGIN = 0.08  # of an island's longer side
SLOPES = (2.0, 7.0)  # grey levels a pixel. What is gentler is always shading, and what is steeper always an edge
GRAIN = 5  # times the lower quartile of all slopes, which the ground's grain does not reach
MIN_GROUND = 0.25  # of the picture
DUST = 2e-4  # of the picture
MINOR = 0.05  # of the usual island
MIN_FILL = 0.15  # of its box. A tray's rim has less
MAX_SHARE = 0.4  # of all islands, for the largest. Otherwise it is one object among crumbs or letters


def find_islands(picture: Image.Image, usual_share: float) -> np.ndarray | None:
    """A number from 1 for each thing that the largest smooth area goes round, at a small size. None if it is no tray.

    `usual_share` is that of the picture which the finder takes one object to cover.
    """
    if usual_share > TRAY_SHARE:
        return None
    small = picture.resize(shrunk_size(picture.size, SIDE), reducing_gap=1.0)
    channels = np.moveaxis(np.asarray(small, np.float32), 2, 0)
    slopes = np.max([ndimage.gaussian_gradient_magnitude(channel, 1) for channel in channels], axis=0)
    is_edge = slopes > np.clip(GRAIN * np.quantile(slopes, 0.25), *SLOPES)
    smooth = ndimage.label(~ndimage.maximum_filter(is_edge, 3))[0]
    ground = smooth == np.bincount(smooth.ravel(), minlength=2)[1:].argmax() + 1
    islands, count = ndimage.label(~ground, TOUCHING)
    if ground.mean() < MIN_GROUND or count < FIELD:
        return None
    areas = np.bincount(islands.ravel())[1:]
    boxes = np.array([islands[place].size for place in ndimage.find_objects(islands)])
    counts = (areas >= DUST * islands.size) & (areas >= MIN_FILL * boxes)
    if counts.any():
        counts &= areas >= MINOR * np.median(areas[counts])
    areas = areas[counts] / islands.size
    if len(areas) < FIELD or areas.max() > MAX_SHARE * areas.sum() or areas.mean() < SPOT * usual_share:
        return None
    return np.concatenate([[0], np.cumsum(counts) * counts])[islands]


def box_around(island: np.ndarray, size: tuple[int, int]) -> Box:
    """Of an island's mask, with a margin, in the pixels of a picture of this size."""
    ((rows, columns),) = ndimage.find_objects(island.view(np.uint8))
    corners = np.array([[columns.start, rows.start], [columns.stop, rows.stop]])
    corners = corners + MARGIN * np.ptp(corners, axis=0).max() * np.array([[-1], [1]])
    left, top, right, bottom = ((corners / island.shape[::-1]).clip(0, 1) * size).round().astype(int).ravel().tolist()
    return left, top, right, bottom


def resampled(islands: np.ndarray, box: Box, size: tuple[int, int], shape: tuple[int, ...]) -> np.ndarray:
    """The islands on a grid of this shape, which spans a box of a picture of this size."""
    within = tuple((np.reshape(box, (2, 2)) * islands.shape[::-1] / size).ravel().tolist())
    rows, columns = shape
    return np.asarray(
        Image.fromarray(islands.astype(np.int32)).resize((columns, rows), Image.Resampling.NEAREST, within)
    )
