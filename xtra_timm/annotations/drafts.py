"""What `xtra parts` wrote: whether the user has changed it since, and which photo it was made for."""

import functools
import hashlib
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image, PngImagePlugin

from ..io.manifest import FILE, Manifest
from .coco import OUR_DESCRIPTION
from .masks import OURS
from .records import Record

KINDS = ("labels", "coco", "polygons", "labelme", "yolo")  # in a manifest
PIXEL_HASH = "pixels_sha256"  # in a label file's text chunk
SMALL_COPY = "gallery/{}.gallery.jpg"
OF_ONE_PICTURE = re.compile(r"(?P<folder>.*)/(labelme|yolo/labels)/(?P<stem>.+)\.(json|txt)", re.DOTALL)
DAMAGE = (OSError, SyntaxError, KeyError, TypeError, ValueError)


def pixel_hash(labels: Image.Image) -> str:
    """Editors keep a PNG's text, so only this shows that they have changed its pixels."""
    return hashlib.sha256(labels.tobytes()).hexdigest()


def _text_of(file: Path) -> dict[str, Any]:
    """A label file's text chunk, or nothing."""
    with suppress(*DAMAGE), PngImagePlugin.PngImageFile(file) as labels:
        return dict(json.loads(labels.info["xtra"]))
    return {}


def _has_our_mark(file: Path) -> bool:
    """For a file that no manifest lists. A tool that changes it drops the mark, or no longer fits it."""
    if file.suffix == ".json":
        with file.open("rb") as stream:
            return OUR_DESCRIPTION.encode() in stream.read(2000)
    if file.name.endswith(OURS) and (text := _text_of(file)):
        with suppress(*DAMAGE), PngImagePlugin.PngImageFile(file) as labels:
            if PIXEL_HASH in text:
                return bool(text[PIXEL_HASH] == pixel_hash(labels))
            return text.get("format", 1) > 4 or bool(labels.private_chunks)  # up to 4, editors dropped such a chunk
    return False


def with_origin(record: Record) -> Record:
    """With what a folder of results knows of the photo. That holds for a corrected file as for an untouched one."""
    file = Path(os.path.abspath(record.file))
    if file.name.endswith(OURS):
        places = [(file.parent, file.name.removesuffix(OURS))]
    elif match := OF_ONE_PICTURE.fullmatch(file.as_posix()):
        places = [(Path(match["folder"]), match["stem"])]
    elif file.name == "coco.json":
        name = record.picture_names[0]
        places = [(file.parent, name), (file.parent, os.path.splitext(name)[0])]
    else:
        return record
    for folder, stem in places:
        text = _text_of(folder / (stem + OURS)) or _text_of(folder / f"{stem}~new{OURS}")  # the second beside an edit
        if sha256 := text.get("source_sha256"):
            copy = folder / SMALL_COPY.format(stem)
            return replace(record, sha256=sha256, small_copy=copy if os.path.isfile(copy) else None)
    return record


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
