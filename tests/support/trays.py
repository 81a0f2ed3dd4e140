"""Seeded trays of like things on a plain ground, with their true sizes."""

import io
import math
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

FINE = 4  # things are drawn so much larger, and then shrunk
KINDS = ("seed", "coin", "square", "triangle", "star", "washer")
GROUNDS = ((235, 235, 230), (255, 255, 255), (20, 20, 25), (60, 90, 170))
COLOURS = ((150, 95, 45), (185, 150, 60), (190, 40, 40), (130, 135, 130))


class Thing(NamedTuple):
    centre: tuple[int, int]  # a pixel of it
    area: float
    length: float | None  # None where its shape leaves the axis open
    width: float | None


def _outline(kind):
    """Its corners within the unit circle, its length and its width."""
    turns = np.linspace(0, 2 * np.pi, {"square": 4, "triangle": 3, "star": 10}.get(kind, 120), endpoint=False)
    points = np.stack([np.cos(turns), np.sin(turns) * (0.47 if kind == "seed" else 1)], axis=1)
    points[1::2] *= 0.5 if kind == "star" else 1
    return points, *{"seed": (2, 0.94), "square": (2**0.5,) * 2, "coin": (2, 2), "washer": (2, 2)}.get(kind, (0, 0))


def tray(seed, count, kind=None):
    """A picture, and its things. Odd seeds get soft shadows, uneven light and a JPEG's losses."""
    rng, kind = np.random.default_rng(seed), kind or KINDS[seed % len(KINDS)]
    columns, is_photo = math.ceil((1.4 * count) ** 0.5), seed % 2 == 1
    cell = max(90, int(rng.integers(500, 900)) // columns)
    size = columns * cell + 40, math.ceil(count / columns) * cell + 40
    drawn, things = Image.new("L", (size[0] * FINE, size[1] * FINE)), []
    points, length, width = _outline(kind)
    for i in range(count):
        radius, turn = cell * rng.uniform(0.28, 0.38), rng.uniform(0, np.pi)
        centre = 20 + cell * (np.array([i % columns, i // columns]) + 0.5 + rng.uniform(-0.06, 0.06, 2))
        corners = centre + radius * points @ [[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]
        ImageDraw.Draw(drawn).polygon((FINE * corners).ravel().tolist(), 255)
        if kind == "washer":
            ImageDraw.Draw(drawn).circle((FINE * centre).tolist(), FINE * radius * 0.4, 0)
        box = [round(FINE * value) for value in (*(centre - radius - 1), *(centre + radius + 1))]
        area, inside = np.count_nonzero(drawn.crop(box)) / FINE**2, centre + (0.6 * radius * (kind == "washer"), 0)
        sides = (side * radius + 1 / FINE if side else None for side in (length, width))  # Pillow draws the rim too
        things.append(Thing(tuple(inside.astype(int)), area, *sides))
    alpha = np.asarray(drawn.reduce(FINE), float)[..., None] / 255
    ground, colour = (np.array(each[rng.integers(len(each))], float) for each in (GROUNDS, COLOURS))
    if kind in ("seed", "coin"):
        grain = ndimage.gaussian_filter(rng.normal(size=alpha.shape), (1.5, 1.5, 0))
        colour = colour * (0.8 + 0.25 * ndimage.gaussian_filter(alpha, (cell / 12, cell / 12, 0)) + 0.3 * grain)
    if is_photo:
        ground = ground * (1 - 0.15 * np.roll(ndimage.gaussian_filter(alpha, (4, 4, 0)), (4, 3), (0, 1)))
    pixels = alpha * colour + (1 - alpha) * ground
    if is_photo:
        pixels = pixels * np.linspace(1, 0.85, size[0])[:, None] + rng.normal(0, 2, pixels.shape)
    picture = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    if is_photo:
        picture.filter(ImageFilter.GaussianBlur(0.7)).save(file := io.BytesIO(), "JPEG", quality=90)
        picture = Image.open(file).convert("RGB")
    return picture, things
