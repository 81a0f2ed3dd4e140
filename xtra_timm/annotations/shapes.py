"""The shapes that labelling tools draw, and painting them into one mask."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as codec

from . import run_lengths

Size = tuple[int, int]  # width, height
IGNORE = -1
BACKGROUND, VOID = "background", "__ignore__"
MARK_RADIUS = 0.005  # of the picture's short side
MARK_REACH = 0.1  # of its long side: so far around a part's mark, what has no outline may still be that part


class Piece(NamedTuple):
    """A shape's pixels, in a window of the picture."""

    left: int
    top: int
    pixels: np.ndarray

    @property
    def window(self) -> tuple[slice, slice]:
        height, width = self.pixels.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)


class Shape(NamedTuple):
    """Its `form` says how to fill it.

    An "outline" holds the pixels whose centres it encloses, as in COCO, and so does a "box", which stands in for a
    missing outline. A "polygon" also holds the pixels that its edge runs through, as in LabelMe. An "ellipse" and a
    "bitmap" are given by two corners. A "mark" is a point or a line.
    """

    name: str
    form: Literal["outline", "box", "polygon", "ellipse", "bitmap", "mark"]
    paths: Sequence[np.ndarray]  # each [N, 2], as x and y
    canvas: Size | None = None  # the size that the points refer to, if not the picture's
    bitmap: Callable[[], np.ndarray] | None = None
    box: np.ndarray | None = None  # [2, 2], if the file states one
    crowd: bool = False
    is_rectangle: bool = False  # a "polygon" that was drawn as one
    group: int | str | None = None  # shapes that share one are of one object

    def scale(self, size: Size) -> np.ndarray:
        return np.divide(size, self.canvas or size)

    def lies_outside(self, size: Size) -> bool:
        """Whether most of it is beyond the picture, as when the picture has been made smaller since."""
        points = np.concatenate(self.paths) * self.scale(size)
        low, high = points.min(axis=0), points.max(axis=0)
        slack = 1 + 0.05 * np.array(size)
        inside = np.minimum(high, size + slack) - np.maximum(low, -slack)
        return bool((inside < (high - low) / (4 if self.form == "ellipse" else 2)).any())


def corners(first: Sequence[float] | np.ndarray, second: Sequence[float] | np.ndarray) -> np.ndarray:
    """All four `[4, 2]` of a rectangle, from two opposite ones."""
    return np.array([first, (second[0], first[1]), second, (first[0], second[1])], float)


def _draw(shape: Shape, path: np.ndarray, size: Size, radius: int) -> np.ndarray:
    canvas, points = Image.new("1", size), path.ravel().tolist()
    draw = ImageDraw.Draw(canvas)
    if shape.bitmap is not None:
        left, top, right, bottom = map(round, points)
        stretched = (max(1, right - left), max(1, bottom - top))
        canvas.paste(Image.fromarray(shape.bitmap()).resize(stretched, Image.Resampling.NEAREST), (left, top))
    elif shape.form == "polygon":
        draw.polygon(points, fill=1)
    elif shape.form == "ellipse":
        draw.ellipse(points, fill=1)
    else:
        draw.line(points, fill=1, width=2 * radius + 1)
        for point in path:
            draw.circle(tuple(point), radius, fill=1)
    return np.asarray(canvas) > 0


def piece_of(shape: Shape, size: Size, reach: float = 0) -> Piece:
    """A shape's pixels in a picture of this size. A mark takes in all that is within `reach` of it."""
    paths = [path * shape.scale(size) for path in shape.paths]
    if shape.form in ("outline", "box"):
        runs = codec.merge(codec.frPyObjects([path.ravel().tolist() for path in paths], size[1], size[0]))
        counts = run_lengths.unpack(runs["counts"])
        return Piece(run_lengths.used_columns(counts, size[1]).start, 0, run_lengths.pixels_of(counts, size[1]))
    (path,) = paths
    radius = max(1, round(reach or MARK_RADIUS * min(size))) if shape.form == "mark" else 0
    start = np.floor(path.min(axis=0) - radius).clip(0, np.subtract(size, 1)).astype(int)
    stop = np.ceil(path.max(axis=0) + radius + 1).clip(start + 1, size).astype(int)
    (left, top), (width, height) = start.tolist(), (stop - start).tolist()
    return Piece(left, top, _draw(shape, path - start, (width, height), radius))


def paint(shapes: Sequence[Shape], labels: Mapping[str, int], rest: int, size: Size) -> np.ndarray:
    """Labels `[H, W]`. A smaller shape lies on top of a larger one, as an eye does on its face, and a mark on both.

    Args:
        shapes: Only one is held in pixels at a time.
        labels: By name.
        rest: The label of what no shape covers.
        size: The picture's.
    """
    mask = np.full(size[::-1], rest, np.int32)
    for shape in shapes:
        if shape.form == "mark" and labels[shape.name] > 0:
            around = piece_of(shape, size, MARK_REACH * max(size))
            mask[around.window][around.pixels] = IGNORE
    top_area = np.full(size[::-1], np.iinfo(np.int32).max, np.int32)
    for shape in shapes:
        piece = piece_of(shape, size)
        area = 0 if shape.form == "mark" else np.count_nonzero(piece.pixels)
        on_top = piece.pixels & (area <= top_area[piece.window])
        mask[piece.window][on_top] = labels[shape.name]
        top_area[piece.window][on_top] = area
    return mask
