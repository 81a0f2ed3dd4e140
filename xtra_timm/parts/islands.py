"""Specimens on a plain ground, told apart by the pixels alone.

On a tray, a specimen may be smaller than a patch, and the gap between two is seldom as wide as one.
"""

import math

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.morphology import convex_hull_image

from .grids import shrunk_size
from .measuring import measure
from .regions import TOUCHING, Box, each_value
from .settings import PartSettings
from .window import Window

SIDE = 1024  # pixels, at which islands are found
OUTLINE_SIDE = 640  # the same for one island's outline, which is then enlarged smoothly
MARGIN = 0.08  # of an island's longer side
SLOPES = (2.0, 7.0)  # grey levels a pixel. What is gentler is always shading, and what is steeper an edge
GRAIN = 5  # times the lower quartile of all slopes, which the ground's grain does not reach
SHADOW_SLOPE = 0.25  # of a thing's own edge
MIN_GROUND = 0.15  # of the picture, without the things on it
RECTANGLE = 0.95  # of its length times its width
OTHER = -1  # neither the ground nor an island


def _slopes_of(pixels: np.ndarray) -> np.ndarray:
    """`[H, W]`, in the steepest channel of the bytes `[H, W, 3]`, after a blur of about one pixel."""
    sums = np.pad(np.ascontiguousarray(pixels.transpose(2, 0, 1), np.int16), ((0, 0), (2, 2), (2, 2)), "edge")
    for _ in range(3):
        sums = sums[:, 1:] + sums[:, :-1]
        sums = sums[:, :, 1:] + sums[:, :, :-1]
    falling, rising = sums[:, 1:, 1:] - sums[:, :-1, :-1], sums[:, 1:, :-1] - sums[:, :-1, 1:]
    squares = np.square(falling, dtype=np.float32) + np.square(rising, dtype=np.float32)
    return np.sqrt(squares.max(axis=0) / (2 * 64**2))


def _is_plain(pixels: np.ndarray, ground: np.ndarray, settings: PartSettings) -> bool:
    """Whether it has one colour, but for uneven light. If not, it has run over a pale object."""
    places = np.flatnonzero(ground)
    y, x = np.divmod(places[:: len(places) // 2000 + 1], ground.shape[1])
    terms = np.stack([np.ones(len(x)), x, y, x * x, x * y, y * y], axis=1)
    residuals = pixels[y, x] - terms @ np.linalg.lstsq(terms, pixels[y, x])[0]
    return bool(np.quantile(np.abs(residuals).max(axis=1), 0.9) < settings.uneven_ground)


def _ground(picture: Image.Image, settings: PartSettings) -> np.ndarray | None:
    """Of the large smooth areas, the one that reaches furthest."""
    pixels = np.asarray(picture.resize(shrunk_size(picture.size, SIDE), reducing_gap=1.0))
    slopes = _slopes_of(pixels)
    is_edge = slopes > np.clip(GRAIN * np.quantile(slopes[::4, ::4], 0.25), *SLOPES)
    is_edge = np.pad(is_edge, 1)
    is_edge = is_edge[:-2] | is_edge[1:-1] | is_edge[2:]
    smooth = ndimage.label(~(is_edge[:, :-2] | is_edge[:, 1:-1] | is_edge[:, 2:]))[0]
    if not len(large := np.flatnonzero(np.bincount(smooth[::2, ::2].ravel())[1:] >= MIN_GROUND * smooth.size / 4)):
        return None
    ground = max((smooth == 1 + i for i in large), key=lambda own: own.any(axis=0).sum() * own.any(axis=1).sum())
    if not _is_plain(pixels, ground, settings):
        return None
    # What the ground surrounds does not reach the frame.
    others = ndimage.label(np.pad(~ground, 1, constant_values=True))[0][1:-1, 1:-1]
    return ground if (others != 1).mean() >= settings.ground_share else None


def find_islands(picture: Image.Image, settings: PartSettings) -> np.ndarray | None:
    """At a small size: 0 on the ground, a number from 1 on each thing that it goes round, and elsewhere `OTHER`.

    None unless there are many such things, or little else.
    """
    if (ground := _ground(picture, settings)) is None:
        return None
    islands, count = ndimage.label(~ground, TOUCHING)
    areas = np.bincount(islands.ravel(), minlength=count + 1)[1:] / islands.size
    boxes = np.array([islands[place].size for place in ndimage.find_objects(islands)]) / islands.size
    is_cut = np.isin(np.arange(1, count + 1), np.concatenate([islands[[0, -1]].ravel(), islands[:, [0, -1]].ravel()]))
    is_thing = (areas >= settings.dust_share) & (areas >= settings.rim_fill * boxes)
    if not (sizes := np.sort(areas[is_thing & ~is_cut])).size:
        return None
    usual = sizes[np.searchsorted(np.cumsum(sizes**0.5), np.sum(sizes**0.5) / 2)]  # so that crumbs cannot outvote
    counts = is_thing & (areas >= settings.minor_island * usual) & ~(is_cut & (areas > 2 * usual))
    if (counts & ~is_cut).sum() < settings.many_islands:
        scenery = areas[is_thing & is_cut & (boxes < 1)].sum()
        counts &= ~is_cut
        if usual < settings.lone_dust_share or scenery > settings.scenery_share * areas[counts].sum():
            return None
    return np.concatenate([[0], np.where(counts, np.cumsum(counts), OTHER)])[islands]


def _box_around(island: np.ndarray, size: tuple[int, int]) -> Box:
    """Of an island's mask, with a margin, in the pixels of a picture of this size."""
    ((rows, columns),) = ndimage.find_objects(island.view(np.uint8))
    corners = np.array([[columns.start, rows.start], [columns.stop, rows.stop]])
    corners = corners + max(2, MARGIN * np.ptp(corners, axis=0).max()) * np.array([[-1], [1]])
    left, top, right, bottom = ((corners / island.shape[::-1]).clip(0, 1) * size).round().astype(int).ravel().tolist()
    return left, top, right, bottom


def _resampled(islands: np.ndarray, box: Box, size: tuple[int, int], shape: tuple[int, ...]) -> np.ndarray:
    """The islands on a grid of this shape, which spans a box of a picture of this size."""
    within = tuple((np.reshape(box, (2, 2)) * islands.shape[::-1] / size).ravel().tolist())
    rows, columns = shape
    return np.asarray(
        Image.fromarray(islands.astype(np.int32)).resize((columns, rows), Image.Resampling.NEAREST, within)
    )


def _from_ground(pixels: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """`[H, W]`: how far each colour is from that of the nearest ground."""
    weights = ndimage.uniform_filter(ground.astype(np.float32), 5)
    colours = ndimage.uniform_filter(pixels * ground[..., None], (5, 5, 1)) / weights.clip(1e-3)[..., None]
    nearest = ndimage.distance_transform_edt(~ground, return_distances=False, return_indices=True)
    return np.linalg.norm(pixels - colours[tuple(nearest)], axis=2)


def _coverage(
    pixels: np.ndarray, own: np.ndarray, ground: np.ndarray, settings: PartSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's share of the thing, from 0 to 1; and the thing's contrast there."""
    distances, slopes = _from_ground(pixels, ground), _slopes_of(pixels)
    contrast, steep = np.quantile(distances[own], 0.8), np.quantile(slopes[own], 0.98)
    is_shade = ~ndimage.maximum_filter(slopes > SHADOW_SLOPE * steep, 3) & (
        distances < settings.shadow_depth * contrast
    )
    ground = ndimage.binary_propagation(ground, mask=ground | is_shade)
    distances = _from_ground(pixels, ground) * (own & ~ground)
    blur = math.ceil(0.6 * contrast / max(steep, 1e-3))
    peaks = ndimage.maximum_filter(ndimage.median_filter(distances, 3), 2 * min(blur, 10) + 1)
    coverage = (distances / np.maximum(peaks, 2 * settings.faint_contrast)).clip(0, 1)
    holes, count = ndimage.label(ndimage.binary_fill_holes(coverage > 0.5) & (coverage <= 0.5))
    areas = np.bincount(holes.ravel(), minlength=count + 1)
    shows_ground = np.bincount(holes[distances < settings.faint_contrast], minlength=count + 1) > areas / 4
    is_ground = shows_ground & (areas > settings.hole_share * own.sum())
    coverage[(holes > 0) & ~is_ground[holes]] = 1
    return coverage, peaks


def _is_card(pixels: np.ndarray, mask: np.ndarray, settings: PartSettings) -> bool:
    shape, colours = measure(mask, (0, 0, 0, 0), (0, 0)), pixels[ndimage.binary_erosion(mask, iterations=3)]
    if shape.area < RECTANGLE * shape.length * shape.width or not len(colours):
        return False
    is_print = np.linalg.norm(colours - np.median(colours, axis=0), axis=1) > 5 * settings.faint_contrast
    return is_print.mean() > settings.printed_share


def silhouettes(picture: Image.Image, islands: np.ndarray, island: int, settings: PartSettings) -> list[Window]:
    """The things on an island, outlined where the colour is halfway between the ground's and their own.

    None if the pixels leave a doubt, or if the thing may only be a specimen's card.
    """
    box = _box_around(islands == island, picture.size)
    full = box[2] - box[0], box[3] - box[1]
    size = shrunk_size(full, OUTLINE_SIDE)
    pixels = np.asarray(picture.resize(size, Image.Resampling.BOX, box), np.float32)
    under = _resampled(islands, box, picture.size, size[::-1])
    if (under != 0).all() or (under != island).all():
        return []
    coverage, peaks = _coverage(pixels, under == island, under == 0, settings)
    pieces = ndimage.label(coverage > 0.5, TOUCHING)[0]
    areas = np.bincount(pieces.ravel())[1:]
    found = []
    for number, _, cut_down in each_value(pieces):
        if areas[number - 1] < settings.piece_share * areas.max():
            continue
        mask = pieces == number
        rim = mask & ~ndimage.binary_erosion(mask)
        is_crisp = (peaks[rim] > 2 * settings.faint_contrast).mean() >= settings.crisp_share
        if not is_crisp or _is_card(pixels, ndimage.binary_fill_holes(mask), settings):
            return []
        own = Image.fromarray((coverage * ndimage.binary_dilation(mask, TOUCHING)).astype(np.float32))
        inside = np.asarray(own.resize(full, Image.Resampling.BILINEAR)) > 0.5
        filled = ndimage.binary_fill_holes(cut_down)
        is_convex = filled.sum() > settings.convex_share * convex_hull_image(filled).sum()
        found.append(Window(box, inside, certain=True, is_single=bool(is_convex)))
    return found


def rough_window(picture: Image.Image, islands: np.ndarray, island: int) -> Window:
    """For an island that has no silhouette. The network must say where its object is."""
    box = _box_around(islands == island, picture.size)
    under = _resampled(islands, box, picture.size, (box[3] - box[1], box[2] - box[0]))
    return Window(box, under == island, certain=False, is_single=False)
