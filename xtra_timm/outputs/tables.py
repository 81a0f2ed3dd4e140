"""parts.csv and coco.json: every region of a folder, read back from its label files one at a time."""

import csv
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as codec

from ..annotations.coco import OUR_DESCRIPTION
from ..io.progress import progress
from ..parts.result import Legend, Region
from .label_file import Result
from .polygons import polygon_of

CSV, COCO = "parts.csv", "coco.json"
COLUMNS = ("picture", "part", "label", "area", "left", "top", "right", "bottom", "centre_x", "centre_y", "confidence")
COCO_INFO = {"description": OUR_DESCRIPTION, "format": 1}


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts as a formula does. An apostrophe makes it text."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")) else cell


def write_csv(path: Path, results: Sequence[Result]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        table = csv.writer(file)
        table.writerow(COLUMNS)
        for result in progress(results, CSV):
            for region in result.regions():
                names = as_text(result.name), as_text(region.part)
                numbers = (*(f"{value:.1f}" for value in region.centre), f"{region.confidence:.3f}")
                table.writerow((*names, region.label, region.area, *region.box, *numbers))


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
        yield {"id": number, "file_name": result.name, "width": width, "height": height, "upright": True}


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
            }


def write_coco(path: Path, results: Sequence[Result], polygons: bool = False) -> None:
    legend = results[0].details().legend if results else Legend.unnamed(1)
    categories = [{"id": value, "name": name, "supercategory": ""} for name, value in list(zip(*legend))[1:]]
    annotations = _annotations(results, polygons)
    lists = {"licenses": [], "categories": categories, "images": _images(results), "annotations": annotations}
    with path.open("w", encoding="ascii") as file:
        file.write(f'{{"info": {json.dumps(COCO_INFO)}')
        for key, records in lists.items():
            file.write(f',\n"{key}": [')
            file.writelines(("," if i else "") + "\n" + json.dumps(record) for i, record in enumerate(records))
            file.write("]")
        file.write("}\n")
