"""Restricting a picture to one object, as a detector gives it."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..errors import XtraError
from ..io.arrays import as_array
from ..io.masks import painted
from .result import Box

MARGIN = 0.1  # of the box's sides: the model tells an object from its background better when it sees some


class Window(NamedTuple):
    box: Box  # what the model is shown
    inside: np.ndarray  # over that box: where the object may be
    certain: bool  # whether all of `inside` is the object

    def restrict(self, maps: Tensor) -> Tensor:
        """Maps `[1, K, h, w]` over the box, with the background where the object cannot be."""
        inside = F.adaptive_avg_pool2d(
            torch.from_numpy(self.inside)[None, None].float(), (maps.shape[2], maps.shape[3])
        ).to(maps)
        parts = maps[:, 1:] / maps[:, 1:].sum(dim=1, keepdim=True).clamp(min=1e-6) if self.certain else maps[:, 1:]
        return torch.cat([(1 - (parts * inside).sum(dim=1, keepdim=True)).clamp(min=0), parts * inside], dim=1)

    def paste(self, labels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """The whole picture's labels, from those of the box."""
        left, top, right, bottom = self.box
        whole = np.zeros(size[::-1], labels.dtype)
        whole[top:bottom, left:right] = labels * self.inside
        return whole


def _box_pixels(box: Any, size: tuple[int, int]) -> np.ndarray:
    try:
        left, top, right, bottom = (float(value) for value in as_array(box).reshape(4))
    except (TypeError, ValueError):
        raise XtraError("A box is four numbers: left, top, right and bottom, in pixels. Give one at a time.") from None
    if not all(map(math.isfinite, (left, top, right, bottom))) or right <= left or bottom <= top:
        raise XtraError(f"The box {[left, top, right, bottom]} is empty. It is left, top, right and bottom, in pixels.")
    if max(right, bottom) <= 1 < min(size):
        raise XtraError("The box lies within the first pixel. Give it in pixels, and not in fractions of the picture.")
    y, x = np.arange(size[1])[:, None], np.arange(size[0])
    return ((y + 1 > top) & (y < bottom)) & ((x + 1 > left) & (x < right))


def _mask_pixels(mask: Any, size: tuple[int, int]) -> np.ndarray:
    values = painted(mask) if isinstance(mask, Image.Image) and mask.mode != "F" else as_array(mask)
    if values.ndim > 2 and values.size == size[0] * size[1]:
        values = values.squeeze()
    if values.shape != size[::-1]:
        raise XtraError(f"The mask's shape is {list(values.shape)}, but the upright picture's is {list(size[::-1])}.")
    if values.dtype == np.uint8:
        return painted(Image.fromarray(values))
    return values > (0.5 if values.dtype.kind == "f" else 0)


def find_window(size: tuple[int, int], box: Any, mask: Any) -> Window | None:
    """The arguments are those of `PartPredictor.__call__`."""
    if box is None and mask is None:
        return None
    inside = np.ones(size[::-1], bool)
    if box is not None:
        inside &= _box_pixels(box, size)
    if mask is not None:
        inside &= _mask_pixels(mask, size)
    if not inside.any():
        raise XtraError(f"The box or mask holds no pixel of the picture, which is {size[0]} x {size[1]}.")
    ends = []
    for axis, side in enumerate(size):
        used = np.flatnonzero(inside.any(axis=axis))
        margin = round(MARGIN * (used[-1] + 1 - used[0]))
        ends.append((max(0, int(used[0]) - margin), min(side, int(used[-1]) + 1 + margin)))
    (left, right), (top, bottom) = ends
    return Window((left, top, right, bottom), inside[top:bottom, left:right], mask is not None)
