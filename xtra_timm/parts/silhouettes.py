"""An island's exact outline: where the colour is halfway between the ground's and its own."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.morphology import convex_hull_image

from .colours import shrunk_size
from .islands import box_around, resampled, slopes_of
from .measuring import measure
from .regions import TOUCHING, each_value
from .window import Window

SIDE = 640  # pixels, at which an outline is found. It is then enlarged smoothly
FAINT = 12.0  # a distance in RGB that noise and compression stay under
SHADOW_SLOPE, SHADOW_DEPTH = 0.25, 0.5  # of the thing's own edge and contrast
CRISP = 0.9  # of the outline must stand out by twice `FAINT`
MIN_HOLE = 0.01  # of the thing's area. Smaller spots of the ground's colour are highlights or pins
MIN_PIECE = 0.2  # of the largest, for a piece that is a thing of its own
RECTANGLE = 0.95  # of its length times its width
PRINTED = 0.05  # of a rectangle. If more has another colour, it is a card, a label or a ruler
CONVEX = 0.9  # of its hull


class Silhouette(NamedTuple):
    window: Window
    is_convex: bool  # and so no two things that touch


def _from_ground(pixels: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """`[H, W]`: how far each colour is from that of the nearest ground."""
    weights = ndimage.uniform_filter(ground.astype(np.float32), 5)
    colours = ndimage.uniform_filter(pixels * ground[..., None], (5, 5, 1)) / weights.clip(1e-3)[..., None]
    nearest = ndimage.distance_transform_edt(~ground, return_distances=False, return_indices=True)
    return np.linalg.norm(pixels - colours[tuple(nearest)], axis=2)


def _coverage(pixels: np.ndarray, own: np.ndarray, ground: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's share of the thing, from 0 to 1; and the thing's contrast there."""
    distances, slopes = _from_ground(pixels, ground), slopes_of(pixels)
    contrast, steep = np.quantile(distances[own], 0.8), np.quantile(slopes[own], 0.98)
    is_shade = ~ndimage.maximum_filter(slopes > SHADOW_SLOPE * steep, 3) & (distances < SHADOW_DEPTH * contrast)
    ground = ndimage.binary_propagation(ground, mask=ground | is_shade)
    distances = _from_ground(pixels, ground) * (own & ~ground)
    blur = math.ceil(0.6 * contrast / max(steep, 1e-3))
    peaks = ndimage.maximum_filter(ndimage.median_filter(distances, 3), 2 * min(blur, 10) + 1)
    coverage = (distances / np.maximum(peaks, 2 * FAINT)).clip(0, 1)
    holes, count = ndimage.label(ndimage.binary_fill_holes(coverage > 0.5) & (coverage <= 0.5))
    areas = np.bincount(holes.ravel(), minlength=count + 1)
    is_ground = (np.bincount(holes[distances < FAINT], minlength=count + 1) > areas / 4) & (
        areas > MIN_HOLE * own.sum()
    )
    coverage[(holes > 0) & ~is_ground[holes]] = 1
    return coverage, peaks


def _is_card(pixels: np.ndarray, mask: np.ndarray) -> bool:
    shape, colours = measure(mask, (0, 0, 0, 0), (0, 0)), pixels[ndimage.binary_erosion(mask, iterations=3)]
    if shape.area < RECTANGLE * shape.length * shape.width or not len(colours):
        return False
    return (np.linalg.norm(colours - np.median(colours, axis=0), axis=1) > 5 * FAINT).mean() > PRINTED


def silhouettes(picture: Image.Image, islands: np.ndarray, island: int) -> list[Silhouette]:
    """Of the things on an island. None if the pixels leave a doubt, or if the thing may only be a specimen's card."""
    box = box_around(islands == island, picture.size)
    full = box[2] - box[0], box[3] - box[1]
    size = shrunk_size(full, SIDE)
    pixels = np.asarray(picture.resize(size, Image.Resampling.BOX, box), np.float32)
    under = resampled(islands, box, picture.size, size[::-1])
    if (under != 0).all() or (under != island).all():
        return []
    coverage, peaks = _coverage(pixels, under == island, under == 0)
    pieces = ndimage.label(coverage > 0.5, TOUCHING)[0]
    areas = np.bincount(pieces.ravel())[1:]
    found = []
    for number, _, cut_down in each_value(pieces):
        if areas[number - 1] < MIN_PIECE * areas.max():
            continue
        mask = pieces == number
        rim = mask & ~ndimage.binary_erosion(mask)
        if (peaks[rim] > 2 * FAINT).mean() < CRISP or _is_card(pixels, ndimage.binary_fill_holes(mask)):
            return []
        own = Image.fromarray((coverage * ndimage.binary_dilation(mask, TOUCHING)).astype(np.float32))
        window = Window(box, np.asarray(own.resize(full, Image.Resampling.BILINEAR)) > 0.5, True)
        filled = ndimage.binary_fill_holes(cut_down)
        found.append(Silhouette(window, filled.sum() > CONVEX * convex_hull_image(filled).sum()))
    return found
