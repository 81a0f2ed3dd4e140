"""One COCO annotation's shape: checking it against its picture, and drawing it."""

import math
from typing import Any

import numpy as np

from ..errors import XtraError, first_line, require
from .annotated import reaches_outside
from .orientation import Size

Record = dict[str, Any]
# pycocotools walks every pixel of an outline, so one that is far too large would exhaust the memory.
MAX_REACH = 10.0
MARGIN = 0.05


def polygons_of(annotation: Record) -> list[list[float]]:
    shape = annotation["segmentation"]
    return shape if isinstance(shape, list) else []


def in_fractions(annotation: Record) -> bool:
    """Whether its polygons seem to be given in fractions of the picture's sides."""
    polygons = polygons_of(annotation)
    return bool(polygons) and all(max(polygon) <= 1.01 for polygon in polygons)


def scale_to_pixels(annotation: Record, size: Size) -> None:
    def scaled(values: list[float]) -> list[float]:
        return (np.reshape(values, (-1, 2)) * size).ravel().tolist()

    if polygons_of(annotation):
        annotation["segmentation"] = [scaled(polygon) for polygon in polygons_of(annotation)]
    if annotation["bbox"] and max(annotation["bbox"]) <= 1.01:
        annotation["bbox"] = scaled(annotation["bbox"])


def fits(annotation: Record, size: Size, where: str) -> bool:
    """Whether its polygons stay near the picture. A shape that cannot be drawn on the picture is refused."""
    shape = annotation["segmentation"]
    if isinstance(shape, dict):
        height, width = shape["size"]
        if (width, height) != size:
            raise XtraError(f"{where} has an RLE of {width} x {height}, but the picture is {size[0]} x {size[1]}.")
        if isinstance(shape["counts"], list) and sum(shape["counts"]) != width * height:
            raise XtraError(f"{where} has an RLE whose counts do not add up to its size.")
    if not polygons_of(annotation):
        return True
    points = np.concatenate(shape).reshape(-1, 2)
    if not reaches_outside(points, size, MARGIN).any():
        return True
    if reaches_outside(points, size, MAX_REACH).any():
        raise XtraError(f"{where} has a polygon far outside the picture, which is {size[0]} x {size[1]}.")
    return False


def decode_mask(annotation: Record, image: Record) -> np.ndarray:
    """One annotation's pixels `[H, W]`, as 0 and 1. One without a segmentation gives its box."""
    codec = require("pycocotools.mask", "eval")
    height, width = image["height"], image["width"]
    shape = annotation["segmentation"]
    if not shape:
        mask = np.zeros((height, width), np.uint8)
        x, y, box_width, box_height = annotation["bbox"] or (0, 0, 0, 0)
        left, top, right, bottom = (max(0, math.floor(v + 0.5)) for v in (x, y, x + box_width, y + box_height))
        mask[top:bottom, left:right] = 1
        return mask
    if isinstance(shape, list):
        shape = codec.merge(codec.frPyObjects(shape, height, width))
    elif isinstance(shape["counts"], list):
        shape = codec.frPyObjects(shape, height, width)
    try:
        return np.ascontiguousarray(codec.decode(shape))
    except ValueError as error:
        raise XtraError(f"An annotation of {image['file_name']} has a damaged RLE: {first_line(error)}") from error
