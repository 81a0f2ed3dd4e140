"""A project's files of marks on the disk: reading them, and changing many at once."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ..annotations.labelme import read_labelme
from ..annotations.project import LABELS, SETTINGS
from ..annotations.records import Record, parse_json
from ..errors import XtraError
from ..io.files import sync, write_text
from ..io.manifest import signature
from .marks import Content

ASIDE = ".aside"  # among the marks, for those whose picture's name another picture has taken. `xtra fit` skips it
STAGE = ".xtra-stage"


class MarksFile(NamedTuple):
    signature: str
    content: Content  # empty if it is damaged
    record: Record | None  # as `xtra fit --labels` reads it. None if nothing is marked
    damage: str = ""

    @classmethod
    def read(cls, path: Path) -> "MarksFile":
        seen = signature(path)
        try:
            content, (record,) = parse_json(path), read_labelme([path]).records
        except XtraError as error:
            return cls(seen, {}, None, str(error))
        return cls(seen, content, None if record.is_blank else record)


def read_marks(folder: Path, known: Mapping[Path, MarksFile]) -> dict[Path, MarksFile]:
    """All of a project's files of marks. Those that are known and have not changed are not read again."""
    paths = [
        Path(parent, name)
        for parent, _, names in os.walk(folder / LABELS, followlinks=True)
        for name in names
        if name.endswith(".json") and not name.startswith(".")
    ]
    return {
        path: known[path] if path in known and known[path].signature == signature(path) else MarksFile.read(path)
        for path in sorted(paths)
    }


def _copy(source: str, target: str) -> None:
    shutil.copyfile(source, target)
    sync(Path(target))
    shutil.copystat(source, target)


def _labels_and_stage(folder: Path) -> tuple[Path, Path]:
    labels = Path(os.path.realpath(folder / LABELS))
    return labels, labels.with_name(STAGE)


def change_together(folder: Path, changes: Mapping[Path, Content | None], settings: str) -> None:
    """Write or remove some files of marks, and write the list of parts: all of it or none, even under a kill.

    The changes are made to a copy of the marks' folder, which then takes its place.
    """
    settle(folder)
    labels, stage = _labels_and_stage(folder)
    try:
        labels.mkdir(exist_ok=True)
        shutil.copytree(labels, stage / "new", copy_function=_copy)
        copies = {stage / "new" / path.relative_to(folder / LABELS): content for path, content in changes.items()}
        for path in copies:
            path.unlink(missing_ok=True)
        for path, content in copies.items():
            if content is not None:
                write_text(path, json.dumps(content))
        write_text(stage / SETTINGS, settings)
        labels.rename(stage / "old")  # from here on the change is finished, and before it is dropped
    finally:
        settle(folder)


def settle(folder: Path) -> None:
    """Finish or drop what `change_together` has begun."""
    labels, stage = _labels_and_stage(folder)
    if (stage / "old").exists():
        if (stage / "new").exists():
            (stage / "new").rename(labels)
        if (stage / SETTINGS).exists():
            shutil.move(stage / SETTINGS, folder / SETTINGS)
    if stage.exists():
        shutil.rmtree(stage)
