"""The fields of a COCO file, in the forms that tools write, brought to one form by pydantic."""

import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, FiniteFloat, NonNegativeInt, ValidationError

from ..errors import XtraError, first_line
from .coco_shapes import Record

Id = Annotated[int | str, Field(union_mode="left_to_right")]  # so 7, 7.0 and "7" are one id


def _nested(shape: Any) -> Any:
    """A list of flat polygons, also from one flat polygon or from lists of points."""
    if not isinstance(shape, list) or not shape:
        return shape or []
    is_point = [isinstance(item, list) and len(item) == 2 and not isinstance(item[0], list) for item in shape]
    polygons = [shape] if all(is_point) or not isinstance(shape[0], list) else shape
    return [_flat(polygon) for polygon in polygons]


def _flat(polygon: Any) -> Any:
    if isinstance(polygon, list) and all(isinstance(point, list) for point in polygon):
        return [value for point in polygon for value in point]
    return polygon


def _without_stubs(polygons: list[list[float]]) -> list[list[float]]:
    # pycocotools takes four numbers for a box, and PartImageNet has such stubs.
    kept = [polygon for polygon in polygons if len(polygon) >= 6]
    if any(len(polygon) % 2 for polygon in kept):
        raise ValueError("a polygon needs pairs of x and y")
    return kept


def _none_if_empty(value: Any) -> Any:
    return value or None


Polygons = Annotated[list[list[FiniteFloat]], AfterValidator(_without_stubs)]
Side = Annotated[NonNegativeInt | None, BeforeValidator(_none_if_empty)]
Box = Annotated[list[FiniteFloat], Field(min_length=4, max_length=4)]


class _Rle(BaseModel):
    size: Annotated[list[NonNegativeInt], Field(min_length=2, max_length=2)]
    counts: list[NonNegativeInt] | str


class _Image(BaseModel):
    id: Id
    file_name: str
    width: Side = None
    height: Side = None
    extra: Any = None  # Roboflow's
    upright: Any = None  # ours


class _Category(BaseModel, coerce_numbers_to_str=True):
    id: Id
    name: str


class _Annotation(BaseModel):
    image_id: Id
    category_id: Id
    segmentation: Annotated[Polygons | _Rle, BeforeValidator(_nested)] = []
    bbox: Annotated[Box | None, BeforeValidator(_none_if_empty)] = None
    iscrowd: Annotated[int, BeforeValidator(lambda value: value or 0)] = 0


KINDS: dict[str, type[BaseModel]] = {"images": _Image, "categories": _Category, "annotations": _Annotation}


def parse_json(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except OSError as error:
        raise XtraError(f"Cannot read {file}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise XtraError(f"{file} is not valid JSON: {first_line(error)}.") from error


def read_records(file: Path) -> dict[str, list[Record]]:
    """The "images", "categories" and "annotations" of a file, each record with all of the fields above."""
    content = parse_json(file)
    for key, kind in KINDS.items():
        records = content.get(key) if isinstance(content, dict) else None
        if not isinstance(records, list):
            raise XtraError(f"{file} is not COCO-style: it has no list of {key}.")
        for index, record in enumerate(records):
            try:
                records[index] = kind.model_validate(record).model_dump()  # in place, as COCO's own take gigabytes
            except ValidationError as error:
                problem = error.errors()[0]
                field = "".join(f".{name}" for name in problem["loc"][:1])
                raise XtraError(f"{file} is not COCO-style: {key}[{index}]{field}: {problem['msg']}.") from None
    return {key: content[key] for key in KINDS}
