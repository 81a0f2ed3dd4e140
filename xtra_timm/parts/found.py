"""What `PartPredictor` gives for one picture."""

import io
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from .._files import atomic_file
from ..data.pictures import load_picture
from ..errors import XtraError
from .colours import PALETTE, label_image, overlay
from .legend import Legend
from .regions import Box, Region, find_regions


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
    _picture: Path | Image.Image | None = None  # a path where there is one, so that a list of results stays small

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
        if self._picture is None:
            raise XtraError("These parts do not know their picture. Use xtra_timm.parts.overlay(picture, labels).")
        picture = self._picture if isinstance(self._picture, Image.Image) else load_picture(self._picture)
        return overlay(picture, self.legend.to_indices(self.labels), self._colours)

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
        with atomic_file(Path(path)) as partial, partial.open("wb") as file:
            if kind == ".npz":
                np.savez_compressed(file, format=1, names=self.names, values=self.legend.values, **self._asdict())
            elif kind == ".png":
                self.label_image().save(file, "PNG")
            else:
                self.overlay().save(file, "JPEG", quality=90)

    def _repr_png_(self) -> bytes:
        """What Jupyter shows."""
        shown, encoded = self.label_image() if self._picture is None else self.overlay(), io.BytesIO()
        shown.thumbnail((640, 640))
        shown.save(encoded, "PNG")
        return encoded.getvalue()
