"""The connected regions of a picture's labels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .legend import Legend

Box = tuple[int, int, int, int]


class Region(NamedTuple):
    part: str
    label: int  # its value in the labels
    area: int  # in pixels
    box: Box  # left, top, right and bottom; the last two lie just outside
    centre: tuple[float, float]  # the mean x and y, where the first pixel's centre is (0.5, 0.5)
    confidence: float  # the mean of the part's map over the region
    mask: np.ndarray  # [bottom - top, right - left]


def find_regions(indices: np.ndarray, maps: np.ndarray, legend: Legend, window: Box | None = None) -> Iterator[Region]:
    """Every region but the background's, by part and then largest first. Pixels that meet at a corner are connected.

    Args:
        indices: Each pixel's map, `[H, W]`.
        maps: `[K, h, w]`.
        legend: The maps' names and values.
        window: The box that the maps span, if not the whole picture.
    """
    from scipy import ndimage  # here, so that finding the parts does not wait for it

    left, top, right, bottom = window or (0, 0, indices.shape[1], indices.shape[0])
    for index, extent in enumerate(ndimage.find_objects(indices), start=1):
        if extent is None:
            continue
        pieces, _ = ndimage.label(indices[extent] == index, np.ones((3, 3)))
        regions = []
        for number, place in enumerate(ndimage.find_objects(pieces), start=1):
            mask = pieces[place] == number
            y, x = (outer.start + np.arange(inner.start, inner.stop) for outer, inner in zip(extent, place))
            area = int(mask.sum())
            centre = float(mask.sum(axis=0) @ x / area + 0.5), float(mask.sum(axis=1) @ y / area + 0.5)
            rows = (y - top) * maps.shape[1] // (bottom - top)
            columns = (x - left) * maps.shape[2] // (right - left)
            confidence = float(maps[index][np.ix_(rows, columns)].mean(where=mask, dtype=np.float64))
            box = int(x[0]), int(y[0]), int(x[-1]) + 1, int(y[-1]) + 1
            regions.append(Region(legend.names[index], legend.values[index], area, box, centre, confidence, mask))
        yield from sorted(regions, key=lambda region: -region.area)
