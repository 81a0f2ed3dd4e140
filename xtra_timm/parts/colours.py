"""One colour for each factor, as a palette and over the picture."""

import itertools
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage.color import deltaE_cie76, rgb2lab

from ..io.pictures import PictureSource, load_picture
from .grids import resized, shrunk_size

MAX_OVERLAY_SIDE = 1600
APART = 22  # in CIELAB's plane of hues. Two tints that are further apart are not mistaken for each other


def _palette() -> np.ndarray:
    """Black for the background, seven plain colours, and then always the one that looks least like any before it."""
    colours = [(0, 0, 0), (235, 60, 50), (40, 120, 255), (255, 215, 30), (30, 190, 90), (200, 70, 230)]
    colours += [(40, 225, 235), (255, 140, 30)]
    steps = itertools.product(range(3, 256, 28), repeat=3)
    grid = [(r, g, b) for r, g, b in steps if max(r, g, b) > max(130, min(r, g, b) + 60)]
    seen = rgb2lab(np.array(grid, np.uint8))
    nearest = deltaE_cie76(seen, rgb2lab(np.array(colours, np.uint8))[:, None]).min(axis=0)
    while len(colours) < 256:
        colours.append(grid[best := int(nearest.round(3).argmax())])
        nearest = np.minimum(nearest, deltaE_cie76(seen, seen[best]))
    return np.array(colours, np.uint8)


PALETTE = _palette()
# Over a photo a colour's lightness is the photo's to change, so only its place among the hues tells it from another.
_HUES = rgb2lab((PALETTE / 255 + 0.5) / 2)[:, 1:]


def colours_apart(groups: Sequence[Collection[str]]) -> np.ndarray:
    """A colour `[N, 3]` for each of N parts, given the groups that each is seen in.

    Each takes the palette's first free colour that is clearly unlike those in its groups, or else the least alike.
    """
    chosen: list[int] = []
    for own in groups:
        beside = [colour for colour, other in zip(chosen, groups) if not set(own).isdisjoint(other)]
        gaps = np.linalg.norm(_HUES[:, None] - _HUES[beside], axis=2).min(axis=1, initial=APART)
        gaps[[0, *chosen]] = -1
        chosen.append(int(gaps.argmax()))
    return PALETTE[chosen]


def label_image(labels: np.ndarray, palette: np.ndarray = PALETTE) -> Image.Image:
    """A palette picture whose values are the labels `[H, W]`."""
    image = Image.fromarray(labels.astype(np.uint8, copy=False))
    image.putpalette(np.concatenate([palette, PALETTE[len(palette) :]]).tobytes())
    return image


def preview(picture: Image.Image) -> Image.Image:
    """The picture at the size of its overlay."""
    return picture.resize(shrunk_size(picture.size, MAX_OVERLAY_SIDE), Image.Resampling.BICUBIC, reducing_gap=1.0)


def _write(shown: Image.Image, place: tuple[float, float], text: str, size: int, anchor: str) -> None:
    ImageDraw.Draw(shown).text(place, text, "white", anchor=anchor, font_size=size, stroke_width=2, stroke_fill="black")


def _on_borders(labels: np.ndarray) -> np.ndarray:
    differs = np.zeros(labels.shape, bool)
    differs[1:] = labels[1:] != labels[:-1]
    differs[:, 1:] |= labels[:, 1:] != labels[:, :-1]
    return differs


def mark_objects(shown: Image.Image, objects: np.ndarray, captions: Mapping[int, str]) -> None:
    """Draw each object's outline, and its caption at the top. `objects` `[H, W]` may have another size."""
    numbers = resized(objects, shown.size)
    shown.paste("white", mask=Image.fromarray(_on_borders(numbers)))
    size = max(10, max(shown.size) // 60)
    for number, place in enumerate(ndimage.find_objects(numbers), start=1):
        if place is not None:
            x = place[1].start + int((numbers[place][0] == number).argmax())
            corner = min(x, shown.width - size * (1 + 0.6 * len(captions[number]))), max(0, place[0].start - size)
            _write(shown, corner, captions[number], size, "la")


def write_names(shown: Image.Image, labels: np.ndarray, objects: np.ndarray, names: Mapping[int, str]) -> None:
    """Write each object's parts' names on them, where they are thickest, if there is room."""
    size, grid = max(12, max(shown.size) // 30), shrunk_size(shown.size, 200)
    labels, objects = resized(labels, grid), resized(objects, grid)
    keys, step = objects.astype(int) * 256 + labels, shown.width / grid[0]
    depth = ndimage.distance_transform_edt(np.pad(~_on_borders(keys), 1))
    for key in np.unique(keys[np.isin(labels, list(names))]):
        own = np.where(keys == key, depth[1:-1, 1:-1], 0)
        y, x = np.unravel_index(own.argmax(), own.shape)
        if own[y, x] * step > size / 3:
            _write(shown, (float(x * step), float(y * step)), names[key % 256], size, "mm")


def overlay(picture: PictureSource, labels: np.ndarray, palette: np.ndarray = PALETTE) -> Image.Image:
    """A picture tinted by its labels, and shrunk to a long side of at most 1600 pixels.

    The picture is made grey first. Otherwise a red tint on a blue bird would look like another part's purple.

    Args:
        picture: A path, or a PIL image that is already upright.
        labels: `[H, W]`, as `PartPredictor` gives them.
        palette: The colour `[labels, 3]` of each label.
    """
    if not isinstance(picture, Image.Image):
        picture = load_picture(picture)
    shown = preview(picture).convert("L").convert("RGB")
    colours = label_image(np.asarray(labels), palette).resize(shown.size, Image.Resampling.NEAREST).convert("RGB")
    return Image.blend(shown, colours, 0.5)
