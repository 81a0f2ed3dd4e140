"""Text files that name a mask's values or colours: plain lists, numbered ones, CVAT's labelmap and spreadsheets."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import XtraError
from ..io.discovery import fold
from ..io.files import read_text
from .records import plain_name
from .shapes import BACKGROUND, VOID

DELIMITERS = "\t;,|"
COMMENT = re.compile(r"^\W*sep=.*|^[\s\"]*(#(?![0-9a-f]{6}\b)|//).*|\s#\s.*", re.IGNORECASE)
HEADING = re.compile(r"((class|label|part|category)[ _]?)?names?|class(es)?|labels|parts|categories|.*:", re.IGNORECASE)
NUMBER = r"-?\d{1,9}(?:[.,]0+(?=[\s;|]|$)|\.0+)?"
GAP = r"(?:\s*[,;:=|]\s*|\s+)"
COLOUR = rf"(?P<colour>#[0-9a-fA-F]{{6}}|[(\[]?\d{{1,3}}(?:\.0+)?(?:{GAP}\d{{1,3}}(?:\.0+)?){{2}}[)\]]?)"
FIELDS = {"value": rf"(?P<value>{NUMBER})[.)]?", "name": r"(?P<name>.+?)", "colour": COLOUR}
# What a line without a header may hold, in the order in which it is tried.
ORDERS = ("value name colour", "value colour name", "name colour", "colour name", "value name", "name value")
FORMS = [re.compile(GAP.join(map(FIELDS.__getitem__, order.split())) + r"(?:::.*|:\D*:\D*)?") for order in ORDERS]
# The titles of a table's columns, the surest first.
TITLES = {
    "name": (r"(class|label|part|category)?names?", r"class(es)?|labels?|parts?|category"),
    "value": (r"(pixel|mask|gr[ae]y)?value|pixel", r"(class|label|part|category)?(id|idx|index|number)", "class|label"),
    "colour": (r"(hex|rgb)?colou?r(hex|rgb)?|hex|rgb",),
    "red": ("r|red",),
    "green": ("g|green",),
    "blue": ("b|blue",),
}
Lines = dict[int, str]  # by their numbers in the file


class Row(NamedTuple):
    name: str
    value: int | None = None
    colour: int | None = None  # 0xRRGGBB


class ClassList(NamedTuple):
    path: Path
    rows: list[Row]

    def numbered(self, first: int) -> list[Row]:
        """Its rows with their values. Where it states none, they count from `first`."""
        if all(row.value is not None for row in self.rows):
            return self.rows
        return [row._replace(value=value) for value, row in enumerate(self.rows, start=first)]

    def table(self, rows: Sequence[tuple[int, str]], shown: str) -> dict[int, str]:
        """Names by value or colour. A name that repeats gets that added, since scores are reported by name."""
        names: dict[int, str] = {}
        for key, name in rows:
            if names.setdefault(key, plain_name(name)) != plain_name(name):
                raise XtraError(f"{self.path} names {shown.format(key)} twice: {names[key]!r} and {name!r}.")
        counts = Counter(fold(name) for name in names.values() if name not in (BACKGROUND, VOID))
        return {key: f"{name} ({shown.format(key)})" if counts[fold(name)] > 1 else name for key, name in names.items()}


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _row(name: str, value: str | None = None, colour: str | None = None) -> Row:
    """Raises ValueError unless each is what it should be."""
    if not name or (value is not None and not re.fullmatch(NUMBER, value)):
        raise ValueError(name)
    number = None if value is None else int(re.split("[.,]", value)[0])
    if colour is None:
        return Row(name, number)
    if re.fullmatch("#?[0-9a-fA-F]{6}", colour):
        return Row(name, number, int(colour[-6:], 16))
    red, green, blue = map(int, re.findall(r"(\d+)(?:\.0+)?", colour))
    return Row(name, number, int.from_bytes(bytes((red, green, blue))))


def _columns(header: list[str], first_row: list[str], path: Path) -> dict[str, int]:
    """Where each field is. "class" and "label" may stand over names or over numbers."""
    titles = [re.sub(r"[\W_]", "", title.lower()) for title in header]
    numeric = {place for place, cell in enumerate(first_row) if re.fullmatch(NUMBER, cell)}
    columns: dict[str, int] = {}
    for field, patterns in TITLES.items():
        for rank, pattern in enumerate(patterns):
            places = [i for i, title in enumerate(titles) if re.fullmatch(pattern, title) and i not in columns.values()]
            places = [i for i in places if field != "name" or not rank or i not in numeric]
            if len(places) > 1 and field not in columns:
                raise XtraError(f"{path} has two columns that could give the {field}. Keep one.")
            if places:
                columns.setdefault(field, places[0])
    return columns


def _read_table(lines: Lines, path: Path) -> list[Row] | None:
    """By the titles of its columns, if it has any that we know. What stands above them is passed over."""
    numbers = list(lines)
    for place, delimiter in ((place, d) for place in range(min(10, len(lines) - 1)) for d in DELIMITERS):
        header = _cells(lines[numbers[place]], delimiter)
        if len(header) < 2 or any(re.fullmatch(NUMBER, title) for title in header):
            continue
        columns = _columns(header, _cells(lines[numbers[place + 1]], delimiter), path)
        if "name" in columns and len(columns) > 1:
            break
    else:
        return None
    rows = []
    for number in numbers[place + 1 :]:
        if (cells := _cells(lines[number], delimiter)) == header:
            continue
        try:
            fields = {field: cells[column] for field, column in columns.items()}
            channels = [fields.pop(channel) for channel in ("red", "green", "blue") if channel in fields]
            rows.append(_row(**fields | ({"colour": " ".join(c.split(",")[0] for c in channels)} if channels else {})))
        except (ValueError, IndexError):
            raise XtraError(f"{path}, line {number} does not fit the columns {header}: {lines[number]!r}.") from None
    return rows


def _read_forms(lines: Lines, path: Path) -> list[Row] | None:
    """Lines that each state a value or a colour, all in one form. Titles may stand above them."""
    bare = {number: line.replace('"', "").strip(DELIMITERS + " ") for number, line in lines.items()}
    matches = [{number: match for number, line in bare.items() if (match := form.fullmatch(line))} for form in FORMS]
    fitting = max(matches, key=len)
    if not fitting:
        return None
    titles = [line for number, line in bare.items() if number < min(fitting)]
    misfits = [number for number in bare if number > min(fitting) and number not in fitting]
    names = [match["name"].strip("'") for match in fitting.values()]
    if fitting is matches[-1] and not any(re.search(r"[\t,;:=|]", match[0]) for match in fitting.values()):
        values = {match["value"] for match in fitting.values()}
        if len(set(names)) < len(names) or misfits or (titles and "0" not in values):
            return None  # "finger 1" and "finger 2" are names
    if any(plain_name(title) == BACKGROUND for title in titles):
        return None  # and so is "2 euros"
    rows = []
    for (number, match), name in zip(fitting.items(), names):
        try:
            rows.append(_row(**match.groupdict() | {"name": name}))
        except ValueError:
            misfits.append(number)
    if misfits:
        raise XtraError(f"{path}, line {min(misfits)} is not like the other lines: {lines[min(misfits)]!r}.")
    return rows


def _read_names(lines: Lines) -> list[Row]:
    names = [line.strip(DELIMITERS + " ").strip("\"'") for line in lines.values()]
    in_one_line = [name.strip(" \"'") for name in re.split(f"[{DELIMITERS}]", names[0])]
    if len(names) == 1 and plain_name(in_one_line[0]) == BACKGROUND:
        names = in_one_line
    start = next((i for i, name in enumerate(names) if plain_name(name) in (BACKGROUND, VOID)), 1)
    has_heading = start > 0 and HEADING.fullmatch(names[start - 1])
    names = names[start:] if has_heading else names[1:] if HEADING.fullmatch(names[0]) else names
    return [Row(name) for name in names if name != VOID]  # LabelMe's line for the value -1


def read_class_list(path: Path) -> ClassList:
    stripped = (COMMENT.sub("", line).strip(" \xa0\ufeff\x1a") for line in read_text(path).split("\n"))
    lines = {number: line for number, line in enumerate(stripped, start=1) if line.strip(DELIMITERS + ' "')}
    if rows := _read_table(lines, path):
        return ClassList(path, rows)
    rows = _read_forms(lines, path) or (_read_names(lines) if lines else [])
    if not rows:
        raise XtraError(f"{path} names no classes.")
    if any(all(delimiter in row.name for row in rows) for delimiter in DELIMITERS):
        raise XtraError(f"{path} has columns that are not clear. Give them titles: name, and value or r, g and b.")
    return ClassList(path, rows)
