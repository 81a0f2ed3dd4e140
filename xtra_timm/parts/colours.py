"""One colour for each factor, as a palette and over the picture."""

import colorsys

import numpy as np
from PIL import Image

from ..data.pictures import Source, load_picture

MAX_OVERLAY_SIDE = 1600


def _palette() -> np.ndarray:
    """Black for the background, seven colours that are easy to tell apart, then hues a golden angle apart."""
    colours = [(0, 0, 0), (235, 60, 50), (40, 120, 255), (255, 215, 30), (30, 190, 90), (200, 70, 230)]
    colours += [(40, 225, 235), (255, 140, 30)]
    for i in range(256 - len(colours)):
        saturation, value = ((0.4, 1.0), (1.0, 0.6), (0.75, 0.9))[i % 3]
        red, green, blue = colorsys.hsv_to_rgb((0.93 + 0.381966 * i) % 1, saturation, value)
        colours.append((round(255 * red), round(255 * green), round(255 * blue)))
    return np.array(colours, np.uint8)


PALETTE = _palette()


def label_image(labels: np.ndarray) -> Image.Image:
    """A palette picture whose values are the labels `[H, W]`."""
    image = Image.fromarray(labels.astype(np.uint8, copy=False))
    image.putpalette(PALETTE.tobytes())
    return image


def shrunk_size(size: tuple[int, int], longest: int) -> tuple[int, int]:
    scale = min(1.0, longest / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def overlay(picture: Source, labels: np.ndarray) -> Image.Image:
    """A picture tinted by its labels, and shrunk to a long side of at most 1600 pixels.

    Args:
        picture: A path, or a PIL image that is already upright.
        labels: `[H, W]`, as `PartPredictor` gives them.
    """
    if not isinstance(picture, Image.Image):
        picture = load_picture(picture)
    size = shrunk_size(picture.size, MAX_OVERLAY_SIDE)
    colours = label_image(labels).resize(size, Image.Resampling.NEAREST).convert("RGB")
    return Image.blend(picture.resize(size, Image.Resampling.BICUBIC).convert("RGB"), colours, 0.5)
