"""A region as one polygon. COCO, YOLO and LabelMe have no holes, so a cut of no width joins each to the outline."""

from typing import Literal

import numpy as np

from ..annotations.shapes import Shape, piece_of
from ..parts.regions import Region

# The outline runs a quarter of a pixel outside the outermost pixels' centres. Tools that fill the pixels whose centres
# lie inside and tools that fill all that the outline touches then agree.
LEVEL = 0.75
MIN_IOU = 0.99
MAX_TOLERANCE = 2.0  # in pixels


def _joined(rings: list[np.ndarray]) -> np.ndarray:
    """One path `[N, 2]` from closed rings, of which the first is the outline and the others are holes."""
    from scipy.spatial import KDTree

    path = rings[0][:-1]
    for hole in (ring[:-1] for ring in rings[1:]):
        distances, nearest = KDTree(hole).query(path)
        start = int(distances.argmin())
        detour = np.roll(hole, -nearest[start], axis=0)
        path = np.concatenate([path[: start + 1], detour, detour[:1], path[start:]])
    return path


def _overlap(path: np.ndarray, mask: np.ndarray, fill: Literal["outline", "polygon"]) -> float:
    piece = piece_of(Shape("", fill, [path]), (mask.shape[1], mask.shape[0]))
    shared = np.count_nonzero(piece.pixels & mask[piece.window])
    return shared / (np.count_nonzero(piece.pixels) + np.count_nonzero(mask) - shared)


def polygon_of(region: Region, fill: Literal["outline", "polygon"] = "outline") -> np.ndarray:
    """Points `[N, 2]` as x and y; as few as will give the region's pixels back, when filled as that kind of shape."""
    from skimage.measure import approximate_polygon, find_contours

    contours = find_contours(np.pad(region.mask, 1), LEVEL, fully_connected="high")
    rings = sorted((contour[:, ::-1] - 0.5 for contour in contours), key=lambda ring: ring[:, 1].min())
    likely = min(MAX_TOLERANCE, 0.05 * region.area / sum(map(len, rings)))  # the error grows with the outline's length
    for tolerance in (*(value for value in (likely, 0.7 * likely, 0.5 * likely) if value > 0.3), 0.01):
        simpler = [approximate_polygon(ring, tolerance) for ring in rings]
        path = _joined([short if len(short) > 3 else ring for short, ring in zip(simpler, rings)])
        if tolerance < 0.3 or _overlap(path, region.mask, fill) >= MIN_IOU:
            break
    return path + region.box[:2]
