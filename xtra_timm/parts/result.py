"""What `PartPredictor` gives for one picture: its parts and its objects."""

import io
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..errors import UnreadablePicture, XtraError
from ..io.files import atomic_file
from ..io.pictures import load_picture
from ..layers.vocabulary import UNKNOWN
from .colours import (
    MAX_OVERLAY_SIDE,
    PALETTE,
    label_image,
    mark_objects,
    overlay,
    preview,
    resized,
    shrunk_size,
    write_names,
)
from .legend import Legend
from .regions import Box, FoundObject, RegionOfObject, find_objects, find_regions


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
    _objects: np.ndarray | None = None
    _legend: Legend | None = None
    _kinds: Mapping[int, str] = {}  # by the objects' numbers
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
        return [name for name, value in zip(self.names[1:], self.legend.values[1:]) if (self.labels == value).any()]

    @property
    def object_labels(self) -> np.ndarray:
        """`[H, W]`: each pixel's object, by its number. It is 0 exactly where `labels` is."""
        return (self.labels > 0).view(np.uint8) if self._objects is None else self._objects

    @property
    def objects(self) -> list[FoundObject]:
        """In the order of their numbers."""
        indices = self.legend.to_indices(self.labels)
        return list(find_objects(indices, self.object_labels, self.maps, self.legend, self._kinds, self.window))

    def mask(self, part: str | int) -> np.ndarray:
        """`[H, W]`, true on a part, given by its name or by its value in `labels`."""
        return np.isin(self.labels, [self.legend.values[index] for index in self.legend.find(part)])

    def regions(self, part: str | int | None = None) -> list[RegionOfObject]:
        """The connected regions of one part, or of all but the background; within a part, the largest first.

        None lies in two objects.
        """
        indices = self.legend.to_indices(self.labels)
        if part is not None:
            indices = indices * self.mask(part)
        return find_regions(indices, self.object_labels, self.maps, self.legend, self.window)

    def overlay(self) -> Image.Image:
        """The picture, tinted by part. Several objects are outlined and numbered, and names are written on it."""
        if self._shown is None:
            raise XtraError("These parts do not know their picture. Use xtra_timm.parts.overlay(picture, labels).")
        legend, size = self.legend, shrunk_size(self.labels.shape[::-1], MAX_OVERLAY_SIDE)
        labels, objects = (resized(plane, size) for plane in (self.labels, self.object_labels))
        indices, count = legend.to_indices(labels), int(objects.max())
        shown = overlay(self._shown.load(), indices, legend.colours)
        captions = {n: f"{n} {self._kinds.get(n, UNKNOWN)}" if legend.kinds else str(n) for n in range(1, count + 1)}
        if count > 1 or legend.kinds:
            mark_objects(shown, objects, captions)
        if legend.kinds:
            named = {i: part.split("/")[-1] for i, part in enumerate(legend.parts) if legend.kinds[i]}
            write_names(shown, indices, objects, named)
        return shown

    def label_image(self) -> Image.Image:
        """The labels as a palette picture, or as a 16-bit grey one if a value is over 255."""
        values = list(self.legend.values)
        if max(values) > 255:
            return Image.fromarray(self.labels.astype(np.uint16))
        palette = PALETTE.copy()
        palette[values] = self.legend.colours
        return label_image(self.labels, palette)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the labels to a .png, the overlay to a .jpg, or the arrays and the names to an .npz."""
        kind = Path(path).suffix.lower()
        if kind not in (".png", ".jpg", ".jpeg", ".npz"):
            raise XtraError(f"Cannot tell what to save as {path}. Use .png (labels), .jpg (overlay) or .npz (arrays).")
        if self._shown is not None and self._shown.is_in(Path(path)):
            raise XtraError(f"{path} is the picture that these parts were found in. Save them under another name.")
        with atomic_file(Path(path)) as partial, partial.open("wb") as file:
            if kind == ".npz":
                arrays: dict[str, Any] = self._asdict() | {"objects": self.object_labels}
                np.savez_compressed(file, format=1, names=self.names, values=self.legend.values, **arrays)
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
