"""Landmarks as files: our own table, TPS, and DeepLabCut's CSV."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..annotations.point_files import OUR_COLUMNS
from ..landmarks.points import Landmarks
from .saved import SavedParts, in_turn
from .tables import as_text, write_rows

CSV, TPS, DLC = "landmarks.csv", "landmarks.tps", "landmarks.dlc.csv"


def write_csv(path: Path, results: Sequence[SavedParts]) -> None:
    rows = (
        (as_text(result.name), number, as_text(name), *point.cells)
        for result in in_turn(results, CSV)
        for number, landmarks in result.landmarks.items()
        for name, point in landmarks.items()
    )
    write_rows(path, OUR_COLUMNS, (dict(zip(OUR_COLUMNS, row)) for row in rows))


def write_tps(path: Path, results: Sequence[SavedParts]) -> None:
    """TPS has no confidence, so a doubtful landmark is given as missing."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        for result in in_turn(results, TPS):
            height, name = result.size[1], " ".join(result.name.replace("=", "%3D").splitlines())
            for number, landmarks in result.landmarks.items():
                print(f"LM={len(landmarks)}", file=file)
                for point in landmarks.values():
                    print("-1 -1" if point.is_doubtful else f"{point.x:.2f} {height - point.y:.2f}", file=file)
                print(f"IMAGE={name}\nID={name}#{number}", file=file)
                if result.scale:
                    print(f"SCALE={1 / result.scale:.10f}", file=file)


def write_deeplabcut(
    path: Path, names: Sequence[str], numbers: Sequence[int], rows: Iterable[tuple[Any, Mapping[int, Landmarks]]]
) -> None:
    """Each row has a picture's path or a frame's index, and its objects. One object needs no row of individuals."""
    columns = [
        (f"object{n}", as_text(name), axis) for n in numbers for name in names for axis in ("x", "y", "likelihood")
    ]
    heads = {"scorer": ["xtra"] * len(columns)} | dict(zip(("individuals", "bodyparts", "coords"), zip(*columns)))
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerows([key, *cells] for key, cells in heads.items() if key != "individuals" or len(numbers) > 1)
        for key, objects in rows:
            cells = (objects[n][name].cells if n in objects else ("", "", "") for n in numbers for name in names)
            writer.writerow([key, *(cell for point in cells for cell in point)])


def write_dlc(path: Path, results: Sequence[SavedParts], ways: Sequence[str]) -> None:
    """`ways` lead from the file to the pictures, which is how its readers find them."""
    numbers = sorted({number for result in in_turn(results, DLC) for number in result.landmarks}) or [1]
    rows = ((as_text(way), result.landmarks) for way, result in zip(ways, in_turn(results, DLC)))
    write_deeplabcut(path, results[0].landmark_names, numbers, rows)
