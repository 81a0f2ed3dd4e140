"""What a still camera sees when no animal is there, and so what is an animal in each frame."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageChops, ImageFilter
from scipy import ndimage

from ..parts.regions import TOUCHING, Box
from .reading import Frame

SIDE = 960  # cells
SAMPLES = 24  # up to twice as many frames are kept
STILL = 0.12  # of a frame. If more of it usually differs from the usual, the camera moves
DIFFERS = 16  # grey levels, which noise stays under
DARK = 30  # grey levels added to a pixel's brightness, so that noise in the dark is no contrast
FAINT = 0.15  # a contrast
EDGE = 0.55  # of an animal's contrast. Shadows and reflections are fainter
MIN_CELLS = 9  # of an animal
SCRAP = 0.15  # of the usual animal's area
LEARNING = 0.02  # how far the empty scene follows each frame, where no animal is


def _shrunk(picture: Image.Image) -> Image.Image:
    return picture.reduce(math.ceil(max(picture.size) / SIDE))


def sample(frames: Iterable[Frame]) -> tuple[list[Image.Image], int]:
    """Small copies of some frames, evenly spread; and the number of all."""
    kept, step, count = list[Image.Image](), 1, 0
    for count, frame in enumerate(frames, start=1):
        if (count - 1) % step == 0:
            kept.append(_shrunk(frame.load()))
            if len(kept) == 2 * SAMPLES:
                kept, step = kept[::2], 2 * step
    return kept, count


def _contrast(shown: Image.Image, empty: Image.Image) -> np.ndarray:
    """`[h, w]`: the difference as a share of the brightness, and so alike in a dim corner."""
    channels = ImageChops.difference(shown, empty).split()
    difference = ImageChops.lighter(ImageChops.lighter(*channels[:2]), channels[2]).filter(ImageFilter.BoxBlur(1))
    return np.asarray(difference) / (np.asarray(ImageChops.lighter(shown, empty).convert("L")) + np.float32(DARK))


def _roughness(pixels: np.ndarray) -> float:
    grey = pixels.mean(axis=2, dtype=np.float32)
    return float(sum(np.square(np.diff(grey, axis=axis)).sum() for axis in (0, 1)))


@dataclass
class Blobs:
    """What differs from the arena in one frame."""

    numbers: np.ndarray  # [h, w]: from 1 on each connected piece that is large enough
    margin: np.ndarray  # [h, w]: above 0 on an animal
    cell: int  # a cell's side, in the frame's pixels

    def cells(self) -> list[np.ndarray]:
        """The centres of each blob's, as complex points in the frame's pixels."""
        places = ndimage.value_indices(self.numbers, ignore_value=0).values()
        return [(columns + 0.5 + 1j * (rows + 0.5)) * self.cell for rows, columns in places]

    def pixels(self, box: Box) -> np.ndarray:
        """Over a box of the frame, at its own size: those on an animal."""
        plane, size = Image.fromarray(self.margin), (box[2] - box[0], box[3] - box[1])
        return np.asarray(plane.resize(size, Image.Resampling.BILINEAR, tuple(np.divide(box, self.cell)))) > 0


@dataclass
class Arena:
    empty: np.ndarray  # [h, w, 3]
    threshold: float  # of the contrast
    area: float  # of the usual animal, in cells

    @classmethod
    def of(cls, samples: list[Image.Image], count: int | None) -> "Arena | None":
        """None if the camera moves, or if nothing else does. `count` is the number of animals, if known."""
        ranked = np.sort(np.stack([np.asarray(each) for each in samples]), axis=0)
        low, usual, high = (ranked[round(share * (len(ranked) - 1))] for share in (0.08, 0.5, 0.92))
        differences = (ImageChops.difference(each, Image.fromarray(usual)).convert("L") for each in samples)
        if np.median([(np.asarray(each) > DIFFERS).mean() for each in differences]) > STILL:
            return None
        # An animal that rests for long is in the usual picture, but not in its darkest or else its brightest.
        empty = min(usual, low, high, key=lambda pixels: _roughness(pixels) * (1 if pixels is usual else 1.02))
        scene = Image.fromarray(empty)
        peak = float(np.quantile([_contrast(each, scene).max() for each in samples], 0.75))
        areas = []
        for each in samples:
            sizes = np.bincount(ndimage.label(_contrast(each, scene) > EDGE * peak, TOUCHING)[0].ravel())[1:]
            if sizes.size and sizes.max() >= MIN_CELLS:
                large = np.sort(sizes[sizes >= sizes.max() / 4])
                areas.append(large[-count:].sum() / count if count else large[len(large) // 2])
        if peak < FAINT or not areas:
            return None
        return cls(empty.astype(np.float32), EDGE * peak, float(np.median(areas)))

    def blobs(self, picture: Image.Image) -> Blobs:
        """It also follows slow changes of the light."""
        shown = _shrunk(picture)
        margin = _contrast(shown, Image.fromarray(self.empty.astype(np.uint8))) - np.float32(self.threshold)
        step = np.asarray(shown) - self.empty
        step[margin > -self.threshold / 2] = 0
        self.empty += np.float32(LEARNING) * step
        pieces = ndimage.label(margin > 0, TOUCHING)[0]
        counts = np.bincount(pieces.ravel()) >= max(MIN_CELLS, SCRAP * self.area)
        counts[0] = False
        return Blobs((counts * np.cumsum(counts))[pieces], margin, math.ceil(max(picture.size) / SIDE))
