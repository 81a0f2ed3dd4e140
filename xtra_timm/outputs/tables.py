"""parts.csv and coco.json: every region in a folder, read from its results one at a time."""

import csv
import json
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as codec

from ..annotations.coco import OUR_DESCRIPTION
from ..annotations.records import PICTURE_HASH
from ..landmarks.points import Landmarks
from ..parts.legend import Legend
from ..parts.measuring import measure
from ..parts.regions import Region, each_value
from .polygons import polygon_of
from .saved import SavedParts, in_turn

CSV, OBJECTS_CSV, COCO = "parts.csv", "objects.csv", "coco.json"
COLUMNS = ("picture", "part", "label", "area", "left", "top", "right", "bottom", "centre_x", "centre_y", "confidence")
SIZES = ("length", "width", "span", "area_mm2", "length_mm", "width_mm", "span_mm")
COCO_INFO = {"description": OUR_DESCRIPTION, "format": 1}
# A spreadsheet runs a cell that starts as a formula does. Some split cells at a semicolon or a tab.
FORMULA = re.compile(r"""^(?=[\t\r])|(?:^|(?<=[;\t\r\n]))(?=[ "]*[=+@-])""")


def as_text(cell: str) -> str:
    """An apostrophe makes a formula text."""
    return FORMULA.sub("'", cell)


def digits(value: float) -> str:
    """Five significant ones, or all of a larger whole number."""
    return str(round(value)) if value >= 1e4 else f"{value:.5g}"


def write_rows(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Excel needs a byte-order mark to read more than ASCII. Without one, any program finds the first column."""
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="backslashreplace", newline="") as table:
        writer = csv.DictWriter(table, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
        table.seek(0)
        encoding = "ascii" if all(map(str.isascii, table)) else "utf-8-sig"
        table.seek(0)
        with path.open("w", encoding=encoding, newline="") as file:
            shutil.copyfileobj(table, file)


def _region_rows(result: SavedParts) -> Iterator[dict[str, Any]]:
    numbers, size = result.object_labels, result.size
    angles = {number: measure(mask, box, size).angle for number, box, mask in each_value(numbers)}
    for region in result.regions():
        names = as_text(result.name), as_text(region.part)
        cells = (*(f"{value:.1f}" for value in region.centre), f"{region.confidence:.3f}")
        row = dict(zip(COLUMNS, (*names, region.label, region.area, *region.box, *cells)))
        shape = measure(region.mask, region.box, size, angles[region.object])
        sizes = [shape.length, shape.width, shape.span]
        if result.scale is not None:
            sizes += [region.area / result.scale**2, *(value / result.scale for value in sizes)]
        row |= {"object": region.object if result.has_objects else "", "kind": as_text(region.kind)}
        yield row | dict(zip(SIZES, map(digits, sizes)))


def write_csv(path: Path, results: Sequence[SavedParts]) -> None:
    has_kinds = bool(results and results[0].legend.kinds)
    rows = (row for result in in_turn(results, CSV) for row in _region_rows(result))
    write_rows(path, (*COLUMNS, "object", *["kind"] * has_kinds, *SIZES), rows)


def _run_lengths(region: Region, width: int, height: int) -> dict[str, Any]:
    """COCO's code for a mask, which runs down the columns. It is made from the region's box alone, for speed."""
    left, top, _, _ = region.box
    x, y = np.diff(region.mask.T, axis=1, prepend=False, append=False).nonzero()
    changes = (x + left) * height + y + top
    places, repeats = np.unique(changes, return_counts=True)  # a run may go on from one column into the next
    counts = np.diff(places[repeats == 1], prepend=0, append=width * height).tolist()
    runs = {"size": [height, width], "counts": counts[:-1] if counts[-1] == 0 else counts}
    code = codec.frPyObjects(runs, height, width)
    return {"size": [height, width], "counts": code["counts"].decode()}


def _images(results: Sequence[SavedParts]) -> Iterator[dict[str, Any]]:
    for number, result in enumerate(results, start=1):
        width, height = result.size
        ours = {"upright": True} | ({PICTURE_HASH: result.sha256} if result.sha256 else {})
        yield {"id": number, "file_name": result.name, "width": width, "height": height, **ours}


def _annotations(results: Sequence[SavedParts], polygons: bool) -> Iterator[dict[str, Any]]:
    count = 0
    for number, result in enumerate(in_turn(results, COCO), start=1):
        size = result.size
        for region in result.regions():
            left, top, right, bottom = region.box
            count += 1
            yield {
                "id": count,
                "image_id": number,
                "category_id": region.label,
                "segmentation": [polygon_of(region).ravel().tolist()] if polygons else _run_lengths(region, *size),
                "area": region.area,
                "bbox": [left, top, right - left, bottom - top],
                "iscrowd": 0,
                "score": round(region.confidence, 3),
            } | ({"object": region.object} if result.has_objects else {})
        for owner, landmarks in result.landmarks.items():
            count += 1
            ours = {"id": count, "image_id": number, "category_id": _specimen_id(result.legend), "object": owner}
            yield ours | _keypoints(landmarks, int(np.count_nonzero(result.object_labels == owner)))


def _specimen_id(legend: Legend) -> int:
    return max(legend.values) + 1


def _keypoints(landmarks: Landmarks, area: int) -> dict[str, Any]:
    """A doubtful one has the flag of a hidden one."""
    points = [(round(point.x, 2), round(point.y, 2), 2 - point.is_doubtful) for point in landmarks.values()]
    corners = np.array(points)[:, :2]
    return {
        "keypoints": [value for point in points for value in point],
        "num_keypoints": len(points),
        "area": area,
        "bbox": np.round([*corners.min(axis=0), *np.ptp(corners, axis=0)], 2).tolist(),
        "iscrowd": 0,
        "score": round(float(np.mean([point.confidence for point in landmarks.values()])), 3),
    }


def write_coco(path: Path, results: Sequence[SavedParts], polygons: bool = False) -> None:
    legend = results[0].legend if results else Legend.unnamed(1)
    entries = list(enumerate(zip(legend.values, legend.parts)))[1:]
    categories: list[Any] = [
        {"id": value, "name": part, "supercategory": legend.kind(i)} for i, (value, part) in entries
    ]
    if results and (names := results[0].landmark_names):
        categories.append({"id": _specimen_id(legend), "name": "specimen", "keypoints": names, "skeleton": []})
    annotations = _annotations(results, polygons)
    lists = {"licenses": [], "categories": categories, "images": _images(results), "annotations": annotations}
    with path.open("w", encoding="ascii") as file:
        file.write(f'{{"info": {json.dumps(COCO_INFO)}')
        for key, records in lists.items():
            file.write(f',\n"{key}": [')
            file.writelines(("," if i else "") + "\n" + json.dumps(record) for i, record in enumerate(records))
            file.write("]")
        file.write("}\n")
