"""objects.csv: the measurements of each object and of each of its parts, and which of them to check."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import XtraError, some
from ..parts.checks import Specimen, doubts_about, reasons_for
from ..parts.legend import Legend
from ..parts.measuring import Measures, measure
from ..parts.regions import slices
from ..parts.result import Parts
from .saved import SavedParts, in_turn
from .tables import OBJECTS_CSV, as_text, digits, write_rows

COLUMNS = (
    *("picture", "object", "part", "label", "unit", "area", "length", "width", "angle", "centre_x", "centre_y"),
    *("red", "green", "blue", "pieces", "touches_frame"),
)


Distance = Sequence[str]  # the names of two landmarks


class Table(NamedTuple):
    rows: list[dict[str, Any]]
    checks: dict[str, list[str]]  # by a picture's name, why to look at it
    columns: list[str]


def distances_among(typed: Sequence[str], names: Sequence[str]) -> list[Distance]:
    """From such as "snout:tail". A name may hold a colon itself."""
    pairs = {f"{first}:{second}": [first, second] for first in names for second in names if first != second}
    if unknown := [each for each in typed if each not in pairs]:
        offer = f"This model has {some(names, 30)}" if names else "This model has none; see `xtra fit --landmarks`"
        raise XtraError(f"--distance {unknown[0]} is not two landmarks with a colon between them. {offer}.")
    return [pairs[each] for each in dict.fromkeys(typed)]


def columns_for(legend: Legend, distances: Sequence[Distance]) -> list[str]:
    return [*COLUMNS, *["kind"] * bool(legend.kinds), *(as_text(":".join(each)) for each in distances), "check"]


def _cells(shape: Measures | None, colours: np.ndarray, scale: float) -> dict[str, Any]:
    if shape is None:
        return {"area": 0, "pieces": 0}
    sizes = shape.area / scale**2, shape.length / scale, shape.width / scale
    cells = *map(digits, sizes), shape.angle, *(digits(value / scale) for value in shape.centre)
    colour = (f"{total / shape.area:.1f}" for total in colours[:, 2:].sum(axis=0))
    return dict(zip(COLUMNS[5:], (*cells, *colour, shape.pieces, int(shape.touches_frame))))


def object_rows(
    result: Parts, name: str, sums: np.ndarray, scale: float | None, distances: Sequence[Distance]
) -> Iterator[tuple[Specimen, dict[str, dict[str, Any]]]]:
    """Each object with its rows, by part: first that of the whole, which has none.

    Args:
        result: One picture's.
        name: That picture's.
        sums: Its `colour_sums`.
        scale: Its pixels in a millimetre, if known.
        distances: To measure between landmarks.
    """
    size, numbers, legend, maps = result.size, result.object_labels, result.legend, result.maps
    is_taught = not legend.kinds and legend != Legend.unnamed(len(legend.names))
    unit, scale = "mm" if scale else "px", scale or 1.0
    for found in result.objects:
        own = sums[sums[:, 0] == found.number]
        whole = measure(numbers[slices(found.box)] == found.number, found.box, size)
        parts: dict[str, Measures | None] = dict.fromkeys(legend.names[1:] if is_taught else ())
        parts |= {part.name: measure(part.mask, part.box, size, whole.angle) for part in found.parts}
        same = {"picture": as_text(name), "object": found.number, "kind": as_text(found.kind), "unit": unit}
        rows = {"": same | _cells(whole, own, scale)}
        for ends in distances:
            rows[""][as_text(":".join(ends))] = digits(math.dist(*(found.landmarks[end][:2] for end in ends)) / scale)
        for part_name, shape in parts.items():
            index = legend.names.index(part_name)
            rows[part_name] = same | {"part": as_text(legend.parts[index]), "label": legend.values[index]}
            rows[part_name] |= _cells(shape, own[own[:, 1] == index], scale)
        taught = found.parts if is_taught else []
        doubts = {part.name: doubts_about(part, whole, maps[legend.names.index(part.name)], size) for part in taught}
        doubts[""] = [f"{each} is doubtful" for each, point in found.landmarks.items() if point.is_doubtful]
        yield Specimen(name, whole, parts if is_taught else {}, doubts), rows


def measure_all(results: Sequence[SavedParts], distances: Sequence[Distance] = ()) -> Table:
    objects = [
        each
        for result in in_turn(results, OBJECTS_CSV)
        if result.has_objects
        for each in object_rows(result, result.name, result.arrays["colour_sums"], result.scale, distances)
    ]
    table = Table([], {}, columns_for(results[0].legend if results else Legend.unnamed(1), distances))
    for (specimen, rows), reasons in zip(objects, reasons_for([specimen for specimen, _ in objects])):
        for name, row in rows.items():
            table.rows.append(row | {"check": as_text(", ".join(reasons[name]))})
            if reasons[name]:
                subject = f"Object {row['object']}" + f", {name}" * bool(name)
                table.checks.setdefault(specimen.picture, []).append(f"{subject}: {', '.join(reasons[name])}")
    return table


def write_objects_csv(path: Path, table: Table) -> None:
    write_rows(path, table.columns, table.rows)
