"""The files that `xtra parts` writes for each picture: their names, and whether they are up to date."""

import io
import json
import os
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from .._files import atomic_file
from ..data.discovery import Found
from ..data.matching import fold
from ..data.pictures import content_hash
from .details import CHUNK, Details
from .predictor import Prediction

FORMAT_VERSION = 1
MAX_STEM_BYTES = 235  # most file systems stop at 255
LABELS_SUFFIX = ".labels.png"
MARK = b"xtra-timm"
DAMAGE = (OSError, SyntaxError, KeyError, TypeError, ValueError, IndexError, EOFError, zipfile.BadZipFile, zlib.error)


def _checksum(path: Path) -> int | None:
    return zlib.crc32(path.read_bytes()) if path.is_file() else None


@dataclass(frozen=True)
class Result:
    source: Path
    stem: Path  # the output path, less its suffixes
    file_name: str  # the picture's path below the folder that was named
    number: int = 1  # among the pictures of that name

    @property
    def name(self) -> str:
        """To show."""
        return self.file_name if self.number == 1 else f"{self.file_name} ({self.number})"

    @property
    def labels_path(self) -> Path:
        return self.stem.with_name(self.stem.name + LABELS_SUFFIX)

    @property
    def overlay_path(self) -> Path:
        return self.stem.with_name(self.stem.name + ".overlay.jpg")

    @property
    def arrays_path(self) -> Path:
        return self.stem.with_name(self.stem.name + ".npz")

    @property
    def paths(self) -> tuple[Path, Path, Path]:
        return self.labels_path, self.overlay_path, self.arrays_path

    def open_labels(self) -> PngImagePlugin.PngImageFile:
        return PngImagePlugin.PngImageFile(self.labels_path)  # Image.open would warn of a large one

    def stored_record(self) -> dict[str, Any]:
        """What the label file says of its making; empty if there is none."""
        try:
            with self.open_labels() as labels:
                return dict(json.loads(labels.info["xtra"]))
        except DAMAGE:
            return {}

    def details(self) -> Details | None:
        """None if the label file has none, as those of the first release do not."""
        try:
            with self.open_labels() as labels:
                return Details.unpack(next((chunk[1] for chunk in labels.private_chunks if chunk[0] == CHUNK), b""))
        except DAMAGE:
            return None

    def read(self) -> tuple[np.ndarray, Details]:
        """Each pixel's map `[H, W]`, and the details, of a result that is current."""
        details = self.details()
        assert details is not None
        with self.open_labels() as labels:
            return details.legend.to_indices(np.asarray(labels)), details

    def record(self, settings: str) -> dict[str, Any]:
        content = content_hash(self.source)
        try:
            source = os.path.relpath(self.source.resolve(), self.stem.parent.resolve())
        except ValueError:  # they are on different drives
            source = str(self.source.resolve())
        return {"format": FORMAT_VERSION, "settings": settings, "source": source, "source_sha256": content}

    def is_current(self, record: dict[str, Any], with_arrays: bool) -> bool:
        if self.stored_record() != record or (details := self.details()) is None:
            return False
        try:
            with self.open_labels() as labels:
                labels.verify()
        except DAMAGE:
            return False
        checksums = details.facts["checksums"]
        if with_arrays or self.arrays_path.exists():
            expected = checksums.get("arrays")
            if expected is None or _checksum(self.arrays_path) != expected:
                return False
        return _checksum(self.overlay_path) == checksums["overlay"]

    def _overlay_is_marked(self) -> bool:
        if not self.overlay_path.is_file():
            return False
        with self.overlay_path.open("rb") as file:
            return MARK in file.read(64)

    def _holds_other_files(self, record: dict[str, Any]) -> bool:
        """Whether a file of this name is not ours. A file that cannot be read is ours if its companions are."""
        marked = self._overlay_is_marked()
        if os.path.lexists(self.labels_path) and not record and (not marked or _is_picture(self.labels_path)):
            return True
        if os.path.lexists(self.overlay_path) and not marked:
            unmarked_then = bool(record) and self.details() is None  # the first release did not mark its overlays
            if not unmarked_then and (not record or _is_picture(self.overlay_path)):
                return True
        if os.path.lexists(self.arrays_path):
            try:
                with zipfile.ZipFile(self.arrays_path) as archive:
                    return sorted(archive.namelist()) != ["factors.npy", "format.npy", "maps.npy"]
            except DAMAGE:
                return not ((details := self.details()) and "arrays" in details.facts["checksums"])
        return False

    def is_taken(self) -> bool:
        """Whether the name is in use by the user's files, or by the result of another picture that still exists."""
        record = self.stored_record()
        owner = self.stem.parent.resolve() / record.get("source", "")
        of_another = owner.is_file() and not (self.source.exists() and owner.samefile(self.source))
        return of_another or self._holds_other_files(record)

    def remove(self) -> None:
        for path in self.paths:
            path.unlink(missing_ok=True)

    def save(
        self, prediction: Prediction, level: int, record: dict[str, Any], facts: dict[str, Any], with_arrays: bool
    ) -> None:
        """The label file goes first and comes back last, so a result that has one is whole and from one run."""
        parts, files = prediction.parts, {"overlay": io.BytesIO()}
        parts.overlay().save(files["overlay"], "JPEG", quality=90, comment=MARK)
        if with_arrays or (self.arrays_path.exists() and self.stored_record() == record):
            files["arrays"] = io.BytesIO()
            np.savez(files["arrays"], format=FORMAT_VERSION, maps=parts.maps, factors=parts.factors)
        checksums = {kind: zlib.crc32(content.getvalue()) for kind, content in files.items()}
        info = PngImagePlugin.PngInfo()
        info.add_text("xtra", json.dumps(record))
        info.add(CHUNK, Details.of(prediction, level, facts | {"name": self.name, "checksums": checksums}).pack())
        with atomic_file(self.labels_path) as labels_file:
            parts.label_image().save(labels_file, "PNG", pnginfo=info, compress_level=3)
            self.remove()
            for path, content in zip((self.overlay_path, self.arrays_path), files.values()):
                with atomic_file(path) as partial:
                    partial.write_bytes(content.getvalue())


def _is_picture(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            image.verify()
    except DAMAGE:
        return False
    return True


def _key(path: Path) -> str:
    return fold(path.as_posix())


def plan_results(pictures: list[Found], folder: Path) -> list[Result]:
    """Name each picture's result after its relative stem, adding its extension and then a number to avoid a clash."""
    stems = Counter(_key(found.relative.with_suffix("")) for found in pictures)
    taken: set[str] = set()
    results = []
    for path, relative in pictures:
        base = relative.with_suffix("") if stems[_key(relative.with_suffix(""))] == 1 else relative
        name = base.name
        while len(os.fsencode(name)) > MAX_STEM_BYTES:
            name = name[:-1]
        result, number = Result(path, folder / base.with_name(name), relative.as_posix()), 1
        while _key(result.stem) in taken or result.is_taken():
            number += 1
            result = Result(path, folder / base.with_name(f"{name}~{number}"), relative.as_posix(), number)
        taken.add(_key(result.stem))
        results.append(result)
    return results


def stored_results(folder: Path) -> Iterator[Result]:
    """Every result of ours below a folder, whichever run wrote it."""
    for path in sorted(folder.rglob("*" + LABELS_SUFFIX)):
        stem = path.with_name(path.name.removesuffix(LABELS_SUFFIX))
        if source := Result(path, stem, "").stored_record().get("source"):
            yield Result(path.parent.resolve() / source, stem, stem.relative_to(folder).as_posix())
