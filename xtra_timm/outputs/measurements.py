"""objects.csv: the measurements of each object and of each of its parts, and which of them to check."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..parts.checks import Specimen, doubts_about, reasons_for
from ..parts.legend import Legend
from ..parts.measuring import Measures, measure
from ..parts.regions import slices
from .saved import SavedParts, in_turn
from .tables import OBJECTS_CSV, as_text, digits, write_rows

COLUMNS = (
    *("picture", "object", "part", "label", "unit", "area", "length", "width", "angle", "centre_x", "centre_y"),
    *("red", "green", "blue", "pieces", "touches_frame"),
)


class Table(NamedTuple):
    rows: list[dict[str, Any]]
    checks: dict[str, list[str]]  # by a picture's name, why to look at it
    has_kinds: bool


def _cells(shape: Measures | None, colours: np.ndarray, scale: float) -> dict[str, Any]:
    if shape is None:
        return {"area": 0, "pieces": 0}
    sizes = shape.area / scale**2, shape.length / scale, shape.width / scale
    cells = *map(digits, sizes), shape.angle, *(digits(value / scale) for value in shape.centre)
    colour = (f"{total / shape.area:.1f}" for total in colours[:, 2:].sum(axis=0))
    return dict(zip(COLUMNS[5:], (*cells, *colour, shape.pieces, int(shape.touches_frame))))


def _objects(result: SavedParts) -> Iterator[tuple[Specimen, dict[str, dict[str, Any]]]]:
    """Each with its rows, by part: first that of the whole, which has none."""
    size, numbers, legend, maps = result.size, result.object_labels, result.legend, result.maps
    sums = result.arrays["colour_sums"]
    is_taught = not legend.kinds and legend != Legend.unnamed(len(legend.names))
    for found in result.objects:
        own = sums[sums[:, 0] == found.number]
        whole = measure(numbers[slices(found.box)] == found.number, found.box, size)
        parts: dict[str, Measures | None] = dict.fromkeys(legend.names[1:] if is_taught else ())
        parts |= {part.name: measure(part.mask, part.box, size, whole.angle) for part in found.parts}
        same = {"picture": as_text(result.name), "object": found.number, "kind": as_text(found.kind)}
        same["unit"], scale = "mm" if result.scale else "px", result.scale or 1.0
        rows = {"": same | _cells(whole, own, scale)}
        for name, shape in parts.items():
            index = legend.names.index(name)
            rows[name] = same | {"part": as_text(legend.parts[index]), "label": legend.values[index]}
            rows[name] |= _cells(shape, own[own[:, 1] == index], scale)
        taught = found.parts if is_taught else []
        doubts = {part.name: doubts_about(part, whole, maps[legend.names.index(part.name)], size) for part in taught}
        yield Specimen(result.name, whole, parts if is_taught else {}, doubts), rows


def measure_all(results: Sequence[SavedParts]) -> Table:
    objects = [each for result in in_turn(results, OBJECTS_CSV) if result.has_objects for each in _objects(result)]
    table = Table([], {}, bool(results and results[0].legend.kinds))
    for (specimen, rows), reasons in zip(objects, reasons_for([specimen for specimen, _ in objects])):
        for name, row in rows.items():
            table.rows.append(row | {"check": ", ".join(reasons[name])})
            if reasons[name]:
                subject = f"Object {row['object']}" + f", {name}" * bool(name)
                table.checks.setdefault(specimen.picture, []).append(f"{subject}: {', '.join(reasons[name])}")
    return table


def write_objects_csv(path: Path, table: Table) -> None:
    write_rows(path, (*COLUMNS, *["kind"] * table.has_kinds, "check"), table.rows)
