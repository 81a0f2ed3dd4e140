"""LabelMe's JSON, which X-AnyLabeling also writes: one file of shapes for each picture."""

import base64
import io
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from ..errors import XtraError
from ..io.masks import painted
from ..io.pictures import load_picture, open_header
from .namesakes import small_grey
from .records import Contents, Record, parse_json, plain_name, validated
from .shapes import BACKGROUND, Shape, Size, corners

POLYGONS = ("polygon", "oriented_rectangle", "rotation", "quadrilateral")
MARKS = ("point", "line", "linestrip")
KINDS = (*POLYGONS, "rectangle", "circle", "cuboid", "mask", *MARKS)


class _Shape(BaseModel, coerce_numbers_to_str=True):
    label: str = Field(pattern=r"\S")
    points: list[tuple[FiniteFloat, FiniteFloat]] = Field(min_length=1)
    shape_type: str | None = None
    mask: str | None = None
    group_id: int | str | None = None


class _File(BaseModel):
    shapes: list[_Shape]
    flags: dict[str, Any] | None = None
    imagePath: str | None = None
    imageData: str | None = None
    imageWidth: int | None = None
    imageHeight: int | None = None
    picture_sha256: str | None = None  # ours


def _bitmap(text: str) -> np.ndarray:
    return painted(open_header(io.BytesIO(base64.b64decode(text))))


def _shape(drawn: _Shape, size: Size | None, file: Path) -> Shape:
    name, kind, points = plain_name(drawn.label), drawn.shape_type or "polygon", np.array(drawn.points)
    low, high = points.min(axis=0), points.max(axis=0)
    if kind not in KINDS:
        raise XtraError(f"{file} has a shape of the unknown type {kind!r}, for {name}. Draw it as a polygon.")
    if kind in MARKS:
        return Shape(name, "mark", [points], size)
    if len(points) < (3 if kind in (*POLYGONS, "cuboid") else 2):
        raise XtraError(f"{file} has a {kind} of only {len(points)} point(s), for {name}. Finish it or delete it.")
    if kind == "circle":
        radius = math.dist(points[0], points[1])
        return Shape(name, "ellipse", [np.array([points[0] - radius, points[0] + radius])], size)
    if kind == "mask":
        try:
            height, width = _bitmap(drawn.mask or "").shape
        except (OSError, ValueError, SyntaxError):
            raise XtraError(f"{file} has a damaged mask for {name}.") from None
        span = np.trunc(low) + [(0, 0), (width, height)]
        return Shape(name, "bitmap", [span], size, partial(_bitmap, drawn.mask or ""))
    if kind == "cuboid":
        from scipy.spatial import ConvexHull

        points = points[ConvexHull(points, qhull_options="QJ").vertices]
    if kind == "rectangle":
        return Shape(name, "polygon", [corners(low, high)], size, is_rectangle=True)
    return Shape(name, "polygon", [points], size, is_rectangle=kind in ("oriented_rectangle", "rotation"))


def _record(file: Path) -> Record:
    content = validated(_File, parse_json(file), f"{file} is not as LabelMe saves it: ")
    size = (content.imageWidth, content.imageHeight) if content.imageWidth and content.imageHeight else None
    try:
        shown = load_picture(io.BytesIO(base64.b64decode(content.imageData))) if content.imageData else None
    except ValueError:
        raise XtraError(f"{file} has a damaged imageData.") from None
    return Record(
        file,
        [file.name, *filter(None, [content.imagePath])],
        size if shown is None else size or shown.size,
        upright=True,
        shapes=[_shape(shape, size, file)._replace(group=shape.group_id) for shape in content.shapes],
        complete=any(plain_name(name) == BACKGROUND and ticked for name, ticked in (content.flags or {}).items()),
        shown=None if shown is None else small_grey(shown),
        sha256=content.picture_sha256 or None,
        is_numbered=bool(content.picture_sha256) or BACKGROUND in (content.flags or {}),  # older drafts have only that
    )


def read_labelme(files: Sequence[Path]) -> Contents:
    records = [_record(file) for file in files]
    return Contents(records, sorted({name for record in records for name in record.names}))
