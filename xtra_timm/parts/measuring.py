"""The size, direction and colour of an object or a part."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.measure import regionprops

from .regions import TOUCHING, Box
from .specks import run_starts


class Measures(NamedTuple):
    """In pixels."""

    area: int
    length: float  # from end to end, along the axis in which its pixels spread most
    width: float  # across that
    angle: float  # of that axis, in degrees anticlockwise from the horizontal: from 0 up to 180
    centre: tuple[float, float]
    pieces: int
    touches_frame: bool


def measure(mask: np.ndarray, box: Box, size: tuple[int, int]) -> Measures:
    """Of all the pixels of a mask, which spans `box` in a picture of this size."""
    (region,) = regionprops(mask.view(np.uint8))
    axis = np.array([math.cos(region.orientation), math.sin(region.orientation)])  # as row and column
    rim = np.argwhere(mask & ~ndimage.binary_erosion(mask))
    length, width = (float(np.ptp(rim @ direction)) + 1 for direction in (axis, (-axis[1], axis[0])))
    angle = round(math.degrees(region.orientation) + 90, 1) % 180
    centre = box[0] + float(region.centroid[1]) + 0.5, box[1] + float(region.centroid[0]) + 0.5
    touches_frame = 0 in box[:2] or box[2] == size[0] or box[3] == size[1]
    return Measures(int(region.area), length, width, angle, centre, ndimage.label(mask, TOUCHING)[1], touches_frame)


def colour_sums(picture: Image.Image, indices: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """A row for each part of each object: its number, the part's index, and the sums of red, green and blue."""
    starts = run_starts(indices, objects)
    places = np.divmod(starts, indices.shape[1])
    keys, rows = np.unique(objects[places].astype(int) * 256 + indices[places], return_inverse=True)
    of_runs = (np.add.reduceat(np.asarray(channel).ravel(), starts, dtype=np.uint32) for channel in picture.split())
    sums = np.stack([keys // 256, keys % 256, *(np.bincount(rows, channel) for channel in of_runs)], axis=1)
    return sums[(sums[:, :2] > 0).all(axis=1)].astype(np.int64)
