"""Telling the model's own guesses, as `xtra parts` wrote them, from what the user has drawn or corrected."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path

from ..io.manifest import FILE, Manifest
from .coco import OUR_DESCRIPTION
from .masks import OURS

KINDS = ("labels", "coco", "polygons", "labelme", "yolo")  # in a manifest


def _has_our_mark(file: Path) -> bool:
    """For a file that no manifest lists. A tool that saves it again drops the mark."""
    if not file.name.endswith((".json", OURS)):
        return False
    with file.open("rb") as stream:
        return (OUR_DESCRIPTION.encode() if file.suffix == ".json" else b"xtRa") in stream.read(2000)


def results_folder(file: Path, below: Path) -> Path | None:
    """The folder of `xtra parts` that holds a file, if that lies strictly below another."""
    folders = file.parents[: len(file.relative_to(below).parts) - 1]
    return next((folder for folder in folders if (folder / FILE).is_file()), None)


def find_drafts(files: Sequence[Path]) -> tuple[set[Path], set[Path]]:
    """The files of ours that nobody has changed; and among them, those written beside one that the user has."""

    @functools.cache
    def listed(folder: Path) -> dict[Path, tuple[Manifest, str]]:
        if os.path.isfile(folder / FILE):
            manifest = Manifest(folder)
            return {manifest.path(name): (manifest, name) for name in manifest.names(*KINDS)}
        return listed(folder.parent) if folder != folder.parent else {}

    drafts, stand_ins = set(), set()
    for file in files:
        place = Path(os.path.abspath(file))
        manifest, name = listed(place.parent).get(place, (None, ""))
        if _has_our_mark(file) if manifest is None else manifest.is_ours(name):
            drafts.add(file)
            if manifest is not None and manifest.entries[name].path != name:
                stand_ins.add(file)
    return drafts, stand_ins
