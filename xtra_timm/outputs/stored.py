"""Every rule for result folders that earlier releases wrote. They had no manifest, so one is made up for them.

A file is adopted only on evidence that it is as the release left it. Any other counts as the user's.
"""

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

from PIL import Image, PngImagePlugin
from torch import nn

from ..io.manifest import Manifest, file_hash, signature
from ..io.pictures import load_picture
from ..models.fingerprint import fingerprint
from ..parts.colours import MAX_OVERLAY_SIDE, shrunk_size
from .folder import ARRAYS, OVERLAY, TABLES
from .label_file import DAMAGE, Result
from .sources import LABELS, Source, Sources

LEDGER = ".xtra-ledger"
PAGES = {"index.html": "gallery", "search.html": "search", "explain.html": "explanation"}
PAGE_MARK = b'<meta name="generator" content="xtra-timm">'  # today's pages have the version too
TABLE_MARKS = {"csv": b"centre_x", "coco": b"Parts found by xtra-timm"}
EDITED = "edited"  # in place of a hash, which no file then has


def is_same_model(model: nn.Module, weights: str) -> bool:
    """By today's fingerprint, or by the earlier one, which held the names of classes."""
    return weights == fingerprint(model) or weights == fingerprint(model, describe=lambda _, m: type(m).__name__)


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


def _drew_overlay(result: Result, picture: Path) -> bool:
    """The first release kept no checksum, but its labels are untouched if they give its overlay again."""
    with suppress(*DAMAGE), Image.open(result.overlay) as stored, Image.open(result.labels) as labels:
        photo, encoded = load_picture(picture), io.BytesIO()
        size = shrunk_size(photo.size, MAX_OVERLAY_SIDE)
        tint = labels.resize(size, Image.Resampling.NEAREST).convert("RGB")
        Image.blend(photo.resize(size, Image.Resampling.BICUBIC), tint, 0.5).save(encoded, "JPEG", quality=90)
        return Image.open(encoded).tobytes() == stored.tobytes()
    return False


def _has_our_arrays(path: Path) -> bool:
    with suppress(*DAMAGE), zipfile.ZipFile(path) as archive:
        return sorted(archive.namelist()) == ["factors.npy", "format.npy", "maps.npy"]
    return False


def _untouched(result: Result, stem: str, facts: dict[str, Any], picture: Path, ledger: _Ledger) -> dict[str, bool]:
    """For each kind of the result's files."""
    arrays = ledger.folder / (stem + ARRAYS)
    if facts:  # an editor drops them with the private chunk
        verdicts = {"labels": ledger.allows(stem + LABELS)}
        for kind, path in (("overlay", result.overlay), ("arrays", arrays)):
            verdicts[kind] = path.is_file() and zlib.crc32(path.read_bytes()) == facts["checksums"].get(kind)
        return verdicts
    if _drew_overlay(result, picture):
        return {"labels": True, "overlay": True, "arrays": _has_our_arrays(arrays)}
    has_arrays = ledger.has_same_size(stem + ARRAYS) and _has_our_arrays(arrays)
    return {"labels": False, "overlay": ledger.has_same_size(stem + OVERLAY), "arrays": has_arrays}


def _adopt_result(manifest: Manifest, sources: Sources, stem: str, ledger: _Ledger) -> Result | None:
    folder, record, facts = manifest.folder, dict[str, Any](), dict[str, Any]()
    result = Result(stem, folder / (stem + LABELS), folder / (stem + OVERLAY))
    with suppress(*DAMAGE):
        record = result.record()
        facts = result.details().facts
    if record.get("format", 1) != 1 or ("source" not in record and stem not in ledger.pictures):
        return None
    pointer = result.labels.parent / record["source"] if "source" in record else folder / ledger.pictures[stem]
    picture = Path(os.path.realpath(pointer))
    relative = Path(stem).with_name(picture.name)
    if picture.parts[-len(relative.parts) :] != relative.parts:  # it was reached through a link
        relative = Path(picture.name)
    root = picture.parents[len(relative.parts) - 1]
    source = Source(str(root), relative.as_posix(), name=facts.get("name", relative.as_posix()))
    source.sha256 = record.get("source_sha256") or file_hash(picture) or ""
    source.inode = root.stat().st_ino if picture.is_file() else 0
    made_from = {"picture": source.sha256} | {key: facts[key] for key in ("weights", "size", "factors") if key in facts}
    verdicts = _untouched(result, stem, facts, picture, ledger)
    for (kind, is_ours), ending in zip(verdicts.items(), (LABELS, OVERLAY, ARRAYS)):
        if is_ours or kind == "labels":
            note = sources.note(source) if kind == "labels" else None
            manifest.adopt(kind, {stem + ending: None if is_ours else EDITED}, made_from, note)
    if facts and (not manifest.facts or stem in ledger.pictures):
        precision = re.search(r"(\w+) factors=", record["settings"])
        manifest.facts = {key: facts[key] for key in ("model", "weights", "size", "factors", "fast")}
        manifest.facts["precision"] = precision and precision[1]
    return result._replace(name=source.name)


def _adopt_tables(manifest: Manifest, results: list[Result], ledger: _Ledger) -> None:
    """A table is untouched if it still has its time, or if the label files give it again."""
    for kind, (name, write) in TABLES.items():
        if kind not in TABLE_MARKS:
            continue
        if ledger.has_same_time(name):
            manifest.adopt(kind, {name: None})
        elif _starts_with(manifest.folder / name, TABLE_MARKS[kind]) and results:
            with suppress(*DAMAGE), TemporaryDirectory() as scratch:
                write(table := Path(scratch, name), results)
                table.write_bytes(re.sub(rb",(object)?\r\n", b"\r\n", table.read_bytes()))  # a column that came later
                manifest.adopt(kind, {name: file_hash(table)})
            manifest.adopt(kind, {name: EDITED})


def _adopt_crops(manifest: Manifest, ledger: _Ledger) -> None:
    for path in manifest.folder.glob("crops/**/*.crop.png"):
        with suppress(*DAMAGE), PngImagePlugin.PngImageFile(path) as crop:
            name, stem = path.relative_to(manifest.folder).as_posix(), json.loads(crop.info["xtra"])["stem"]
            manifest.adopt("crops", {name: None if ledger.allows(name) else EDITED}, note=stem)


def open_results(folder: Path, overwrite: bool = False) -> Manifest:
    """The manifest of a folder of `xtra parts` or `xtra explain`, whichever release wrote it."""
    manifest = Manifest(folder, overwrite)
    if manifest.facts or manifest.names("explanation"):
        return manifest
    ledger, sources = _Ledger(folder), Sources(manifest)
    stems = sorted(path.relative_to(folder).as_posix().removesuffix(LABELS) for path in folder.rglob("*" + LABELS))
    results = {stem: result for stem in stems if (result := _adopt_result(manifest, sources, stem, ledger))}
    _adopt_tables(manifest, [results[stem] for stem in ledger.pictures or results if stem in results], ledger)
    _adopt_crops(manifest, ledger)
    for name, kind in PAGES.items():
        if _starts_with(folder / name, PAGE_MARK) and ledger.allows(name):
            manifest.adopt(kind, {name: None})
    pictures = [path for path in folder.glob("explained/*.explained.jpg") if _starts_with(path, b"xtra-timm")]
    manifest.adopt("explanation", {f"explained/{path.name}": None for path in pictures})
    manifest.adopt("search", {LEDGER: None} | {f".xtra-search/{p.name}": None for p in folder.glob(".xtra-search/*")})
    return manifest
