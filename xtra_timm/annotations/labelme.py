"""LabelMe's JSON: one file of shapes for each picture."""

import base64
import io
import math
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from pydantic import BaseModel, FiniteFloat, ValidationError

from ..errors import XtraError
from ..io.files import read_text
from ..io.progress import warn
from .annotated import IGNORE, Sample, reaches_outside
from .class_lists import BACKGROUND_NAMES, LABELME_VOID
from .coco_records import parse_json
from .matching import PictureFinder
from .orientation import drawn_upright, read_headers

MIN_POINTS = {"polygon": 3, "rectangle": 2, "oriented_rectangle": 4, "circle": 2, "mask": 2}


class _Shape(BaseModel, coerce_numbers_to_str=True):
    label: str
    points: list[tuple[FiniteFloat, FiniteFloat]]
    shape_type: str | None = None
    mask: str | None = None


class _File(BaseModel):
    shapes: list[_Shape]
    imagePath: str | None = None
    imageWidth: int | None = None
    imageHeight: int | None = None


def is_labelme(path: Path) -> bool:
    return re.search(r'"shapes"\s*:\s*\[', read_text(path)) is not None


def _parse(path: Path) -> _File:
    try:
        return _File.model_validate(parse_json(path))
    except ValidationError as error:
        first = error.errors()[0]
        raise XtraError(
            f"{path} is not as LabelMe saves it: {'.'.join(map(str, first['loc']))}: {first['msg']}."
        ) from None


def _has_area(shape: _Shape) -> bool:
    return len(shape.points) >= MIN_POINTS.get(shape.shape_type or "polygon", math.inf)


def _region(shape: _Shape, size: tuple[int, int], path: Path) -> np.ndarray:
    canvas = Image.new("1", size)
    draw, points = ImageDraw.Draw(canvas), np.clip(shape.points, -1e6, 1e6)
    if shape.shape_type == "rectangle":
        draw.rectangle([*points.min(axis=0), *points.max(axis=0)], fill=1)
    elif shape.shape_type == "circle":
        draw.circle(tuple(points[0]), math.dist(points[0], points[1]), fill=1)
    elif shape.shape_type == "mask":
        try:
            piece = Image.open(io.BytesIO(base64.b64decode(shape.mask or "")), formats=["PNG"]).convert("L")
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            raise XtraError(f"{path} has a damaged mask for {shape.label!r}.") from None
        canvas.paste(Image.fromarray(np.asarray(piece) > 0), (int(points[:, 0].min()), int(points[:, 1].min())))
    else:
        draw.polygon(points.ravel().tolist(), fill=1)
    return np.asarray(canvas)


def _paint(path: Path, size: tuple[int, int], labels: dict[str, int]) -> np.ndarray:
    mask = np.zeros(size[::-1], np.int32)
    regions = [
        (_region(shape, size, path), labels[shape.label.strip()]) for shape in _parse(path).shapes if _has_area(shape)
    ]
    for region, label in sorted(regions, key=lambda pair: -int(pair[0].sum())):  # an eye lies on top of its face
        mask[region] = label
    return mask


def read_labelme(files: Sequence[Path], finder: PictureFinder) -> tuple[list[Sample], list[str]]:
    """Samples, and the parts' names in alphabetical order after the background."""
    contents = {path: content for path in files if any(map(_has_area, (content := _parse(path)).shapes))}
    if not contents:
        raise XtraError(
            f"{files[0]} has no shape with an area, such as a polygon. Points and lines cannot show a part."
        )
    shapes = [shape for content in contents.values() for shape in content.shapes]
    if thin := sum(not _has_area(shape) for shape in shapes):
        warn(f"{thin} shape(s) have no area, as points and lines do not, and are left out.")
    given = {shape.label.strip() for shape in shapes if _has_area(shape)}
    labels = {name: 0 for name in given if name.lower() in BACKGROUND_NAMES} | {LABELME_VOID: IGNORE}
    names = ["background", *sorted(given - labels.keys())]
    labels |= {name: index for index, name in enumerate(names)}

    pictures = [finder([*filter(None, [content.imagePath]), path.name], path) for path, content in contents.items()]
    headers = read_headers(pictures)
    sizes = [(c.imageWidth, c.imageHeight) if c.imageWidth and c.imageHeight else None for c in contents.values()]
    samples = []
    for (path, content), picture, header, size in zip(contents.items(), pictures, headers, sizes):
        if header is None:
            raise XtraError(f"Cannot read {picture}, which {path} labels.")
        # LabelMe shows a picture upright, so only a size that says otherwise counts.
        upright = size in (None, header.size) or drawn_upright([picture], [header], [size])[0]
        size = size or header.size
        outlines = [np.array(shape.points) for shape in content.shapes if shape.points]
        if any(reaches_outside(points, size, 0.1).all() for points in outlines):
            raise XtraError(f"{path} has a shape outside its picture, which is {size[0]} x {size[1]}. Was it resized?")
        samples.append(Sample(picture, read_mask=partial(_paint, path, size, labels), upright=upright))
    return samples, names
