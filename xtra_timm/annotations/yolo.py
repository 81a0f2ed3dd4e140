"""YOLO's text files, one for each picture. A line has a class, and a box or a polygon in fractions of the picture.

Ultralytics' predictions may go on with keypoints, a score and a tracker's id.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from ..errors import XtraError, first_line
from ..io.files import read_text
from .class_lists import read_class_list
from .records import Contents, LabelOptions, Record, plain_name
from .shapes import VOID, Shape, corners

LISTS = ("data.yaml", "dataset.yaml", "classes.txt", "obj.names", "*.yaml")
ROW = re.compile(rb"^\W*\d+(\.0*)?([ \t,;]+[-+.\deE]+){4}", re.MULTILINE)
NOT_ASCII = bytes([0, *range(128, 256)])
MAX_POSE_VALUES = 512


def has_rows(path: Path) -> bool:
    """Any text file may lie in a folder, so this looks only for digits in its first bytes."""
    with path.open("rb") as file:
        return ROW.search(file.read(400).translate(None, NOT_ASCII)) is not None


def may_list_classes(path: Path) -> bool:
    """Any YAML file may lie near the labels, such as the args.yaml of Ultralytics' runs."""
    return path.suffix != ".yaml" or path.name in LISTS or b"names" in path.read_bytes()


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


class _Row(NamedTuple):
    where: str  # the file and the line
    class_number: int
    values: np.ndarray  # all that follow it
    ends_in_digits: bool  # its last value has no decimal point, as an id never has


def _rows(file: Path) -> list[_Row]:
    rows = []
    for place, line in enumerate(read_text(file).split("\n"), start=1):
        if not line.partition("#")[0].strip():
            continue
        where, words = f"{file}, line {place}", line.split()
        try:
            number, *values = map(float, words)
        except ValueError:
            raise XtraError(f"{where}: expected numbers with spaces between; got {line.strip()[:60]!r}.") from None
        if len(values) < 4 or not number.is_integer():
            raise XtraError(f"{where}: expected a class and then pairs of x and y; got {len(words)} numbers.")
        rows.append(_Row(where, int(number), np.array(values), words[-1].isdigit()))
    return rows


def _starts_with_box(values: np.ndarray) -> bool:
    """Whether the first four could be the centre and size of a box within the picture."""
    centre, size = values[:2], values[2:4]
    return bool((size > 0).all() and (np.abs(centre - 0.5) + size / 2 < 0.501).all())


def _count_extras(row: _Row) -> int | None:
    """How many values follow the shape: a score, a tracker's id, or both.

    None if the row ends in a 1 that may as well be an id as the y of a corner on the bottom edge.
    """
    values = row.values
    if len(values) % 2:
        return 1
    if len(values) == 4 or not row.ends_in_digits or values[-1] == 0 or not 0 < values[-2] <= 1:
        return 0
    if values[-1] > 1:
        return 2
    if len(values) == 6:
        return None if _starts_with_box(values) else 0
    runs_along_bottom = values[1] == 1 or values[-3] == 1
    return 0 if runs_along_bottom else None


def _extras_in_doubt(rows: Sequence[_Row], counts: Sequence[int | None]) -> int:
    """What the rows that end in a doubtful 1 have after their shapes. One program wrote all the rows."""
    if known := set(counts) - {None}:
        return 2 if 2 in known or 0 not in known else 0
    if len(rows) == 1 and len(rows[0].values) > 6:
        raise XtraError(
            f"{rows[0].where} ends in 1, which may be a tracker's id or the last corner's y. "
            "Delete the id, or write the corner's y as 1.0."
        )
    return 2


def _is_tangled(points: np.ndarray) -> bool:
    """Whether a closed path `[N, 2]` crosses itself as no outline does, but a path through keypoints would."""
    steps = np.roll(points, -1, axis=0) - points
    offsets = points - points[:, None]  # [edge, corner, 2]
    sides = steps[:, None, 0] * offsets[..., 1] - steps[:, None, 1] * offsets[..., 0]
    straddles = sides * np.roll(sides, -1, axis=1) < -1e-12
    crossings = np.count_nonzero(straddles & straddles.T) // 2
    return bool(crossings >= max(2, len(points) / 4))


def _are_poses(rows: Sequence[_Row]) -> bool:
    """Whether a file's rows are boxes followed by keypoints, of which each has as many."""
    lengths = {len(row.values) for row in rows}
    if len(lengths) != 1 or not 10 <= (length := min(lengths)) <= MAX_POSE_VALUES:
        return False
    return all(_starts_with_box(row.values) for row in rows) and any(
        _is_tangled(row.values[: length // 2 * 2].reshape(-1, 2)) for row in rows
    )


def _shape(row: _Row, extras: int, names: Mapping[int, str] | None, ignored: int | None) -> Shape:
    points, number = row.values[: len(row.values) - extras].reshape(-1, 2), row.class_number
    if not (np.abs(points - 0.5) < 1).all():
        raise XtraError(f"{row.where}: YOLO's x and y are fractions of the picture's sides, from 0 to 1.")
    if names is not None and number not in names and number != ignored:
        raise XtraError(f"{row.where} has class {number}, which the list of classes lacks.")
    name = VOID if number == ignored else str(number) if names is None else plain_name(names[number])
    if len(points) == 2:  # a box's centre and size
        return Shape(name, "box", [corners(points[0] - points[1] / 2, points[0] + points[1] / 2)], (1, 1))
    return Shape(name, "outline", [points], (1, 1))


def _extras_of(files: Mapping[Path, Sequence[_Row]]) -> dict[Path, list[int]]:
    """For each row, how many of its last values are no part of its shape."""
    counts: dict[Path, list[int | None]] = {}
    for file, rows in files.items():
        are_poses = _are_poses(rows)
        counts[file] = [len(row.values) - 4 if are_poses else _count_extras(row) for row in rows]
        odd = [row for row, count in zip(rows, counts[file]) if count == 1 and len(row.values) > 5]
        if odd and any(count == 0 and len(row.values) > 4 for row, count in zip(rows, counts[file])):
            raise XtraError(f"{odd[0].where}: expected a class and pairs of x and y, as other lines have no score.")
    all_counts = [count for own in counts.values() for count in own]
    all_rows = [row for rows in files.values() for row in rows]
    doubtful = _extras_in_doubt(all_rows, all_counts) if None in all_counts else 0
    return {file: [doubtful if count is None else count for count in own] for file, own in counts.items()}


def read_yolo(files: Mapping[Path, str], lists: Mapping[Path, Sequence[Path]], reading: LabelOptions) -> Contents:
    """`files` gives each its picture's name. The first of a folder's `lists` names its classes."""
    tables = {paths[0]: _read_names(paths[0]) for _, paths in sorted(lists.items()) if paths}
    rows = {file: _rows(file) for file in files}
    records = []
    for file, extras in _extras_of(rows).items():
        names = next((tables[path] for path in lists[file.parent]), None)
        shapes = [_shape(row, count, names, reading.ignore_label) for row, count in zip(rows[file], extras)]
        records.append(Record(file, [files[file]], upright=True, shapes=shapes))
    listed = [name for table in tables.values() for key, name in sorted(table.items()) if key != reading.ignore_label]
    used = sorted({name for record in records for name in record.names}, key=lambda name: (len(name), name))
    return Contents(records, [*map(plain_name, listed), *used], lists=list(tables))


def with_objects(record: Record) -> Record:
    """With each line's object, if objects/a.csv gives them for labels/a.txt, as it does for our drafts."""
    file = Path(os.path.abspath(record.file))
    labels = (folder for folder in file.parents if folder.name == "labels")
    tables = (folder.with_name("objects") / file.relative_to(folder).with_suffix(".csv") for folder in labels)
    if not record.shapes or (table := next(filter(os.path.isfile, tables), None)) is None:
        return record
    numbers = read_text(table).split()
    if len(numbers) != len(record.shapes) or not all(number.isdecimal() for number in numbers):
        raise XtraError(
            f"{table} does not give one object's number for each of the {len(record.shapes)} lines of {record.file}. "
            "Make the same change in both, or delete the first to make each line an object."
        )
    shapes = [shape._replace(group=int(number)) for shape, number in zip(record.shapes, numbers)]
    return replace(record, shapes=shapes, is_numbered=True)
