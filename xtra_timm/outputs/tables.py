"""parts.csv, objects.csv and coco.json: all of a folder, read back from its label files one at a time."""

import csv
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as codec

from ..annotations.coco import OUR_DESCRIPTION
from ..annotations.records import PICTURE_HASH
from ..io.progress import progress
from ..parts.legend import Legend
from ..parts.measuring import measure
from ..parts.regions import Region, find_objects, slices
from .label_file import Result
from .polygons import polygon_of

CSV, OBJECTS_CSV, COCO = "parts.csv", "objects.csv", "coco.json"
COLUMNS = ("picture", "part", "label", "area", "left", "top", "right", "bottom", "centre_x", "centre_y", "confidence")
OBJECT_COLUMNS = (
    *("picture", "object", "part", "label", "unit", "area", "length", "width", "angle", "centre_x", "centre_y"),
    *("red", "green", "blue", "pieces", "touches_frame"),
)
COCO_INFO = {"description": OUR_DESCRIPTION, "format": 1}


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts as a formula does. An apostrophe makes it text."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")) else cell


def _write_rows(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]], results: Sequence[Result]) -> None:
    """The last cell of each row is a kind, which is written only for results with names."""
    columns = [*columns, "kind"] if results and results[0].details().legend.kinds else columns
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows(itertools.chain([columns], (row[: len(columns)] for row in rows)))


def _region_rows(result: Result) -> Iterator[Sequence[Any]]:
    for region in result.regions():
        names = as_text(result.name), as_text(region.part)
        numbers = (*(f"{value:.1f}" for value in region.centre), f"{region.confidence:.3f}")
        number = region.object if result.objects else ""
        yield *names, region.label, region.area, *region.box, *numbers, number, as_text(region.kind)


def write_csv(path: Path, results: Sequence[Result]) -> None:
    rows = (row for result in progress(results, CSV) for row in _region_rows(result))
    _write_rows(path, (*COLUMNS, "object"), rows, results)


def _digits(value: float) -> str:
    """Five significant ones, or all of a larger whole number."""
    return str(round(value)) if value >= 1e4 else f"{value:.5g}"


def _object_rows(result: Result) -> Iterator[Sequence[Any]]:
    """For each object a row of the whole, which has no part, and then one for each part."""
    (indices, details), size, numbers = result.read(), result.size(), result.object_numbers()
    sums, values = details.arrays["colour_sums"], np.array(details.legend.values)
    unit, scale = ("px", 1.0) if result.scale is None else ("mm", result.scale)
    for found in find_objects(indices, numbers, details.maps, details.legend, details.object_kinds):
        own = sums[sums[:, 0] == found.number]
        things: list[Any] = [("", "", found.box, numbers[slices(found.box)] == found.number, own)]
        things += [(as_text(p.part), p.label, p.box, p.mask, own[values[own[:, 1]] == p.label]) for p in found.parts]
        for part, label, box, mask, colours in things:
            shape = measure(mask, box, size)
            lengths = (_digits(value) for value in (shape.area / scale**2, shape.length / scale, shape.width / scale))
            centre = (_digits(value / scale) for value in shape.centre)
            colour = (f"{total / shape.area:.1f}" for total in colours[:, 2:].sum(axis=0))
            facts = shape.pieces, int(shape.touches_frame), as_text(found.kind)
            yield as_text(result.name), found.number, part, label, unit, *lengths, shape.angle, *centre, *colour, *facts


def write_objects_csv(path: Path, results: Sequence[Result]) -> None:
    measurable = (result for result in progress(results, OBJECTS_CSV) if result.objects)
    _write_rows(path, OBJECT_COLUMNS, (row for result in measurable for row in _object_rows(result)), results)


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


def _images(results: Sequence[Result]) -> Iterator[dict[str, Any]]:
    for number, result in enumerate(results, start=1):
        width, height = result.size()
        ours = {"upright": True} | ({PICTURE_HASH: result.sha256} if result.sha256 else {})
        yield {"id": number, "file_name": result.name, "width": width, "height": height, **ours}


def _annotations(results: Sequence[Result], polygons: bool) -> Iterator[dict[str, Any]]:
    count = 0
    for number, result in enumerate(progress(results, COCO), start=1):
        size = result.size()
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
            } | ({"object": region.object} if result.objects else {})


def write_coco(path: Path, results: Sequence[Result], polygons: bool = False) -> None:
    legend = results[0].details().legend if results else Legend.unnamed(1)
    entries = list(enumerate(zip(legend.values, legend.parts)))[1:]
    categories = [{"id": value, "name": part, "supercategory": legend.kind(i)} for i, (value, part) in entries]
    annotations = _annotations(results, polygons)
    lists = {"licenses": [], "categories": categories, "images": _images(results), "annotations": annotations}
    with path.open("w", encoding="ascii") as file:
        file.write(f'{{"info": {json.dumps(COCO_INFO)}')
        for key, records in lists.items():
            file.write(f',\n"{key}": [')
            file.writelines(("," if i else "") + "\n" + json.dumps(record) for i, record in enumerate(records))
            file.write("]")
        file.write("}\n")
