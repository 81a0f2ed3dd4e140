"""Folders of the first two releases, which had no manifest. They are given one as release 9482157 wrote it.

A file is adopted only on evidence that it is as the release left it. Any other counts as the user's.
"""

import csv
import io
import json
import os
import re
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from PIL import Image

from ...io.files import relative_path
from ...io.manifest import Manifest, file_hash, signature
from ...io.pictures import load_picture
from ...parts.colours import MAX_OVERLAY_SIDE
from ...parts.grids import shrunk_size
from .. import tables
from ..catalogue import ARRAYS, LABELS, OVERLAY
from ..saved import DAMAGE, SavedParts, open_png
from .labels import as_result, chunk_of, text_of

LEDGER = ".xtra-ledger"
PAGES = {"index.html": "gallery", "search.html": "search", "explain.html": "explanation"}
PAGE_MARK = b'<meta name="generator" content="xtra-timm">'  # later pages have the version too
CSV_COLUMNS = 11  # that parts.csv had
EDITED = "edited"  # in place of a hash, which no file then has


class _Ledger:
    """What release a399a7e noted of its last run."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.signatures, self.pictures = folder, dict[str, list[str]](), dict[str, str]()
        with suppress(OSError, ValueError, KeyError, TypeError, StopIteration):
            ledger = json.loads((folder / LEDGER).read_bytes())
            working = ledger["request"]["from"][0]

            def inside(path: str) -> str:
                start = os.path.join(working, ledger["request"]["to"])
                return Path(os.path.relpath(os.path.join(working, path), start)).as_posix()

            for files in (ledger["shared"], *ledger["results"].values()):
                self.signatures |= {inside(path): known.split() for path, known in files.items() if known}
            self.pictures = {inside(stem): inside(next(iter(files))) for stem, files in ledger["results"].items()}

    def has_same_size(self, name: str) -> bool:
        return signature(self.folder / name).split()[:1] == self.signatures.get(name, ["none"])[:1]

    def has_same_time(self, name: str) -> bool:
        """And size. A copy of the folder seldom keeps it."""
        return signature(self.folder / name).split()[:2] == self.signatures.get(name, ["none"])[:2]

    def allows(self, name: str) -> bool:
        return name not in self.signatures or self.has_same_size(name)


def _starts_with(path: Path, mark: bytes) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return mark in file.read(1000)
    return False


def _drew_overlay(labels: Path, overlay: Path, picture: Path) -> bool:
    """The first release kept no checksum, but its labels are untouched if they give its overlay again."""
    with suppress(*DAMAGE), Image.open(overlay) as stored, Image.open(labels) as palette:
        photo, encoded = load_picture(picture), io.BytesIO()
        size = shrunk_size(photo.size, MAX_OVERLAY_SIDE)
        tint = palette.resize(size, Image.Resampling.NEAREST).convert("RGB")
        Image.blend(photo.resize(size, Image.Resampling.BICUBIC), tint, 0.5).save(encoded, "JPEG", quality=90)
        return Image.open(encoded).tobytes() == stored.tobytes()
    return False


def _has_our_arrays(path: Path) -> bool:
    with suppress(*DAMAGE), zipfile.ZipFile(path) as archive:
        return sorted(archive.namelist()) == ["factors.npy", "format.npy", "maps.npy"]
    return False


def _untouched(stem: str, facts: dict[str, Any], picture: Path, ledger: _Ledger) -> dict[str, bool]:
    """For each role of the result's files."""
    labels, overlay, arrays = (ledger.folder / (stem + ending) for ending in (LABELS, OVERLAY, ARRAYS))
    if facts:  # an editor drops them with the private chunk
        verdicts = {"labels": ledger.allows(stem + LABELS)}
        for role, path in (("overlay", overlay), ("arrays", arrays)):
            verdicts[role] = path.is_file() and zlib.crc32(path.read_bytes()) == facts["checksums"].get(role)
        return verdicts
    if _drew_overlay(labels, overlay, picture):
        return {"labels": True, "overlay": True, "arrays": _has_our_arrays(arrays)}
    has_arrays = ledger.has_same_size(stem + ARRAYS) and _has_our_arrays(arrays)
    return {"labels": False, "overlay": ledger.has_same_size(stem + OVERLAY), "arrays": has_arrays}


def _adopt_result(manifest: Manifest, stem: str, ledger: _Ledger) -> str | None:
    """Returns the picture's name, if the label file is from one of those releases."""
    folder, text, facts = manifest.folder, dict[str, Any](), dict[str, Any]()
    labels = folder / (stem + LABELS)
    with suppress(*DAMAGE):
        text = text_of(labels)
        facts = chunk_of(labels)[0]
    if text.get("format", 1) != 1 or ("source" not in text and stem not in ledger.pictures):
        return None
    pointer = labels.parent / text["source"] if "source" in text else folder / ledger.pictures[stem]
    picture = Path(os.path.realpath(pointer))
    relative = Path(stem).with_name(picture.name)
    if picture.parts[-len(relative.parts) :] != relative.parts:  # it was reached through a link
        relative = Path(picture.name)
    root, name = picture.parents[len(relative.parts) - 1], facts.get("name", relative.as_posix())
    sha256 = text.get("source_sha256") or file_hash(picture) or ""
    note = [relative_path(root, folder), relative.as_posix(), None, 0, sha256, "", name, None]
    made_from = {"picture": sha256} | {
        key: facts[key] for key in ("weights", "size", "factors", "fast") if key in facts
    }
    if facts and (precision := re.search(r"(\w+) factors=", text["settings"])):
        made_from["precision"] = precision[1]
    verdicts = _untouched(stem, facts, picture, ledger)
    for (role, is_ours), ending in zip(verdicts.items(), (LABELS, OVERLAY, ARRAYS)):
        if is_ours or role == "labels":
            manifest.adopt(role, {stem + ending: None if is_ours else EDITED}, made_from, note)
    if facts and (not manifest.facts or stem in ledger.pictures):
        manifest.facts = {"model": facts["model"], **made_from}
    return name


def _write_first_csv(path: Path, results: list[SavedParts]) -> None:
    tables.write_csv(path, results)
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = [row[:CSV_COLUMNS] for row in csv.reader(file)]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def _adopt_tables(manifest: Manifest, names: dict[str, str], ledger: _Ledger) -> None:
    """A table is untouched if it still has its time, or if the label files give it again. `names` go by stem."""
    folder = manifest.folder
    for role, name, mark, write in (
        ("csv", tables.CSV, b"centre_x", _write_first_csv),
        ("coco", tables.COCO, b"Parts found by xtra-timm", tables.write_coco),
    ):
        if ledger.has_same_time(name):
            manifest.adopt(role, {name: None})
        elif _starts_with(folder / name, mark) and names:
            with suppress(*DAMAGE), TemporaryDirectory() as scratch:
                results = [SavedParts(names[s], as_result(folder / (s + LABELS), ""), has_objects=False) for s in names]
                write(table := Path(scratch, name), results)
                manifest.adopt(role, {name: file_hash(table)})
            manifest.adopt(role, {name: EDITED})


def _adopt_crops(manifest: Manifest, ledger: _Ledger) -> None:
    for path in manifest.folder.glob("crops/**/*.crop.png"):
        with suppress(*DAMAGE):
            name = path.relative_to(manifest.folder).as_posix()
            stem = json.loads(open_png(path.read_bytes()).info["xtra"])["stem"]
            manifest.adopt("crops", {name: None if ledger.allows(name) else EDITED}, note=stem)


def adopt(manifest: Manifest) -> None:
    """Enter what those releases left in the folder."""
    folder, ledger = manifest.folder, _Ledger(manifest.folder)
    stems = sorted(path.relative_to(folder).as_posix().removesuffix(LABELS) for path in folder.rglob("*" + LABELS))
    names = {stem: name for stem in stems if (name := _adopt_result(manifest, stem, ledger))}
    _adopt_tables(manifest, {stem: names[stem] for stem in ledger.pictures or names if stem in names}, ledger)
    _adopt_crops(manifest, ledger)
    for name, role in PAGES.items():
        if _starts_with(folder / name, PAGE_MARK) and ledger.allows(name):
            manifest.adopt(role, {name: None})
    pictures = [path for path in folder.glob("explained/*.explained.jpg") if _starts_with(path, b"xtra-timm")]
    manifest.adopt("explanation", {f"explained/{path.name}": None for path in pictures})
    manifest.adopt("search", {LEDGER: None} | {f".xtra-search/{p.name}": None for p in folder.glob(".xtra-search/*")})
