"""The last step: from each object's maps to labels in the picture's own pixels."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import ndimage

from ..io.pictures import cut
from ..layers.mixing import blur
from ..layers.naming import CELLS
from ..models.xtra_vit import XtraVisionTransformer
from .colours import MAX_OVERLAY_SIDE
from .edges import CELL, object_mask, settle
from .grids import enlarged_argmax, enlarged_mask, looked_up, resized, rough_argmax, shrunk_size
from .labels import Naming, ObjectMaps
from .levels import Levels
from .regions import Box, in_rows, slices
from .settings import PartSettings
from .specks import drop_specks

SKETCH_SIDE = 384  # for one object. It grows with the root of their number
EDGE_SIDE = 2000  # pixels of an object's box, at which its edge is found. It is then enlarged smoothly
MARGIN = 3  # patches around an object, which give the colours of its background
SHARPEN = 4  # the power of the parts' scores

Refiner = Callable[[Image.Image, np.ndarray], np.ndarray]  # from an object's picture and labels to better labels


def _span(ends: Sequence[int], count: int, low: int, high: int) -> tuple[int, int]:
    """Where a range within `count` steps lies between `low` and `high`. It has at least one pixel."""
    start, stop = (low + round(end * (high - low) / count) for end in ends)
    start = min(start, high - 1)
    return start, max(stop, start + 1)


def _cut_down(found: ObjectMaps) -> ObjectMaps | None:
    """Only the object and its surroundings, so that a small one costs little. None if it has no parts."""
    if found.window is not None:
        return found
    crisp, naming, coarsest = found.crisp, found.naming, found.crisp.maps[-1][0]
    likely = found.territory & (coarsest[0] < 2 * coarsest[1:].amax(dim=0)).numpy()
    if not likely.any():
        return None
    (extent,) = ndimage.find_objects(likely.view(np.uint8))
    ends = [(max(0, s.start - MARGIN), min(count, s.stop + MARGIN)) for s, count in zip(extent, likely.shape)]
    rows, columns = (slice(*pair) for pair in ends)
    crisp = crisp._replace(maps=[maps[..., rows, columns] for maps in crisp.maps])
    if crisp.detail is not None:
        down, across = (slice(CELLS * start, CELLS * stop) for start, stop in ends)
        crisp = crisp._replace(detail=crisp.detail[..., down, across])
    left, right = _span(ends[1], likely.shape[1], *found.box[0::2])
    top, bottom = _span(ends[0], likely.shape[0], *found.box[1::2])
    naming = naming and naming._replace(scores=naming.scores[:, rows, columns])
    return ObjectMaps((left, top, right, bottom), [], crisp, found.territory[rows, columns], None, naming)


def _own_pixels(territory: np.ndarray, cells: Image.Image, inside: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Two neighbours' territories are each other's complement, and so are their pixels."""
    claim = F.interpolate(torch.from_numpy(territory)[None, None].float(), inside.shape, mode="bilinear")
    claim = settle(blur(claim)[0], cells, inside)
    return enlarged_argmax(torch.cat([1 - claim, claim]), size[1], size[0]).numpy() > 0


def _finer(levels: Levels, level: int, labels: np.ndarray, least: float) -> np.ndarray:
    """The labels of a level, within those of the next coarser one."""
    scores, parents = levels.scores[level], levels.parents[level]
    height, width = labels.shape
    finer = enlarged_argmax(scores, height, width, parents, torch.from_numpy(labels)).numpy()
    drop_specks(finer, least, labels)
    return finer


def _named(naming: Naming, factors: np.ndarray, least: float) -> np.ndarray:
    labels = naming.labels(factors)
    drop_specks(labels, least, factors > 0)
    return labels


class Canvas:
    """What `outline` paints on, one object at a time.

    Attributes:
        labels: `[H, W]`: each pixel's part, by its index in the legend.
        objects: `[H, W]`: each pixel's object.
        kinds: Those that are known, by the objects' numbers.
        sketches: Small copies of the labels at each level, and then by names.
    """

    def __init__(
        self,
        picture: Image.Image,
        count: int,
        model: XtraVisionTransformer,
        level: int,
        names: bool,
        refiner: Refiner | None,
        settings: PartSettings,
    ) -> None:
        self.picture, self.model, self.level, self.names = picture, model, level, names
        self.refiner, self.settings = refiner, settings
        dtypes = [np.min_scalar_type(size - 1) for size in model.level_sizes]
        self.labels = np.zeros(picture.size[::-1], dtypes[level])
        self.objects = np.zeros(picture.size[::-1], np.uint8)
        self.kinds: dict[int, str] = {}
        side = min(MAX_OVERLAY_SIDE, round(SKETCH_SIDE * max(1, count) ** 0.5))
        self.sketches = [np.zeros(shrunk_size(picture.size, side)[::-1], dtype) for dtype in (*dtypes, np.uint8)]
        self._taken = np.zeros(picture.size[::-1], bool)  # also by factors that were given no name
        self._boxes: list[Box] = []  # of the objects that were not given

    def _coarse_labels(self, found: ObjectMaps) -> tuple[Levels, np.ndarray, np.ndarray]:
        """The object's levels, its coarsest labels over its box, and the pixels that it may have."""
        window, settings, (left, top, right, bottom) = found.window, self.settings, found.box
        size = width, height = right - left, bottom - top
        step = math.ceil(max(size) / EDGE_SIDE)
        shown = cut(self.picture, found.box) if step == 1 else self.picture.reduce(step, found.box)
        rows, columns = (CELL * CELLS * count for count in found.territory.shape)
        working = shown.resize((columns, rows), Image.Resampling.BILINEAR, reducing_gap=2.0)
        cells, levels = working.reduce(CELL), Levels.of(self.model, found.crisp, working)
        background, parts = levels.scores[-1][0].clamp(min=1e-9), levels.scores[-1][1:].clamp(min=1e-9)
        best = parts.amax(dim=0)
        allowed = np.ones((height, width), bool) if window is None else window.inside
        is_certain = window is not None and window.certain
        if is_certain:
            mask = allowed
        else:
            margin = (best / background).log().nan_to_num().numpy()
            bias = (settings.taught_bias, settings.taught_lift) if self.model.labelled else (settings.object_bias, 0.0)
            mask = enlarged_mask(object_mask(margin, working, shown, *bias), size, step)
        if window is not None and (least := window.fallback) is not None and 4 * (mask & allowed).sum() < least.sum():
            mask, is_certain = least, True
        inside = resized(mask, cells.size)
        if not is_certain and not found.territory.all():
            allowed = allowed & _own_pixels(found.territory, cells, inside, size)
        shares = (parts / best) ** SHARPEN
        shares = shares / shares.sum(dim=0)
        if self.model.labelled:  # its borders mean something, and mostly follow seams
            shares = settle(shares, cells, inside)
        labels = rough_argmax(F.pad(shares, (0, 0, 0, 0, 1, 0), value=-1), height, width)
        labels *= mask & allowed
        if self.refiner is not None and labels.any():
            refined = self.refiner(cut(self.picture, found.box), labels)
            labels = np.where(refined > 0, refined, labels) if is_certain else refined
        return levels, labels, allowed

    def paint(self, found: ObjectMaps) -> None:
        """Add an object, on the pixels that no earlier one has."""
        levels, labels, allowed = self._coarse_labels(found)
        place, window, naming = slices(found.box), found.window, found.naming
        free = ~self._taken[place]
        if window is None and 2 * np.count_nonzero(labels * free) <= np.count_nonzero(labels):
            return  # it was found twice
        allowed = allowed & free
        labels *= allowed
        least = self.settings.speck * labels.size / found.territory.size
        drop_specks(labels, least, allowed if window is not None and window.certain else None)
        labels *= allowed
        for level in reversed(range(self.level if levels.merges is None else 0, len(levels.parents))):
            labels = _finer(levels, level, labels, least)
        self._taken[place] |= labels > 0
        if levels.merges is not None:
            labels = levels.merges[labels]
        if not (own := labels > 0).any():
            return
        if not (number := window.number if window else 0):
            columns, rows = (start + np.flatnonzero(own.any(axis=axis)) for axis, start in enumerate(found.box[:2]))
            self._boxes.append((columns[0], rows[0], columns[-1] + 1, rows[-1] + 1))
            number = len(self._boxes)
        if naming is not None and naming.kind is not None:
            self.kinds[number] = naming.kind
        shown = _named(naming, labels, least) if naming and self.names else labels
        np.copyto(self.labels[place], shown, "unsafe", own)
        np.copyto(self.objects[place], number, "unsafe", own)
        self._sketch(found, levels, labels, shown)

    def _sketch(self, found: ObjectMaps, levels: Levels, labels: np.ndarray, shown: np.ndarray) -> None:
        height, width = self.sketches[0].shape
        left, right = _span(found.box[0::2], self.picture.width, 0, width)
        top, bottom = _span(found.box[1::2], self.picture.height, 0, height)
        by_names = len(self.sketches) - 1
        small = {self.level: resized(labels, (right - left, bottom - top))}
        least = self.settings.speck * small[self.level].size / found.territory.size
        for level in reversed(range(self.level)):
            small[level] = _finer(levels, level, small[level + 1], least)
        for level in range(self.level + 1, by_names):
            small[level] = levels.parents[level - 1].numpy()[small[level - 1]]
        if self.names:
            small[by_names] = resized(shown, (right - left, bottom - top))
        elif found.naming is not None:
            small[by_names] = _named(found.naming, small[self.level], least)
        for index, own in small.items():
            np.copyto(self.sketches[index][top:bottom, left:right], own, "unsafe", own > 0)

    def number_in_rows(self) -> None:
        """Number the objects that were not given as text is read: row by row, from the left."""
        if len(self._boxes) < 2:
            return
        numbers = np.zeros(len(self._boxes) + 1, np.uint8)
        numbers[np.add(in_rows(self._boxes), 1)] = range(1, len(numbers))
        self.objects = looked_up(numbers, self.objects)
        self.kinds = {int(numbers[old]): kind for old, kind in self.kinds.items()}


def outline(
    picture: Image.Image,
    objects: Sequence[ObjectMaps],
    model: XtraVisionTransformer,
    level: int,
    names: bool,
    refiner: Refiner | None,
    settings: PartSettings,
) -> Canvas:
    """Paint the objects' parts, with borders that follow the picture's edges.

    Args:
        picture: Upright and RGB.
        objects: Where two claim a pixel, the earlier one has it.
        model: Whose maps they are.
        level: The index of the level to paint, finest first.
        names: Paint the parts' names, and not that level's factors.
        refiner: Improves each object's labels, as SAM does.
        settings: The thresholds.
    """
    canvas = Canvas(picture, len(objects), model, level, names, refiner, settings)
    for found in filter(None, map(_cut_down, objects)):
        canvas.paint(found)
    canvas.number_in_rows()
    return canvas
