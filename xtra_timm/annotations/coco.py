"""COCO's JSON: polygons, run lengths and boxes, in the forms that tools write."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat, NonNegativeInt

from ..errors import XtraError
from ..io.progress import warn
from . import run_lengths
from .records import Contents, LabelOptions, Record, parse_json, plain_name, validated
from .shapes import VOID, Shape, Size, corners

OUR_DESCRIPTION = "Parts found by xtra-timm"
FIRST_CROWD_ID = 9 * 10**11  # in the COCO data set
Id = Annotated[int | str, Field(union_mode="left_to_right")]  # so 7, 7.0 and "7" are one id
OrNone = BeforeValidator(lambda value: value or None)


def _flat_polygons(shape: Any) -> Any:
    """A list of flat polygons, also from one flat polygon or from lists of points."""
    if not isinstance(shape, list) or not shape:
        return shape or []
    is_point = [isinstance(item, list) and len(item) == 2 and not isinstance(item[0], list) for item in shape]
    polygons = [shape] if all(is_point) or not isinstance(shape[0], list) else shape
    nested = [isinstance(polygon, list) and all(isinstance(item, list) for item in polygon) for polygon in polygons]
    return [sum(polygon, []) if is_nested else polygon for polygon, is_nested in zip(polygons, nested)]


class _Runs(BaseModel):
    size: tuple[NonNegativeInt, NonNegativeInt]
    counts: list[NonNegativeInt] | str


class _Image(BaseModel):
    id: Id
    file_name: str
    width: Annotated[NonNegativeInt | None, OrNone] = None
    height: Annotated[NonNegativeInt | None, OrNone] = None
    extra: Any = None  # Roboflow keeps the picture's first name here
    upright: Any = None  # ours
    picture_sha256: str | None = None  # ours


class _Category(BaseModel, coerce_numbers_to_str=True):
    id: Id
    name: str
    keypoints: Any = None


class _Annotation(BaseModel):
    image_id: Id
    category_id: Id
    segmentation: Annotated[list[list[FiniteFloat]] | _Runs, BeforeValidator(_flat_polygons)] = []
    bbox: Annotated[tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | None, OrNone] = None
    iscrowd: Annotated[int | None, OrNone] = None
    keypoints: Any = None
    object: Any = None  # ours
    attributes: Any = None  # CVAT keeps a box's rotation here


def _field(fields: Any, name: str, kind: Any) -> Any:
    value = fields.get(name) if isinstance(fields, dict) else None
    return value if isinstance(value, kind) else None


def _from_runs(name: str, runs: _Runs, where: str) -> Shape | None:
    height, width = runs.size
    counts = runs.counts if isinstance(runs.counts, list) else run_lengths.unpack(runs.counts.encode(errors="replace"))
    if sum(counts) != width * height or min(counts, default=0) < 0:
        raise XtraError(f"{where} has an RLE whose counts do not add up to its size.")
    if not any(counts[1::2]):
        return None
    columns = run_lengths.used_columns(counts, height)
    span = np.array([(columns.start, 0), (columns.stop, height)])
    return Shape(name, "bitmap", [span], (width, height), partial(run_lengths.pixels_of, counts, height))


def _shape(note: _Annotation, name: str, size: Size | None, where: str) -> Shape | None:
    """None if it has no area."""
    if isinstance(note.segmentation, _Runs):
        shape = _from_runs(name, note.segmentation, where)
        if size not in (None, drawn := note.segmentation.size[::-1]):
            raise XtraError(f"{where} has an RLE of {drawn[0]} x {drawn[1]}, which is not its picture's size.")
        return shape
    polygons = [polygon for polygon in note.segmentation if len(polygon) >= 6]  # PartImageNet has shorter stubs
    if any(len(polygon) % 2 for polygon in polygons):
        raise XtraError(f"{where} has a polygon with an odd count of numbers. It needs pairs of x and y.")
    if polygons and max(map(max, polygons)) <= 1.01 and note.bbox != (0, 0, 1, 1):
        raise XtraError(f"{where} has a polygon that lies between 0 and 1. COCO's are in pixels, and not fractions.")
    if polygons:
        return Shape(name, "outline", [np.reshape(polygon, (-1, 2)) for polygon in polygons], size)
    if note.bbox is None or (note.keypoints and note.object):  # our landmarks lie beside their object's parts
        return None
    x, y, width, height = note.bbox
    angle = np.radians(_field(note.attributes, "rotation", int | float) or 0)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    path = corners((-width / 2, -height / 2), (width / 2, height / 2)) @ turn + (x + width / 2, y + height / 2)
    return Shape(VOID if note.keypoints else name, "box", [path], size)  # keypoints' box is no one's outline


def _by_id(content: Any, key: str, kind: Any, field: str, file: Path) -> dict[int | str, Any]:
    table: dict[int | str, Any] = {}
    for index, row in enumerate(content[key]):
        record = validated(kind, row, f"{file} is not COCO-style: {key}[{index}].")
        first, second = getattr(table.setdefault(record.id, record), field), getattr(record, field)
        if first != second:
            raise XtraError(f"{file} gives the id {record.id} to both {first} and {second}.")
    return table


def _size(image: _Image) -> Size | None:
    return (image.width, image.height) if image.width and image.height else None


def _flags_every_mask(content: Any) -> bool:
    """Whether `iscrowd` on run lengths says only that they are run lengths, as CVAT and supervision use it.

    It means a crowd in a file that also has run lengths without it, and in the COCO data set.
    """
    if re.search(r"cocodataset\.org|mscoco\.org", _field(content.get("info"), "url", str) or ""):
        return False
    masks = (row for row in content["annotations"] if _field(row, "segmentation", dict))
    return all(row.get("iscrowd") and (_field(row, "id", int) or 0) < FIRST_CROWD_ID for row in masks)


def _content_of(file: Path) -> Any:
    content = parse_json(file)
    for key in ("images", "categories", "annotations"):
        if _field(content, key, list) is None:
            raise XtraError(f"{file} is not COCO-style: it has no list of {key}.")
    return content


def _read_file(file: Path, ignored: int | None) -> tuple[list[Record], dict[int | str, str]]:
    content = _content_of(file)
    images = _by_id(content, "images", _Image, "file_name", file)
    names = {key: plain_name(row.name) for key, row in _by_id(content, "categories", _Category, "name", file).items()}
    # Label Studio shows a photo upright. It scales polygons by the stored size, and boxes by the upright one.
    from_studio = _field(content.get("info"), "contributor", str) == "Label Studio"
    masks_are_objects = _flags_every_mask(content)
    shapes, strays = defaultdict(list), []
    for index, row in enumerate(content["annotations"]):
        content["annotations"][index] = None  # COCO's own take gigabytes
        note = validated(_Annotation, row, f"{file} is not COCO-style: annotations[{index}].")
        if note.category_id not in names:
            raise XtraError(f"{file} uses category {note.category_id}, which it does not list.")
        if (image := images.get(note.image_id)) is None:
            strays.append(note.image_id)
            continue
        name = VOID if note.category_id == ignored else names[note.category_id]
        if shape := _shape(note, name, _size(image), f"{file}: an annotation of {image.file_name}"):
            box = None if note.bbox is None else np.reshape(note.bbox, (2, 2)).cumsum(axis=0)
            canvas = None if from_studio and shape.form == "box" else shape.canvas
            group = note.object if isinstance(note.object, int) else None
            crowd = bool(note.iscrowd) and not (masks_are_objects and shape.form == "bitmap")
            shapes[image.id].append(shape._replace(canvas=canvas, box=box, crowd=crowd, group=group))
    if strays:
        warn(f"{len(strays)} annotation(s) of {file} are left out: it lists no image id such as {strays[0]!r}.")
    records = []
    for image in images.values():
        picture_names = [image.file_name, *filter(None, [_field(image.extra, "name", str)])]
        size = _size(image) or next((shape.canvas for shape in shapes[image.id] if shape.canvas), None)
        upright = from_studio or image.upright is True or None
        record = Record(file, picture_names, size, upright, shapes[image.id], either_size=from_studio)
        records.append(replace(record, sha256=image.picture_sha256 or None, is_numbered=True))
    return records, names


def read_coco(files: Sequence[Path], reading: LabelOptions) -> Contents:
    """Categories are matched between files by name, since their ids may differ."""
    records, names, ignored = [], [], set[str]()
    for file in files:
        some_records, categories = _read_file(file, reading.ignore_label)
        records += some_records
        names += [name for key, name in categories.items() if key != reading.ignore_label]
        ignored |= {name for key, name in categories.items() if key == reading.ignore_label}
    if len(ignored) > 1:
        both = " and ".join(sorted(ignored))
        raise XtraError(f"--ignore-label {reading.ignore_label} is ambiguous: that id is {both}.")
    return Contents(records, names)


class _Keypoints(BaseModel):
    image_id: Id
    category_id: Id
    keypoints: list[FiniteFloat]


def read_keypoints(files: Sequence[Path]) -> Contents:
    """Only the points that are flagged as seen; or all labelled ones, in a file that flags none so."""
    records, names = [], list[str]()
    for file in files:
        content = _content_of(file)
        categories = _by_id(content, "categories", _Category, "name", file)
        rows = (row for row in content["annotations"] if _field(row, "keypoints", list))
        notes = [validated(_Keypoints, row, f"{file} is not COCO-style: an annotation's ") for row in rows]
        seen, shapes = 2 if any(2 in note.keypoints[2::3] for note in notes) else 1, defaultdict[Any, list[Shape]](list)
        for group, note in enumerate(notes):
            listed = getattr(categories.get(note.category_id), "keypoints", None)
            own = [str(name) for name in listed or range(1, len(note.keypoints) // 3 + 1)]
            if len(note.keypoints) != 3 * len(own):
                raise XtraError(f"{file} has {len(note.keypoints)} numbers for {len(own)} keypoints. Each takes three.")
            if (names := names or own) != own:
                raise XtraError(f"{file} has categories with different keypoints. Teach one at a time.")
            for name, (x, y, flag) in zip(own, np.reshape(note.keypoints, (-1, 3))):
                shapes[note.image_id] += [Shape(name, "mark", [np.array([[x, y]])], group=group)] * bool(flag >= seen)
        for image in _by_id(content, "images", _Image, "file_name", file).values():
            size, upright = _size(image), image.upright is True or None
            points = [shape._replace(canvas=size) for shape in shapes[image.id]]
            records.append(Record(file, [image.file_name], size, upright, points, sha256=image.picture_sha256 or None))
    return Contents(records, names)
