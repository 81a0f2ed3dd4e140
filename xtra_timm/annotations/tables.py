"""Text tables with one row a line, and the ids that join them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import XtraError
from ..io.files import read_text


def read_rows(path: Path, *columns: Callable[[str], Any]) -> list[list[Any]]:
    """The lines of a table, each field converted by its column. The last takes the rest of the line, spaces and all."""
    rows = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            try:
                fields = line.strip().split(maxsplit=len(columns) - 1)
                rows.append([convert(text) for convert, text in zip(columns, fields, strict=True)])
            except ValueError:
                kinds = ", ".join(column.__name__ for column in columns)
                raise XtraError(f"{path}, line {number}: expected {kinds}; got {line.strip()!r}.") from None
    return rows


def identifier(text: str) -> int | str:
    """An id, in which 007 is 7."""
    return int(text) if text.isdecimal() else text


def read_keyed(path: Path, *columns: Callable[[str], Any], keys: int = 1) -> dict[Any, list[Any]]:
    """A table by its first `keys` columns. A row may repeat, but one key may not have two different rows."""
    table: dict[Any, list[Any]] = {}
    for row in read_rows(path, *columns):
        key = row[0] if keys == 1 else tuple(row[:keys])
        if table.setdefault(key, row[keys:]) != row[keys:]:
            raise XtraError(f"{path} has the id {key} twice, with different values.")
    return table
