"""Results as LabelMe and YOLO keep their labels: one file for each picture."""

import json
from pathlib import Path
from typing import Any

import yaml

from ..parts.legend import Legend
from .label_file import Result
from .polygons import polygon_of

LABELME, YOLO = "labelme/{}.json", "yolo/labels/{}.txt"
YOLO_NAMES, YOLO_OBJECTS = "yolo/data.yaml", "yolo/objects/{}.csv"
LABELME_VERSION = "5.4.1"  # whose fields these are


def write_labelme(path: Path, result: Result, picture: str) -> None:
    """`picture` is the way from the file to its photo. Ticking the flag says that the photo shows no part."""
    plain: dict[str, Any] = {"description": "", "shape_type": "polygon", "flags": {}, "mask": None}
    regions = sorted(result.regions(), key=lambda region: -region.area)  # LabelMe paints them in this order
    shapes = []
    for region in regions:
        points, group = polygon_of(region, "polygon").tolist(), region.object if result.objects else None
        shapes.append({"label": region.part, "points": points, "group_id": group, **plain})
    width, height = result.size()
    content: dict[str, Any] = {"version": LABELME_VERSION, "flags": {"background": False}, "shapes": shapes}
    content |= {"imagePath": picture, "imageData": None, "imageHeight": height, "imageWidth": width}
    path.write_text(json.dumps(content), encoding="ascii")


def write_yolo(path: Path, result: Result) -> None:
    parts, size = result.details().legend.names[1:], result.size()
    with path.open("w", encoding="ascii", newline="\n") as file:
        for region in result.regions():
            fractions = (polygon_of(region) / size).ravel()
            print(parts.index(region.part), *(f"{value:.6f}" for value in fractions), file=file)


def write_yolo_objects(path: Path, result: Result) -> None:
    """YOLO's lines have no room for it, so each line here is the object of the same line there."""
    path.write_text("".join(f"{region.object}\n" for region in result.regions()), encoding="ascii", newline="\n")


def write_yolo_names(path: Path, legend: Legend) -> None:
    content = {
        "train": "images",
        "val": "images",
        "nc": len(legend.names) - 1,
        "names": dict(enumerate(legend.names[1:])),
    }
    note = "# To train on these labels, copy or link the photos' folder to images/, beside this file.\n"
    path.write_text(note + yaml.safe_dump(content, sort_keys=False), encoding="ascii")
