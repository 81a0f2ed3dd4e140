"""What `PartPredictor` gives for one picture, and what every writer, page and table takes."""

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..errors import UnreadablePicture, XtraError
from ..io.files import atomic_file
from ..io.pictures import load_picture
from ..landmarks.points import Landmarks
from ..layers.vocabulary import UNKNOWN
from .colours import MAX_OVERLAY_SIDE, PALETTE, draw_landmarks, label_image, mark_objects, overlay, preview, write_names
from .grids import resized, shrunk_size
from .legend import Legend
from .regions import Box, FoundObject, RegionOfObject, find_regions, objects_in

GLIMPSE_SIDE = 100  # cells


def glimpse_of(shrunk: Image.Image) -> np.ndarray:
    """A picture's mean colours on a coarse grid, from its `preview`. They tell it from another picture."""
    return np.asarray(shrunk.resize(shrunk_size(shrunk.size, GLIMPSE_SIDE), Image.Resampling.BOX))


class Parts:
    """A picture's objects and their parts. It unpacks to `labels`, `maps` and `factors`.

    Attributes:
        labels: `[H, W]`: each pixel's part, in the upright picture. 0 is the background.
        maps: `[K, h, w]`: how far each patch belongs to each part.
        factors: `[K, D]`: a description of each part, of unit length.
        legend: The maps' names, and their values in the labels.
        object_labels: `[H, W]`: each pixel's object, by its number. It is 0 exactly where `labels` is.
        kinds: Those that are known, by the objects' numbers.
        landmarks: By the objects' numbers and then by name, if the model was taught any.
        landmark_names: The model's, even if the picture has no object.
        window: The box that the maps span, if the predictor was given a box or a mask.
        picture: Its file, or a small copy.
        frame: In a video, its index from 0.
        time: In a video, the seconds since its first frame.
        doubts: In a video, why each object should be checked.
        legends: For galleries and searches: each level's, finest first, and then the vocabulary's.
        level: The place among those of the level that was asked for.
        sketches: The labels by each of those, as indices and at a small size.
        vectors: `[K + 1, D]` for each of those: each part's mean patch, and then CLS.
    """

    window: Box | None = None
    picture: Path | Image.Image | None = None
    frame: int | None = None
    time: float | None = None
    doubts: Mapping[int, list[str]] = {}

    def __init__(
        self,
        labels: np.ndarray,
        maps: np.ndarray,
        factors: np.ndarray,
        *,
        legend: Legend | None = None,
        object_labels: np.ndarray | None = None,
        kinds: Mapping[int, str] | None = None,
        landmarks: Mapping[int, Landmarks] | None = None,
        landmark_names: Sequence[str] = (),
        picture: Image.Image | None = None,
        legends: Sequence[Legend] = (),
        level: int = 0,
        sketches: Sequence[np.ndarray] = (),
        vectors: Sequence[np.ndarray] = (),
    ) -> None:
        self.labels, self.maps, self.factors = labels, maps, factors
        self.legend = legend or Legend.unnamed(len(maps))
        self.object_labels = (labels > 0).view(np.uint8) if object_labels is None else object_labels
        self.kinds, self.landmarks, self.landmark_names = kinds or {}, landmarks or {}, landmark_names
        self.picture, self.glimpse = picture, None if picture is None else glimpse_of(picture)
        self.legends, self.level, self.sketches, self.vectors = legends, level, sketches, vectors

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.labels, self.maps, self.factors))

    def __repr__(self) -> str:
        return f"<Parts of {self.size[0]} x {self.size[1]} pixels: {', '.join(self.present) or 'none'}>"

    @property
    def size(self) -> tuple[int, int]:
        """The picture's width and height."""
        return self.labels.shape[1], self.labels.shape[0]

    @property
    def indices(self) -> np.ndarray:
        """`[H, W]`: each pixel's part, by its place among the maps and not by its value."""
        return self.legend.to_indices(self.labels)

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each map."""
        return self.legend.names

    @property
    def present(self) -> list[str]:
        """The names of the parts that have at least one pixel, without the background."""
        return [name for name, value in zip(self.names[1:], self.legend.values[1:]) if (self.labels == value).any()]

    @property
    def objects(self) -> list[FoundObject]:
        """In the order of their numbers."""
        found = objects_in(self.indices, self.object_labels, self.maps, self.legend, self.kinds, self.window)
        return [replace(each, landmarks=self.landmarks.get(each.number, {})) for each in found]

    def mask(self, part: str | int) -> np.ndarray:
        """`[H, W]`, true on a part, given by its name or by its value in `labels`."""
        return np.isin(self.labels, [self.legend.values[index] for index in self.legend.find(part)])

    def regions(self, part: str | int | None = None) -> list[RegionOfObject]:
        """The connected regions, by part and then largest first. None lies in two objects.

        Args:
            part: Only this one's, by its name or its value. By default all but the background.
        """
        indices = self.indices if part is None else self.indices * self.mask(part)
        return find_regions(indices, self.object_labels, self.maps, self.legend, self.window)

    def _is_in(self, picture: Image.Image) -> bool:
        """Not exactly, since the caller may have decoded the file with another library."""
        if self.glimpse is None:
            return False
        now = preview(picture).resize(self.glimpse.shape[1::-1], Image.Resampling.BOX)
        return bool(np.abs(np.asarray(now, int) - self.glimpse).mean() < 2)

    def overlay(self) -> Image.Image:
        """The picture, tinted by part. Several objects are outlined and numbered, and names are written on it."""
        if (picture := self.picture) is None:
            raise XtraError("These parts do not know their picture. Use xtra_timm.parts.overlay(picture, labels).")
        if isinstance(picture, Path) and not self._is_in(picture := load_picture(picture)):
            raise XtraError(f"{self.picture} has changed since these parts were found in it.")
        legend, size = self.legend, shrunk_size(self.size, MAX_OVERLAY_SIDE)
        indices, objects = legend.to_indices(resized(self.labels, size)), resized(self.object_labels, size)
        shown, numbers = overlay(picture, indices, legend.colours), range(1, int(objects.max()) + 1)
        if legend.kinds:
            mark_objects(shown, objects, {n: f"{n} {self.kinds.get(n, UNKNOWN)}" for n in numbers})
            named = {i: part.split("/")[-1] for i, part in enumerate(legend.parts) if legend.kinds[i]}
            write_names(shown, indices, objects, named)
        elif len(numbers) > 1:
            mark_objects(shown, objects, {n: str(n) for n in numbers})
        draw_landmarks(shown, self.landmarks.values(), self.size, with_names=len(self.landmarks) == 1)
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
        ending = Path(path).suffix.lower()
        if ending not in (".png", ".jpg", ".jpeg", ".npz"):
            raise XtraError(f"Cannot tell what to save as {path}. Use .png (labels), .jpg (overlay) or .npz (arrays).")
        with suppress(UnreadablePicture):
            if self._is_in(load_picture(path)):
                raise XtraError(f"{path} is the picture that these parts were found in. Save them under another name.")
        with atomic_file(Path(path)) as partial, partial.open("wb") as file:
            if ending == ".npz":
                arrays: dict[str, Any] = dict(zip(("labels", "maps", "factors"), self), objects=self.object_labels)
                if self.landmarks:
                    arrays["landmarks"] = [list(each.values()) for each in self.landmarks.values()]
                    arrays["landmark_names"] = self.landmark_names
                np.savez_compressed(file, format=1, names=self.names, values=self.legend.values, **arrays)
            elif ending == ".png":
                self.label_image().save(file, "PNG")
            else:
                self.overlay().save(file, "JPEG", quality=90)

    def _repr_png_(self) -> bytes:
        """What Jupyter shows."""
        shown, encoded = self.label_image() if self.picture is None else self.overlay(), io.BytesIO()
        shown.thumbnail((640, 640))
        shown.save(encoded, "PNG")
        return encoded.getvalue()
