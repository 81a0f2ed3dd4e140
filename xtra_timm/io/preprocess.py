"""Pictures to tensors."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..errors import XtraError

MAX_TOKENS = 8192
MAX_SQUARE_SIDE = 128  # in patches


def check_square(size: int, patch: int) -> None:
    """Refuse a crop that is too large. A whole picture is read at a smaller size instead."""
    if size > MAX_SQUARE_SIDE * patch:
        raise XtraError(
            f"The size {size} is over the limit of {MAX_SQUARE_SIDE} patches, {MAX_SQUARE_SIDE * patch} pixels."
        )


class Preprocess(NamedTuple):
    """What a model wants of its input, at one size."""

    size: int
    patch: int
    mean: Sequence[float]
    std: Sequence[float]

    @classmethod
    def for_model(cls, model: Any, size: int) -> "Preprocess":
        patch = max(model.patch_embed.patch_size)
        if size < patch:
            raise XtraError(f"The size must be at least one patch, {patch} pixels; got {size}.")
        if model.in_chans not in (1, 3):
            raise XtraError(f"The model takes {model.in_chans} channels, but pictures have 1 or 3.")
        cfg = getattr(model, "pretrained_cfg", {})
        mean, std = cfg.get("mean", (0.485, 0.456, 0.406)), cfg.get("std", (0.229, 0.224, 0.225))
        if model.in_chans == 1:
            mean, std = [float(np.mean(mean))], [float(np.mean(std))]
        return cls(size, patch, tuple(mean), tuple(std))

    def grid(self, width: int, height: int) -> tuple[int, int]:
        """Columns and rows of patches for a whole picture, with its short side at `size`, within `MAX_TOKENS`."""
        scale = self.size / min(width, height)
        columns, rows = (max(1, round(side * scale / self.patch)) for side in (width, height))
        if columns * rows > MAX_TOKENS:
            shrink = math.sqrt(MAX_TOKENS / (columns * rows))
            columns, rows = (min(MAX_TOKENS, max(1, int(count * shrink))) for count in (columns, rows))
        return columns, rows

    def normalize(self, picture: Image.Image) -> Tensor:
        """`[C, H, W]` at the picture's own size."""
        return self.standardize(to_tensor(picture.convert("L") if len(self.mean) == 1 else picture))

    def standardize(self, pixels: Tensor) -> Tensor:
        """From `[C, H, W]` between 0 and 1."""
        pixels = pixels.mean(dim=0, keepdim=True) if len(pixels) > len(self.mean) else pixels
        return (pixels - torch.tensor(self.mean)[:, None, None]) / torch.tensor(self.std)[:, None, None]

    def resize(self, picture: Image.Image) -> Image.Image:
        columns, rows = self.grid(*picture.size)
        return picture.resize((columns * self.patch, rows * self.patch), Image.Resampling.BICUBIC)

    def whole(self, picture: Image.Image) -> Tensor:
        """The whole picture, its aspect kept to the nearest patch."""
        return self.normalize(self.resize(picture))

    def centre(self, picture: Image.Image, crop_pct: float = 1.0) -> Tensor:
        """A central square whose side is `crop_pct` of the picture's short side."""
        side, half = round(self.size / self.patch) * self.patch, min(picture.size) * crop_pct / 2
        x, y = picture.width / 2, picture.height / 2
        box = (x - half, y - half, x + half, y + half)
        return self.normalize(picture.resize((side, side), Image.Resampling.BICUBIC, box=box))


def to_tensor(picture: Image.Image) -> Tensor:
    """`[C, H, W]` in 0-1."""
    return torch.from_numpy(np.atleast_3d(np.array(picture))).permute(2, 0, 1).float() / 255
