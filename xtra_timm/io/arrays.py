"""Pictures that a program already holds: arrays, tensors and bytes."""

import io
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..errors import UnreadablePicture
from .pictures import load_picture

CHANNELS = (1, 3, 4)


def as_array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        return (values.float() if values.is_floating_point() else values).numpy()
    return np.asarray(values)


def _channels_last(values: np.ndarray, is_tensor: bool) -> np.ndarray:
    """Where both ends could be the channels, a tensor has them first and an array last."""
    if values.ndim == 2:
        return values
    first, last = (values.ndim == 3 and values.shape[end] in CHANNELS for end in (0, -1))
    if not first and not last:
        raise UnreadablePicture(f"Expected a picture as [H, W], [H, W, C] or [C, H, W]; got {list(values.shape)}.")
    values = values.transpose(1, 2, 0) if first and (is_tensor or not last) else values
    return values[:, :, 0] if values.shape[2] == 1 else values


def _to_bytes(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "buif" or not values.size:
        raise UnreadablePicture(f"Expected a picture's numbers; got {values.size} values of type {values.dtype}.")
    low, high = float(values.min()), float(values.max())
    if values.dtype == np.uint16:
        white = next(white for white in (255, 1023, 4095, 65535) if high <= white)
    else:
        white = 1 if values.dtype.kind in "bf" and high <= 1.1 else 255  # resizing overshoots a little
    if not -0.1 * white <= low <= high <= 1.1 * white or (values.dtype.kind == "f" and 1.1 < high < 8):
        raise UnreadablePicture(
            f"The picture's values run from {low:.3g} to {high:.3g}. Give them from 0 to 1 or to 255, not normalised."
        )
    return values if values.dtype == np.uint8 else (values * (255 / white)).round().clip(0, 255).astype(np.uint8)


def load_any_picture(source: Any) -> Image.Image:
    """As `load_picture`, but also from a file's bytes, or from an array or tensor of RGB, RGBA or grey."""
    if isinstance(source, bytes | bytearray | memoryview):
        source = io.BytesIO(source)
    elif isinstance(source, np.ndarray | torch.Tensor):
        source = Image.fromarray(_to_bytes(_channels_last(as_array(source), isinstance(source, torch.Tensor))))
    return load_picture(source)
