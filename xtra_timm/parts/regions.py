"""Reading objects and regions off a picture's labels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..landmarks.points import Landmarks
from ..layers.vocabulary import UNKNOWN
from .legend import Legend

Box = tuple[int, int, int, int]  # left, top, right and bottom; the last two lie just outside
TOUCHING = np.ones((3, 3), bool)  # pixels that meet at a corner are connected


def slices(box: Box, within: Box = (0, 0, 0, 0)) -> tuple[slice, slice]:
    """The rows and columns of a box, in an array that spans another."""
    return slice(box[1] - within[1], box[3] - within[1]), slice(box[0] - within[0], box[2] - within[0])


def in_rows(boxes: Sequence[Box]) -> list[int]:
    """Their indices in the order in which text is read: row by row, from the left."""
    places, row, row_end = {}, 0, 0.0
    for index, (left, top, right, bottom) in sorted(enumerate(boxes), key=lambda each: each[1][1] + each[1][3]):
        if top >= row_end:
            row, row_end = row + 1, (top + bottom) / 2
        places[index] = row, left + right
    return sorted(places, key=places.__getitem__)


class Region(NamedTuple):
    part: str
    label: int  # its value in the labels
    area: int  # in pixels
    box: Box
    centre: tuple[float, float]  # the mean x and y, where the first pixel's centre is (0.5, 0.5)
    confidence: float  # the mean of the part's map over the region
    mask: np.ndarray  # [bottom - top, right - left]


class RegionOfObject(Region):
    """It unpacks as a `Region` does."""

    object: int = 0  # the number
    kind: str = ""  # with names: "bird", or "unknown"
    name: str = ""  # in the legend: with names, the kind and then the part


@dataclass(frozen=True, eq=False)
class FoundObject:
    number: int
    box: Box
    parts: list[RegionOfObject] = field(repr=False)  # one for each part that it has, with all its pieces
    _numbers: np.ndarray = field(repr=False)
    kind: str = UNKNOWN
    landmarks: Landmarks = field(default_factory=dict, repr=False)

    @property
    def mask(self) -> np.ndarray:
        """`[H, W]`, over the whole picture."""
        return self._numbers == self.number


def each_value(labels: np.ndarray, corner: tuple[int, int] = (0, 0)) -> Iterator[tuple[int, Box, np.ndarray]]:
    """Each value but 0, with its box and its mask. `corner` is where the labels start."""
    for value, place in enumerate(ndimage.find_objects(labels), start=1):
        if place is not None:
            (left, right), (top, bottom) = ((at + s.start, at + s.stop) for at, s in zip(corner, place[::-1]))
            yield value, (left, top, right, bottom), labels[place] == value


def _regions(
    indices: np.ndarray, objects: np.ndarray, maps: np.ndarray, legend: Legend, window: Box | None, connected: bool
) -> Iterator[RegionOfObject]:
    left, top, right, bottom = window or (0, 0, indices.shape[1], indices.shape[0])
    parts = legend.parts
    for number, whole, own in each_value(objects):
        for index, extent, part in each_value(indices[slices(whole)] * own, whole[:2]):
            pieces = each_value(ndimage.label(part, TOUCHING)[0], extent[:2]) if connected else [(1, extent, part)]
            for _, box, mask in pieces:
                x, y, area = np.arange(box[0], box[2]), np.arange(box[1], box[3]), int(mask.sum())
                centre = float(mask.sum(axis=0) @ x / area + 0.5), float(mask.sum(axis=1) @ y / area + 0.5)
                rows = (y - top) * maps.shape[1] // (bottom - top)
                columns = (x - left) * maps.shape[2] // (right - left)
                confidence = float(maps[index][np.ix_(rows, columns)].mean(where=mask, dtype=np.float64))
                region = RegionOfObject(parts[index], legend.values[index], area, box, centre, confidence, mask)
                region.object, region.kind, region.name = number, legend.kind(index), legend.names[index]
                yield region


def find_regions(
    indices: np.ndarray, objects: np.ndarray, maps: np.ndarray, legend: Legend, window: Box | None = None
) -> list[RegionOfObject]:
    """Every connected region of each object, by part and then largest first.

    Args:
        indices: Each pixel's map, `[H, W]`.
        objects: Each pixel's object, `[H, W]`.
        maps: `[K, h, w]`.
        legend: The maps' names and values.
        window: The box that the maps span, if not the whole picture.
    """
    order = {value: index for index, value in enumerate(legend.values)}
    regions = _regions(indices, objects, maps, legend, window, connected=True)
    return sorted(regions, key=lambda region: (order[region.label], -region.area))


def objects_in(
    indices: np.ndarray,
    objects: np.ndarray,
    maps: np.ndarray,
    legend: Legend,
    kinds: Mapping[int, str],
    window: Box | None = None,
) -> Iterator[FoundObject]:
    """`kinds` has that of each object whose kind is known. The other arguments are those of `find_regions`."""
    regions = _regions(indices, objects, maps, legend, window, connected=False)
    for number, group in groupby(regions, lambda region: region.object):
        parts = list(group)
        lefts, tops, rights, bottoms = zip(*(part.box for part in parts))
        box = min(lefts), min(tops), max(rights), max(bottoms)
        yield FoundObject(number, box, parts, objects, kinds.get(number, UNKNOWN))
