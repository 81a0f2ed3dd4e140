"""Text files that name a mask's values."""

import re
from collections import Counter
from pathlib import Path

from ..errors import XtraError
from ..io.files import read_text

LABELME_VOID = "__ignore__"
VOID_NAMES = frozenset((LABELME_VOID, "ignore", "void", "unlabeled", "unlabelled"))
BACKGROUND_NAMES = frozenset(("background", "_background_", "__background__", "bg"))
HEADER = re.compile(r"((class|label|part|category)[ _]?)?names?|class(es)?|labels|categories|.*:", re.IGNORECASE)
COMMENT = re.compile(r"^\s*(#|//).*|\s#\s.*")
SEPARATOR = r"(?:\s*[,;:=]\s*|\s+)"
LABEL_FIRST = re.compile(rf"(?P<label>-?[0-9]{{1,9}}){SEPARATOR}(?P<name>.+)")
LABEL_LAST = re.compile(rf"(?P<name>.+?){SEPARATOR}(?P<label>-?[0-9]{{1,9}})")


def _numbered(lines: list[str], pattern: re.Pattern[str]) -> list[tuple[int, str]]:
    """Labels and names, if all lines but perhaps a header follow the pattern; otherwise nothing."""
    body = lines if pattern.fullmatch(lines[0]) else lines[1:]
    matches = [match for line in body if (match := pattern.fullmatch(line))]
    if len(matches) < len(body):
        return []
    return [(int(match["label"]), match["name"].strip("\"'")) for match in matches]


def _by_position(lines: list[str], path: Path) -> list[tuple[int, str]]:
    if HEADER.fullmatch(lines[0]):
        lines = lines[1:]
    lowered = [line.lower() for line in lines]
    if lowered[:1] == [LABELME_VOID]:
        return list(enumerate(lines, start=-1))
    if len(lines) > 1 and lowered[1] in BACKGROUND_NAMES and lowered[0] not in VOID_NAMES | BACKGROUND_NAMES:
        raise XtraError(
            f"{path} has the background second, so {lines[0]!r} may be a header or a class. "
            "Put # before a header, or a label before each name."
        )
    return list(enumerate(lines))


def distinct_names(names: dict[int, str]) -> dict[int, str]:
    """Add its label to a name that repeats, since scores are reported by name."""
    counts = Counter(names.values())
    return {label: name if counts[name] == 1 else f"{name} ({label})" for label, name in names.items()}


def read_class_list(path: Path) -> dict[int, str]:
    """Names by label, from lines of "name", "label name" or "name label". Names may repeat; see `distinct_names`.

    Comments and a header are passed over, as are negative labels, such as LabelMe's `__ignore__`.
    """
    stripped = (COMMENT.sub("", line).strip() for line in read_text(path).split("\n"))
    lines = [line for line in stripped if line]
    if not lines:
        return {}
    rows = _numbered(lines, LABEL_FIRST)
    if not rows:
        rows = _numbered(lines, LABEL_LAST)
        # "finger 1" and "finger 2" are names.
        if 0 not in dict(rows) or len({name for _, name in rows}) < len(rows):
            rows = _by_position(lines, path)
    names: dict[int, str] = {}
    for label, name in rows:
        if names.setdefault(label, name) != name:
            raise XtraError(f"{path} names label {label} twice: {names[label]!r} and {name!r}.")
    return {label: name for label, name in names.items() if label >= 0}


def read_ade20k_table(path: Path) -> dict[int, str]:
    """Names by label, from ADE20K's objectInfo150.txt."""
    rows = [line.split(maxsplit=4) for line in read_text(path).split("\n")]
    return {int(row[0]): row[-1].strip() for row in rows if row and row[0].isdecimal()}
