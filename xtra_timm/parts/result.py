"""What `PartPredictor` gives for one picture: its parts, their names and their regions."""

import io
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..errors import UnreadablePicture, XtraError, some
from ..io.files import atomic_file
from ..io.pictures import load_picture
from ..models.xtra_vit import XtraVisionTransformer
from .colours import PALETTE, label_image, overlay, preview

Box = tuple[int, int, int, int]


class Legend(NamedTuple):
    """Each map's name, and its value in the labels. That is its index, unless the user's masks had other values."""

    names: tuple[str, ...]
    values: tuple[int, ...]

    @classmethod
    def unnamed(cls, count: int) -> "Legend":
        return cls(tuple(f"factor {k}" for k in range(count)), tuple(range(count)))

    @classmethod
    def of(cls, model: XtraVisionTransformer, level: int) -> "Legend":
        if model.part_names is None:
            return cls.unnamed(model.level_sizes[level])
        return cls(tuple(model.part_names), tuple(model.part_values or range(model.num_factors)))

    def find(self, part: str | int) -> int:
        """The index of a part, given by its name or by its value."""
        for known in (self.names, tuple(map(str, self.values))):
            if str(part) in known and (isinstance(part, str) or known is not self.names):
                return known.index(str(part))
        if self == self.unnamed(len(self.names)):
            raise XtraError(
                f"There is no part {part!r}: these parts have no names, only the numbers 0 to {len(self.names) - 1}. "
                "`xtra name` gives them names."
            )
        raise XtraError(f"There is no part {part!r}. The parts are {some(self.names, 20)}.")

    def to_values(self, indices: np.ndarray) -> np.ndarray:
        if self.values == tuple(range(len(self.values))):
            return indices
        return np.array(self.values, np.min_scalar_type(max(self.values)))[indices]

    def to_indices(self, labels: np.ndarray) -> np.ndarray:
        if self.values == tuple(range(len(self.values))):
            return labels
        table = np.zeros(max(self.values) + 1, np.uint8)
        table[list(self.values)] = range(len(self.values))
        return table[labels]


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


def _glimpse(shrunk: Image.Image) -> np.ndarray:
    return np.asarray(shrunk.resize((24, 24), Image.Resampling.BOX))


class Shown(NamedTuple):
    """The picture that some parts belong to."""

    source: Path | Image.Image  # a path where there is one, so that a list of results stays small
    glimpse: np.ndarray  # [24, 24, 3], to know the picture again

    @classmethod
    def of(cls, shrunk: Image.Image, path: Path | None) -> "Shown":
        return cls(path or shrunk, _glimpse(shrunk))

    def _matches(self, picture: Image.Image) -> bool:
        """Not exactly, since the caller may have decoded the file with another library."""
        return bool(np.abs(_glimpse(preview(picture)).astype(int) - self.glimpse).mean() < 2)

    def is_in(self, path: Path) -> bool:
        with suppress(UnreadablePicture):
            return self._matches(load_picture(path))
        return False

    def load(self) -> Image.Image:
        if isinstance(self.source, Image.Image):
            return self.source
        if not self._matches(picture := load_picture(self.source)):
            raise XtraError(f"{self.source} has changed since these parts were found in it.")
        return picture


class _Arrays(NamedTuple):
    labels: np.ndarray  # [H, W]: each pixel's part, in the upright picture
    maps: np.ndarray  # [K, h, w]: soft maps on the patch grid, which spans `window`
    factors: np.ndarray  # [K, D], of unit length


class Parts(_Arrays):
    """A picture's parts. It unpacks to `labels`, `maps` and `factors`.

    Attributes:
        window: The box that the maps span, if the predictor was given a box or a mask. Otherwise None.
    """

    window: Box | None = None
    _legend: Legend | None = None
    _colours: np.ndarray = PALETTE
    _shown: Shown | None = None

    @property
    def legend(self) -> Legend:
        return self._legend or Legend.unnamed(len(self.maps))

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each map."""
        return self.legend.names

    @property
    def present(self) -> list[str]:
        """The names of the parts that have at least one pixel, without the background."""
        return [name for name, value in list(zip(*self.legend))[1:] if (self.labels == value).any()]

    def mask(self, part: str | int) -> np.ndarray:
        """`[H, W]`, true on a part, given by its name or by its value in `labels`."""
        return self.labels == self.legend.values[self.legend.find(part)]

    def regions(self, part: str | int | None = None) -> list[Region]:
        """The connected regions of one part, or of all but the background; within a part, the largest first."""
        indices = self.legend.to_indices(self.labels)
        if part is not None:
            indices = indices * (indices == self.legend.find(part))
        return list(find_regions(indices, self.maps, self.legend, self.window))

    def overlay(self) -> Image.Image:
        """The picture, tinted by part."""
        if self._shown is None:
            raise XtraError("These parts do not know their picture. Use xtra_timm.parts.overlay(picture, labels).")
        return overlay(self._shown.load(), self.legend.to_indices(self.labels), self._colours)

    def label_image(self) -> Image.Image:
        """The labels as a palette picture, or as a 16-bit grey one if a value is over 255."""
        values = list(self.legend.values)
        if max(values) > 255:
            return Image.fromarray(self.labels.astype(np.uint16))
        palette = PALETTE.copy()
        palette[values] = self._colours[: len(values)]
        return label_image(self.labels, palette)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the labels to a .png, the overlay to a .jpg, or the three arrays and the names to an .npz."""
        kind = Path(path).suffix.lower()
        if kind not in (".png", ".jpg", ".jpeg", ".npz"):
            raise XtraError(f"Cannot tell what to save as {path}. Use .png (labels), .jpg (overlay) or .npz (arrays).")
        if self._shown is not None and self._shown.is_in(Path(path)):
            raise XtraError(f"{path} is the picture that these parts were found in. Save them under another name.")
        with atomic_file(Path(path)) as partial, partial.open("wb") as file:
            if kind == ".npz":
                np.savez_compressed(file, format=1, names=self.names, values=self.legend.values, **self._asdict())
            elif kind == ".png":
                self.label_image().save(file, "PNG")
            else:
                self.overlay().save(file, "JPEG", quality=90)

    def _repr_png_(self) -> bytes:
        """What Jupyter shows."""
        shown, encoded = self.label_image() if self._shown is None else self.overlay(), io.BytesIO()
        shown.thumbnail((640, 640))
        shown.save(encoded, "PNG")
        return encoded.getvalue()
