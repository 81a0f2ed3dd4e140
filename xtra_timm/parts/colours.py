"""One colour for each factor, as a palette and over the picture."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from ..io.pictures import Source, load_picture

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


def level_colours(count: int, parents: Sequence[Sequence[int]]) -> list[np.ndarray]:
    """Each level's colours `[K, 3]`, finest first, under a last level of `count` parts.

    A coarse part's descendants fan out from its colour, from dark to light and a little to either side in hue.
    """
    colours, roots = [PALETTE[np.arange(count) % len(PALETTE)]], np.arange(count)
    order = np.zeros(count, np.intp)
    for parent_of in map(np.asarray, reversed(parents)):
        roots = roots[parent_of]
        order = np.lexsort((np.arange(len(parent_of)), order[parent_of])).argsort()  # siblings stay side by side
        level = colours[-1][roots].copy()
        for root in range(1, count):
            members = np.flatnonzero(roots == root)
            hue, lightness, saturation = colorsys.rgb_to_hls(*colours[-1][root] / 255)
            for member, rank in zip(members, order[members].argsort().argsort()):
                place = 2 * rank / (len(members) - 1) - 1 if len(members) > 1 else 0
                shade = colorsys.hls_to_rgb((hue + 0.045 * place) % 1, lightness + 0.22 * place, saturation)
                level[member] = np.round(255 * np.clip(shade, 0, 1))
        colours.insert(0, level)
    return colours


def label_image(labels: np.ndarray, palette: np.ndarray = PALETTE) -> Image.Image:
    """A palette picture whose values are the labels `[H, W]`."""
    image = Image.fromarray(labels.astype(np.uint8, copy=False))
    image.putpalette(np.concatenate([palette, PALETTE[len(palette) :]]).tobytes())
    return image


def shrunk_size(size: tuple[int, int], longest: int) -> tuple[int, int]:
    scale = min(1.0, longest / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def preview(picture: Image.Image) -> Image.Image:
    """The picture at the size of its overlay."""
    return picture.resize(shrunk_size(picture.size, MAX_OVERLAY_SIDE), Image.Resampling.BICUBIC, reducing_gap=1.0)


def _mark_objects(shown: Image.Image, objects: np.ndarray) -> None:
    """Draw each object's outline, and its number at the top."""
    from scipy import ndimage

    numbers = np.asarray(Image.fromarray(objects).resize(shown.size, Image.Resampling.NEAREST))
    on_outline = ndimage.maximum_filter(numbers, 2) != ndimage.minimum_filter(numbers, 2)
    shown.paste("white", mask=Image.fromarray(on_outline))
    draw, size = ImageDraw.Draw(shown), max(10, max(shown.size) // 60)
    for number, place in enumerate(ndimage.find_objects(numbers), start=1):
        if place is not None:
            x = place[1].start + int((numbers[place][0] == number).argmax())
            corner = min(x, shown.width - 2 * size), max(0, place[0].start - size)
            draw.text(corner, str(number), "white", font_size=size, stroke_width=2, stroke_fill="black")


def overlay(
    picture: Source, labels: np.ndarray, palette: np.ndarray = PALETTE, objects: np.ndarray | None = None
) -> Image.Image:
    """A picture tinted by its labels, and shrunk to a long side of at most 1600 pixels.

    Args:
        picture: A path, or a PIL image that is already upright.
        labels: `[H, W]`, as `PartPredictor` gives them.
        palette: The colour `[labels, 3]` of each label.
        objects: `[H, W]`, as `Parts.object_labels`. If there are several, they are outlined and numbered.
    """
    if not isinstance(picture, Image.Image):
        picture = load_picture(picture)
    shown = preview(picture).convert("RGB")
    colours = label_image(np.asarray(labels), palette).resize(shown.size, Image.Resampling.NEAREST).convert("RGB")
    tinted = Image.blend(shown, colours, 0.5)
    if objects is not None and objects.max() > 1:
        _mark_objects(tinted, objects)
    return tinted
