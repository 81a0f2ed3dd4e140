"""One colour for each factor, as a palette and over the picture."""

import functools
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage.color import deltaE_cie76, rgb2lab

from ..io.pictures import PictureSource, load_picture
from ..landmarks.points import Landmarks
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


@functools.lru_cache(512)
def _lettering(text: str, size: int, anchor: str) -> tuple[Image.Image, int, int]:
    """With its offset from the anchor. Words repeat, and are slow to draw."""
    font = ImageFont.load_default(size)
    left, top, right, bottom = map(round, font.getbbox(text, stroke_width=2, anchor=anchor))
    drawn = Image.new("RGBA", (right - left, bottom - top))
    ImageDraw.Draw(drawn).text((-left, -top), text, "white", font, anchor, stroke_width=2, stroke_fill="black")
    return drawn, left, top


def _write(shown: Image.Image, place: tuple[float, float], text: str, size: int, anchor: str) -> None:
    drawn, left, top = _lettering(" ".join(text.split()), size, anchor)
    shown.paste(drawn, (round(place[0]) + left, round(place[1]) + top), drawn)


def _on_borders(labels: np.ndarray) -> np.ndarray:
    differs = np.zeros(labels.shape, bool)
    differs[1:] = labels[1:] != labels[:-1]
    differs[:, 1:] |= labels[:, 1:] != labels[:, :-1]
    return differs


def mark_objects(shown: Image.Image, objects: np.ndarray, captions: Mapping[int, str], size: int = 0) -> None:
    """Draw each object's outline, and its caption at the top. `objects` `[H, W]` may have another size."""
    numbers = resized(objects, shown.size)
    shown.paste("white", mask=Image.fromarray(_on_borders(numbers)))
    size = size or max(10, max(shown.size) // 60)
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
    depth = ndimage.distance_transform_cdt(np.pad(~_on_borders(keys), 1), "taxicab")[1:-1, 1:-1]
    for key in np.unique(keys[np.isin(labels, list(names)) & (depth * step > size / 3)]):
        y, x = np.unravel_index((depth * (keys == key)).argmax(), keys.shape)
        _write(shown, (float(x * step), float(y * step)), names[key % 256], size, "mm")


def landmark_colours(count: int) -> np.ndarray:
    return PALETTE[1 : count + 1]


def draw_landmarks(shown: Image.Image, objects: Iterable[Landmarks], size: tuple[int, int], with_names: bool) -> None:
    """On a copy of a picture of this size. A doubtful landmark is a ring, and the others are dots."""
    draw, scale = ImageDraw.Draw(shown), shown.width / size[0]
    for landmarks in objects:
        seen = {name: point for name, point in landmarks.items() if np.isfinite(point.x)}
        extent = scale * np.ptp([point[:2] for point in seen.values()], axis=0).max()
        radius, colours = float(np.clip(extent / 80, 2.5, 8)), dict(zip(landmarks, landmark_colours(len(landmarks))))
        for name, point in seen.items():
            x, y, colour = scale * point.x, scale * point.y, tuple(colours[name].tolist())
            draw.circle((x, y), radius, *((None, colour) if point.is_doubtful else (colour, "black")))
            if with_names and not point.is_doubtful:
                _write(shown, (x + radius + 2, y), name, max(10, round(3 * radius)), "lm")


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
