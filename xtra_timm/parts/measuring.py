"""The size, direction and colour of an object or a part."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.measure import regionprops

from .regions import TOUCHING, Box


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
    pixels, rows = np.asarray(picture), []
    for number, place in enumerate(ndimage.find_objects(objects), start=1):
        if place is not None:
            own = (indices[place] * (objects[place] == number)).ravel()
            sums = np.stack([np.bincount(own, pixels[place][..., channel].ravel()) for channel in range(3)], axis=1)
            rows += [(number, index, *sums[index]) for index in np.flatnonzero(np.bincount(own)) if index]
    return np.array(rows, np.int64).reshape(-1, 5)
