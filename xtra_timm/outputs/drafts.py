"""Results as LabelMe and YOLO keep their labels: one file for each picture."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from ..annotations.records import PICTURE_HASH
from ..parts.legend import Legend
from ..parts.result import Parts
from .polygons import polygon_of
from .saved import SavedParts

LABELME, YOLO = "labelme/{}.json", "yolo/labels/{}.txt"
YOLO_NAMES, YOLO_OBJECTS = "yolo/data.yaml", "yolo/objects/{}.csv"
LABELME_VERSION = "5.4.1"  # whose fields these are


def labelme_shape(label: str, points: Any, kind: str = "polygon", group: int | None = None) -> dict[str, Any]:
    plain: dict[str, Any] = {"description": "", "shape_type": kind, "flags": {}, "mask": None}
    return {"label": label, "points": points, "group_id": group, **plain}


def labelme_file(shapes: list[dict[str, Any]], picture: str, size: tuple[int, int]) -> dict[str, Any]:
    """`picture` is the way from the file to its photo. Ticking the flag says that the photo shows no part."""
    content: dict[str, Any] = {"version": LABELME_VERSION, "flags": {"background": False}, "shapes": shapes}
    return content | {"imagePath": picture, "imageData": None, "imageHeight": size[1], "imageWidth": size[0]}


def write_labelme(path: Path, result: SavedParts, picture: str) -> None:
    shapes = [
        labelme_shape(
            each.name, polygon_of(each, "polygon").tolist(), group=each.object if result.has_objects else None
        )
        for each in sorted(result.regions(), key=lambda region: -region.area)  # LabelMe paints them in this order
    ]
    content = labelme_file(shapes, picture, result.size) | {PICTURE_HASH: result.sha256}
    path.write_text(json.dumps(content), encoding="ascii")


def write_yolo(path: Path, result: Parts) -> None:
    parts, size = result.legend.names[1:], result.size
    with path.open("w", encoding="ascii", newline="\n") as file:
        for region in result.regions():
            fractions = (polygon_of(region) / size).ravel()
            print(parts.index(region.name), *(f"{value:.6f}" for value in fractions), file=file)


def write_yolo_objects(path: Path, result: Parts) -> None:
    """YOLO's lines have no room for it, so each line here is the object of the same line there."""
    path.write_text("".join(f"{region.object}\n" for region in result.regions()), encoding="ascii", newline="\n")


def classes_of(names: Sequence[str], meaning: str) -> dict[str, Any]:
    """What YOLO's class numbers stand for. A name says it, but "factor 3" is another part in each model."""
    is_unnamed = tuple(names) == Legend.unnamed(len(names)).names
    return {"names": list(names), "meaning": meaning if is_unnamed else None}


def write_yolo_names(path: Path, legend: Legend) -> None:
    content = {
        "train": "images",
        "val": "images",
        "nc": len(legend.names) - 1,
        "names": dict(enumerate(legend.names[1:])),
    }
    note = "# To train on these labels, copy the photos to images/, beside this file. A linked folder will not do.\n"
    path.write_text(note + yaml.safe_dump(content, sort_keys=False), encoding="ascii")
