"""Painting a picture's objects, one at a time, into labels at its own size."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import ndimage
from torch import Tensor

from ..io.pictures import cut
from ..layers.mixing import blur
from ..models.xtra_vit import Tree, XtraVisionTransformer
from .colours import MAX_OVERLAY_SIDE, resized, shrunk_size
from .decode import Levels
from .labels import CELLS_PER_PATCH, enlarged_argmax, looked_up, rough_argmax
from .names import Naming
from .objects import Sighting
from .outlines import CELL, outline, settle
from .regions import Box, slices
from .specks import drop_specks

SKETCH_SIDE = 384  # for one object. It grows with the root of their number
MARGIN = 3  # patches around an object, which give the colours of its background
SHARPEN = 4  # the power of the parts' scores
Refiner = Callable[[Image.Image, np.ndarray], np.ndarray]  # from an object's picture and labels to better labels


class Style(NamedTuple):
    """How one kind of maps is turned into labels."""

    bias: float  # see `outline`
    lift: float
    settles: bool  # whether the borders between parts are drawn to seams
    speck: float  # of a patch: smaller pieces are dropped


# The factors' maps are smooth already, and have lost some of each beak and foot. A taught model's are spotty, and wide.
FACTORS, TAUGHT = Style(0.5, 0.0, False, 0.25), Style(-0.2, 0.6, True, 0.5)


class Cutting(NamedTuple):
    """A sighting, cut down to the object and its surroundings."""

    box: Box
    tree: Tree
    territory: np.ndarray
    naming: Naming | None

    @classmethod
    def of(cls, sighting: Sighting) -> "Cutting | None":
        tree, territory, naming = sighting.tree, sighting.territory, sighting.naming
        likely = territory & (tree.maps[-1][0, 0] < 2 * tree.maps[-1][0, 1:].amax(dim=0)).numpy()
        if sighting.window is not None:
            return cls(sighting.box, tree, territory, naming)
        if not likely.any():
            return None
        (extent,) = ndimage.find_objects(likely.view(np.uint8))
        ends = [(max(0, s.start - MARGIN), min(count, s.stop + MARGIN)) for s, count in zip(extent, likely.shape)]
        rows, columns = (slice(*pair) for pair in ends)
        down, across = (slice(CELLS_PER_PATCH * start, CELLS_PER_PATCH * stop) for start, stop in ends)
        maps = [each[..., rows, columns] for each in tree.maps]
        tree = tree._replace(maps=maps, detail=None if tree.detail is None else tree.detail[..., down, across])
        left, right = _span(ends[1], likely.shape[1], *sighting.box[0::2])
        top, bottom = _span(ends[0], likely.shape[0], *sighting.box[1::2])
        naming = naming and naming._replace(scores=naming.scores[:, rows, columns])
        return cls((left, top, right, bottom), tree, territory[rows, columns], naming)


def _span(ends: tuple[int, int], count: int, low: int, high: int) -> tuple[int, int]:
    """Where a range within `count` steps lies between `low` and `high`. It has at least one pixel."""
    start, stop = (low + round(end * (high - low) / count) for end in ends)
    return min(start, high - 1), max(stop, min(start, high - 1) + 1)


def _own_pixels(territory: np.ndarray, cells: Image.Image, inside: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Two neighbours' territories are each other's complement, and so are their pixels."""
    claim = blur(F.interpolate(torch.from_numpy(territory)[None, None].float(), inside.shape, mode="bilinear"))[0]
    claim = settle(claim, cells, inside)
    return enlarged_argmax(torch.cat([1 - claim, claim]), size[1], size[0]).numpy() > 0


def _finer(levels: Levels, level: int, labels: np.ndarray, least: float) -> np.ndarray:
    """The labels of a level, within those of the next coarser one."""
    scores, parents = levels.scores[level], levels.parents[level]
    finer = enlarged_argmax(scores, labels.shape[0], labels.shape[1], parents, torch.from_numpy(labels)).numpy()
    drop_specks(finer, least, labels)
    return finer


def _named(naming: Naming, factors: np.ndarray, least: float) -> np.ndarray:
    labels = naming.labels(factors)
    drop_specks(labels, least, factors > 0)
    return labels


class Canvas:
    """One picture's labels at one level or by `names`, its objects, and small sketches of every level and the names."""

    def __init__(
        self,
        model: XtraVisionTransformer,
        picture: Image.Image,
        count: int,
        level: int,
        names: bool,
        refiner: Refiner | None,
    ) -> None:
        self.model, self.picture, self.level, self.names, self.refiner = model, picture, level, names, refiner
        self.style = TAUGHT if model.labelled else FACTORS
        kinds = [np.min_scalar_type(count - 1) for count in model.level_sizes]
        self.labels = np.zeros(picture.size[::-1], kinds[level])
        self.objects = np.zeros(picture.size[::-1], np.uint8)
        self.taken = np.zeros(picture.size[::-1], bool)  # also by factors that were given no name
        side = min(MAX_OVERLAY_SIDE, round(SKETCH_SIDE * max(1, count) ** 0.5))
        self.sketches = [np.zeros(shrunk_size(picture.size, side)[::-1], kind) for kind in kinds]
        self.named_sketch = np.zeros(self.sketches[0].shape, np.uint8)
        self.kinds: dict[int, str] = {}  # by the numbers in `objects`
        self.found: list[Box] = []  # of the objects that were not given

    def _coarse_labels(self, sighting: Sighting, cutting: Cutting) -> tuple[Levels, np.ndarray, np.ndarray]:
        """The object's levels, its labels over the cutting's box, and where it may lie."""
        shown, window = cut(self.picture, cutting.box), sighting.window
        columns, rows = (CELLS_PER_PATCH * count for count in cutting.territory.shape[::-1])
        working = shown.resize((CELL * columns, CELL * rows), Image.Resampling.BILINEAR, reducing_gap=2.0)
        cells, levels = working.reduce(CELL), Levels.of(self.model, cutting.tree, working)
        background, parts = levels.scores[-1][0], levels.scores[-1][1:].clamp(min=1e-9)
        best = parts.amax(dim=0)
        if window is not None and window.certain:
            mask = window.inside
        else:
            margin = (best / background.clamp(min=1e-9)).log().nan_to_num().numpy()
            mask = outline(margin, working, shown, self.style.bias, self.style.lift)
        inside = resized(mask, cells.size)
        allowed = np.ones_like(mask) if window is None else window.inside
        if not cutting.territory.all() and not (window is not None and window.certain):
            allowed = allowed & _own_pixels(cutting.territory, cells, inside, shown.size)
        shares: Tensor = (parts / best) ** SHARPEN
        shares = shares / shares.sum(dim=0)
        if self.style.settles:
            shares = settle(shares, cells, inside)
        labels = rough_argmax(F.pad(shares, (0, 0, 0, 0, 1, 0), value=-1), shown.height, shown.width)
        labels *= mask & allowed
        if self.refiner is not None and labels.any():
            refined = self.refiner(shown, labels)
            labels = np.where(refined > 0, refined, labels) if window is not None and window.certain else refined
        return levels, labels, allowed

    def paint(self, sighting: Sighting) -> None:
        if (cutting := Cutting.of(sighting)) is None:
            return
        levels, labels, allowed = self._coarse_labels(sighting, cutting)
        place, window = slices(cutting.box), sighting.window
        free = ~self.taken[place]
        if window is None and 2 * np.count_nonzero(labels * free) <= np.count_nonzero(labels):
            return  # it was found twice
        allowed = allowed & free
        labels *= allowed
        least = self.style.speck * labels.size / cutting.territory.size
        drop_specks(labels, least, allowed if window is not None and window.certain else None)
        labels *= allowed
        for level in reversed(range(self.level if levels.merges is None else 0, len(levels.parents))):
            labels = _finer(levels, level, labels, least)
        self.taken[place] |= labels > 0
        if levels.merges is not None:
            labels = levels.merges[labels]
        if not (own := labels > 0).any():
            return
        if not sighting.number:
            (left, top), columns, rows = cutting.box[:2], *(np.flatnonzero(own.any(axis=axis)) for axis in (0, 1))
            self.found.append((left + columns[0], top + rows[0], left + columns[-1] + 1, top + rows[-1] + 1))
        naming, number = cutting.naming, sighting.number or len(self.found)
        if naming is not None and naming.kind is not None:
            self.kinds[number] = naming.kind
        np.copyto(self.labels[place], _named(naming, labels, least) if naming and self.names else labels, "unsafe", own)
        np.copyto(self.objects[place], number, "unsafe", own)
        self._sketch(levels, labels, cutting)

    def _sketch(self, levels: Levels, labels: np.ndarray, cutting: Cutting) -> None:
        height, width = self.sketches[0].shape
        left, right = _span(cutting.box[0::2], self.picture.width, 0, width)
        top, bottom = _span(cutting.box[1::2], self.picture.height, 0, height)
        small = {self.level: resized(labels, (right - left, bottom - top))}
        least = self.style.speck * small[self.level].size / cutting.territory.size
        for level in reversed(range(self.level)):
            small[level] = _finer(levels, level, small[level + 1], least)
        for level in range(self.level + 1, len(self.sketches)):
            small[level] = levels.parents[level - 1].numpy()[small[level - 1]]
        for level, sketch in enumerate(self.sketches):
            np.copyto(sketch[top:bottom, left:right], small[level], "unsafe", small[level] > 0)
        if cutting.naming is not None:
            named = _named(cutting.naming, small[self.level], least)
            np.copyto(self.named_sketch[top:bottom, left:right], named, "unsafe", named > 0)

    def numbered_objects(self) -> tuple[np.ndarray, dict[int, str]]:
        """`[H, W]`, and their kinds. Objects that were not given are numbered as text is read: row by row."""
        if len(self.found) < 2:
            return self.objects, self.kinds
        places, row, row_end = {}, 0, 0.0
        for i, (left, top, right, bottom) in sorted(enumerate(self.found, 1), key=lambda each: sum(each[1][1::2])):
            if top >= row_end:
                row, row_end = row + 1, (top + bottom) / 2
            places[i] = row, left + right
        numbers = np.zeros(len(self.found) + 1, np.uint8)
        numbers[sorted(places, key=places.__getitem__)] = range(1, len(numbers))
        return looked_up(numbers, self.objects), {int(numbers[old]): kind for old, kind in self.kinds.items()}
