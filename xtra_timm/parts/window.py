"""An object that is known by its pixels: from the user, from a detector, or on a plain ground."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..errors import TooManyObjects, XtraError
from ..io.arrays import as_array
from ..io.masks import marked, painted
from .regions import Box

MAX_OBJECTS = 255  # as many as a palette picture holds
MARGIN = 0.1  # of the box's sides: the model tells an object from its background better when it sees some


class Window(NamedTuple):
    box: Box  # what the model is shown
    inside: np.ndarray  # over that box: where the object may be
    certain: bool  # whether all of `inside` is the object
    number: int = 0  # that of an object that was given
    is_single: bool = True  # it is known not to be several objects that touch
    fallback: np.ndarray | None = None  # over the box: its pixels, if the network finds next to none

    def on_grid(self, shape: tuple[int, ...]) -> np.ndarray:
        """The cells in which the object may be, of a grid over the box."""
        return F.adaptive_max_pool2d(torch.from_numpy(self.inside)[None].float(), shape)[0].numpy() > 0

    def restrict(self, maps: Tensor) -> Tensor:
        """Maps `[1, K, h, w]` over the box, with the background where the object cannot be."""
        inside = F.adaptive_avg_pool2d(
            torch.from_numpy(self.inside)[None, None].float(), (maps.shape[2], maps.shape[3])
        ).to(maps)
        parts = maps[:, 1:] / maps[:, 1:].sum(dim=1, keepdim=True).clamp(min=1e-6) if self.certain else maps[:, 1:]
        return torch.cat([(1 - (parts * inside).sum(dim=1, keepdim=True)).clamp(min=0), parts * inside], dim=1)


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
    return marked(values)


def window_around(inside: np.ndarray, certain: bool, number: int = 0) -> Window:
    """From where the object may be in the whole picture, `[H, W]`."""
    height, width = inside.shape
    if not inside.any():
        raise XtraError(f"The box or mask holds no pixel of the picture, which is {width} x {height}.")
    ends = []
    for axis, side in enumerate((width, height)):
        used = np.flatnonzero(inside.any(axis=axis))
        margin = round(MARGIN * (used[-1] + 1 - used[0]))
        ends.append((max(0, int(used[0]) - margin), min(side, int(used[-1]) + 1 + margin)))
    (left, right), (top, bottom) = ends
    return Window((left, top, right, bottom), inside[top:bottom, left:right].copy(), certain, number)


def find_window(size: tuple[int, int], box: Any, mask: Any) -> Window:
    """The arguments are those of `PartPredictor.__call__`."""
    inside = np.ones(size[::-1], bool)
    if box is not None:
        inside &= _box_pixels(box, size)
    if mask is not None:
        inside &= _mask_pixels(mask, size)
    return window_around(inside, mask is not None)


def check_count(count: int) -> None:
    if count > MAX_OBJECTS:
        raise TooManyObjects(f"The picture has more objects than the limit of {MAX_OBJECTS}. Cut it into pieces.")


def windows_of(size: tuple[int, int], objects: Iterable[Any]) -> list[Window]:
    """From boxes and masks, which their shapes tell apart."""
    windows = []
    for given in objects:
        is_box = not isinstance(given, Image.Image) and as_array(given).shape == (4,)
        windows.append(find_window(size, given, None) if is_box else find_window(size, None, given))
        check_count(len(windows))
    return windows
