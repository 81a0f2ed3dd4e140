"""Text files of landmarks: DeepLabCut's CSV, TPS, CUB's layout, a plain table, and our own landmarks.csv.

Each gives a picture's specimens. A specimen is a dictionary from a landmark's name to its x and y, NaN if unseen.
"""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..errors import XtraError
from ..io.files import read_text
from ..layers.landmarks import DOUBTFUL
from .tables import identifier, read_keyed

Points = dict[str, tuple[float, float]]
Specimens = list[tuple[str, Points]]  # each with the name of its picture
UNSEEN = ("", "na", "nan", "n/a", "null")
NAMES_PICTURES = re.compile(r"^(file|image|img|picture|photo|path)[\W_]*(name|path|file)?$", re.IGNORECASE)
OUR_COLUMNS = ("picture", "object", "landmark", "x", "y", "confidence")


def _number(text: str, where: str) -> float:
    if text.strip().lower() in UNSEEN:
        return math.nan
    try:
        if math.isfinite(value := float(text.replace(",", "."))):
            return value
    except ValueError:
        pass
    raise XtraError(f"{where}: expected a coordinate, and found {text!r}.")


def _as_typed(cell: str) -> str:
    """Without the apostrophe by which our tables keep a name from being a formula."""
    return re.sub(r"""^'(?=[ "]*[=+@-])""", "", cell.strip())


def read_cells(file: Path) -> list[list[str]]:
    """The rows that are not empty, all of one length. Commas, semicolons or tabs divide the first."""
    text = read_text(file)
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    try:
        rows = [row for row in csv.reader(io.StringIO(text), delimiter=delimiter) if "".join(row).strip()]
    except csv.Error as error:
        raise XtraError(f"{file} is not a table: {error}.") from error
    if not rows:
        raise XtraError(f"{file} is empty.")
    if longer := next((row for row in rows if "".join(row[len(rows[0]) :]).strip()), None):
        raise XtraError(f"{file} has more cells than headings in the row of {longer[0]}.")
    return [[_as_typed(cell) for cell in (row + [""] * len(rows[0]))[: len(rows[0])]] for row in rows]


def read_deeplabcut(rows: Sequence[Sequence[str]], file: Path) -> Specimens:
    """The landmarks of the individual "single" are of the arena, and are left out."""
    heads = {row[0].lower(): row for row in rows[:4] if row[0].lower() in ("individuals", "bodyparts", "coords")}
    if not {"bodyparts", "coords"} <= heads.keys() or "x" not in heads["coords"]:
        raise XtraError(f"{file} starts as DeepLabCut's files do, but lacks the rows 'bodyparts' and 'coords'.")
    owners = heads.get("individuals", [""] * len(rows[0]))
    columns = {key: i for i, key in enumerate(zip(owners, heads["bodyparts"], heads["coords"]))}
    first, specimens = heads["coords"].index("x"), []
    for row in rows[len(heads) + 1 :]:
        picture, animals = "/".join(filter(None, row[:first])), defaultdict[str, Points](dict)
        for owner, name, axis in columns:
            if axis == "x" and (owner != "single" or set(owners[first:]) == {"single"}):
                cells = (row[columns[key]] if (key := (owner, name, each)) in columns else "" for each in ("x", "y"))
                x, y = (_number(cell, f"{file}, the row of {picture}") for cell in cells)
                likelihood = row[columns[key]] if (key := (owner, name, "likelihood")) in columns else ""
                animals[owner][name] = (math.nan, math.nan) if _number(likelihood, str(file)) < DOUBTFUL else (x, y)
        specimens += [(picture, points) for points in animals.values()]
    return specimens


def read_our_table(rows: Sequence[Sequence[str]], file: Path) -> Specimens:
    specimens = defaultdict[tuple[str, str], Points](dict)
    for row in rows[1:]:
        x, y, confidence = (_number(cell, f"{file}, a row of {row[0]}") for cell in (*row[3:6], "")[:3])
        specimens[row[0], row[1]][row[2]] = (math.nan, math.nan) if confidence < DOUBTFUL else (x, y)
    return [(picture, points) for (picture, _), points in specimens.items()]


def _landmark_columns(headings: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """Each name with the columns of its x and y, from headings such as X1, x_snout or snout.x."""
    lowered = [heading.lower() for heading in headings]
    for column, heading in enumerate(lowered):
        for name, partner in ((headings[column][1:], "y" + heading[1:]), (headings[column][:-1], heading[:-1] + "y")):
            if partner in lowered and partner != heading and partner.replace("y", "x") == heading.replace("y", "x"):
                yield name.strip(" _.-"), column, lowered.index(partner)
                break


def read_plain_table(rows: Sequence[Sequence[str]], file: Path) -> Specimens:
    """The pictures are named in a column such as "file", or else in the first that has no coordinates."""
    if not (columns := list(_landmark_columns(rows[0]))):
        raise XtraError(
            f"{file} has no columns of landmarks. Expected the picture's name, and then pairs with headings such as "
            "X1, Y1 or snout_x, snout_y."
        )
    others = [i for i in range(len(rows[0])) if all(i not in pair[1:] for pair in columns)]
    if not others:
        raise XtraError(f"{file} has no column with the pictures' names.")
    named, specimens = min(others, key=lambda i: not NAMES_PICTURES.search(rows[0][i])), []
    for row in rows[1:]:
        where = f"{file}, the row of {row[named]}"
        points = {name: (_number(row[x], where), _number(row[y], where)) for name, x, y in columns}
        specimens.append((row[named], points))
    return specimens


def read_tps(file: Path) -> Specimens:
    """Curves are passed over, and so is SCALE, since the coordinates are in pixels."""
    before, *records = re.split(r"(?im)^\s*LM\s*=", read_text(file))
    if not records:
        raise XtraError(
            f"{file} has no line LM=." + " Its landmarks have three dimensions." * ("LM3" in before.upper())
        )
    specimens = []
    for number, record in enumerate(records, start=1):
        count, *lines = (line.strip() for line in (record.strip() or "0").splitlines() if line.strip())
        fields = {key.strip().upper(): value.strip() for key, _, value in (line.partition("=") for line in lines)}
        pairs = [line.split() for line in lines[: next((i for i, line in enumerate(lines) if "=" in line), None)]]
        where = f"{file}, specimen {number}"
        if not count.isdecimal() or int(count) != len(pairs) or any(len(pair) != 2 for pair in pairs):
            raise XtraError(f"{where}: LM={count} must be followed by so many lines of x and y.")
        if not (picture := fields.get("IMAGE") or fields.get("ID")):
            raise XtraError(f"{where} has no IMAGE= line to name its picture.")
        points = {str(i): (_number(x, where), _number(y, where)) for i, (x, y) in enumerate(pairs, start=1)}
        specimens.append((picture, points))
    if len(counts := {len(points) for _, points in specimens} - {0}) > 1:
        raise XtraError(
            f"{file} has specimens of {min(counts)} and of {max(counts)} landmarks. Give a missing one as -1 -1."
        )
    return specimens


def read_cub_points(root: Path) -> Specimens:
    pictures = read_keyed(root / "images.txt", identifier, str)
    names = read_keyed(path, int, str) if (path := root / "parts" / "parts.txt").is_file() else {}
    places = read_keyed(root / "parts" / "part_locs.txt", identifier, int, float, float, float, keys=2)
    specimens = defaultdict[int | str, Points](dict)
    for (picture, part), (x, y, is_seen) in places.items():
        specimens[picture][names.get(part, [str(part)])[0]] = (x, y) if is_seen else (math.nan, math.nan)
    return [(pictures[picture][0], points) for picture, points in specimens.items() if picture in pictures]
