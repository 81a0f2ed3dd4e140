"""YOLO's segmentation format: a text file for each picture, with a class and a polygon in fractions on each line."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import yaml

from ..errors import XtraError, first_line
from ..io.files import read_text
from .class_lists import read_class_list
from .records import Contents, Reading, Record, plain_name
from .shapes import VOID, Shape, corners

LISTS = ("data.yaml", "dataset.yaml", "classes.txt", "obj.names", "*.yaml")
ROW = re.compile(rb"^\W*\d+(\.0*)?([ \t,;]+[-+.\deE]+){4}", re.MULTILINE)
NOT_ASCII = bytes([0, *range(128, 256)])


def has_rows(path: Path) -> bool:
    """Any text file may lie in a folder, so this looks only for digits in its first bytes."""
    with path.open("rb") as file:
        return ROW.search(file.read(400).translate(None, NOT_ASCII)) is not None


def _read_names(path: Path) -> dict[int, str]:
    if path.suffix not in (".yaml", ".yml"):
        return {row.value or 0: row.name for row in read_class_list(path).numbered(0)}
    try:
        content = yaml.load(read_text(path), yaml.BaseLoader)  # all as text, so that a part may be called "on"
        names = content["names"]
        pairs = enumerate(names) if isinstance(names, list) else names.items()
        table = {int(number): name.strip() for number, name in pairs}
    except (yaml.YAMLError, KeyError, TypeError, AttributeError, ValueError) as error:
        raise XtraError(f"{path} has no `names` that list the classes: {first_line(error)}.") from None
    if "kpt_shape" in content:
        raise XtraError(f"{path} describes keypoints, and this needs outlines. Export for segmentation.")
    if content.get("nc", str(len(table))) != str(len(table)):
        raise XtraError(f"{path} has nc: {content['nc']}, but {len(table)} names.")
    return table


def _shape(line: str, names: Mapping[int, str] | None, ignored: int | None, where: str) -> Shape:
    try:
        number, *values = map(float, line.split())
    except ValueError:
        raise XtraError(f"{where}: expected numbers with spaces between; got {line.strip()[:60]!r}.") from None
    if len(values) < 4 or len(values) % 2 or not number.is_integer():
        raise XtraError(f"{where}: expected a class and then pairs of x and y; got {len(values) + 1} numbers.")
    points = np.reshape(values, (-1, 2))
    if not (np.abs(points - 0.5) < 1).all():
        raise XtraError(f"{where}: YOLO's x and y are fractions of the picture's sides, from 0 to 1.")
    if names is not None and number not in names and number != ignored:
        raise XtraError(f"{where} has class {number:.0f}, which the list of classes lacks.")
    name = VOID if number == ignored else f"{number:.0f}" if names is None else plain_name(names[int(number)])
    if len(points) == 2:  # a box's centre and size
        return Shape(name, "box", [corners(points[0] - points[1] / 2, points[0] + points[1] / 2)], (1, 1))
    return Shape(name, "outline", [points], (1, 1))


def read_yolo(files: Mapping[Path, str], lists: Mapping[Path, Sequence[Path]], reading: Reading) -> Contents:
    """`files` gives each its picture's name. The first of a folder's `lists` names its classes."""
    tables = {paths[0]: _read_names(paths[0]) for _, paths in sorted(lists.items()) if paths}
    records = []
    for file, picture_name in files.items():
        names = next((tables[path] for path in lists[file.parent]), None)
        lines = enumerate(read_text(file).split("\n"), start=1)
        rows = {f"{file}, line {number}": line for number, line in lines if line.partition("#")[0].strip()}
        shapes = [_shape(line, names, reading.ignore_label, where) for where, line in rows.items()]
        records.append(Record(file, [picture_name], upright=True, shapes=shapes))
    listed = [name for table in tables.values() for key, name in sorted(table.items()) if key != reading.ignore_label]
    used = sorted({name for record in records for name in record.names}, key=lambda name: (len(name), name))
    return Contents(records, [*map(plain_name, listed), *used], lists=list(tables))
