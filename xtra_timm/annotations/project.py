"""The list of parts in a project of `xtra label`. A part keeps its value in the labels, and with that its colour."""

import itertools
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, PositiveInt

from ..errors import XtraError
from ..io.discovery import fold
from .records import Contents, parse_json, validated
from .shapes import BACKGROUND, VOID

FORMAT_VERSION = 2
SETTINGS, LABELS = "project.json", "labels"


class PartList(BaseModel):
    """What `SETTINGS` holds."""

    format: int
    parts: list[str]  # in the page's order
    values: dict[str, PositiveInt] = {}  # format 1 had none
    landmarks: bool = False  # the parts are points


def read_part_list(folder: Path) -> PartList:
    stored = parse_json(path := folder / SETTINGS)
    if isinstance(stored, dict) and isinstance(stored.get("format"), int) and stored["format"] > FORMAT_VERSION:
        raise XtraError(f"{folder} was written by a newer xtra-timm. Upgrade, or choose another folder.")
    return validated(PartList, stored, f"{path} is not a project of `xtra label`: ")


def part_list_text(values: Mapping[str, int], landmarks: bool = False) -> str:
    return PartList(
        format=FORMAT_VERSION, parts=list(values), values=dict(values), landmarks=landmarks
    ).model_dump_json()


def with_parts(values: Mapping[str, int], names: Iterable[str]) -> dict[str, int]:
    """The parts' values, where each name that is new has the lowest free one."""
    values = dict(values)
    known = {BACKGROUND, VOID, *map(fold, values)}
    for name in names:
        if fold(name) not in known:
            known.add(fold(name))
            values[name] = next(value for value in itertools.count(1) if value not in values.values())
    return values


def with_projects_values(contents: Contents, folder: Path) -> Contents:
    """If `folder` is a project or its folder of marks, the parts get the project's values, and that order."""
    folder = folder.absolute()
    with suppress(XtraError):  # other tools have files of that name
        if stored := read_part_list(folder.parent if folder.name == LABELS else folder).values:
            by_spelling = {fold(name): value for name, value in with_parts(stored, contents.names).items()}
            values = {name: by_spelling.get(fold(name), 0) for name in contents.names}
            return replace(contents, names=sorted(values, key=values.__getitem__), values=values)
    return contents
