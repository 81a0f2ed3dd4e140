"""The files that `xtra parts` writes for each picture: their names, and whether they are up to date."""

import json
import os
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from .._files import atomic_file
from ..data.discovery import Found
from ..data.pictures import content_hash
from .colours import label_image, overlay
from .predictor import Parts

FORMAT_VERSION = 1
MAX_STEM_BYTES = 235  # most file systems stop at 255


@dataclass(frozen=True)
class Result:
    source: Path
    stem: Path  # the output path, less its suffixes
    name: str  # to show

    @property
    def labels_path(self) -> Path:
        return self.stem.with_name(self.stem.name + ".labels.png")

    @property
    def overlay_path(self) -> Path:
        return self.stem.with_name(self.stem.name + ".overlay.jpg")

    @property
    def arrays_path(self) -> Path:
        return self.stem.with_name(self.stem.name + ".npz")

    def open_labels(self) -> Image.Image:
        return PngImagePlugin.PngImageFile(self.labels_path)  # Image.open would warn of a large one

    def stored_record(self) -> dict[str, Any]:
        """What the label file says of its making; empty if there is none."""
        try:
            with self.open_labels() as labels:
                return dict(json.loads(labels.info["xtra"]))
        except (OSError, SyntaxError, KeyError, TypeError, ValueError):
            return {}

    def record(self, settings: str) -> dict[str, Any]:
        content = content_hash(self.source)
        source = os.path.relpath(self.source.resolve(), self.stem.parent.resolve())
        return {"format": FORMAT_VERSION, "settings": settings, "source": source, "source_sha256": content}

    def is_current(self, record: dict[str, Any], with_arrays: bool) -> bool:
        whole = self.overlay_path.is_file() and (self.arrays_path.is_file() or not with_arrays)
        return whole and self.stored_record() == record

    def belongs_to_another(self) -> bool:
        """Whether an earlier run used this name for a different picture that still exists."""
        record = self.stored_record()
        owner = self.stem.parent.resolve() / record.get("source", "")
        return owner.is_file() and self.source.exists() and not owner.samefile(self.source)

    def save(self, picture: Image.Image, parts: Parts, record: dict[str, Any], with_arrays: bool) -> None:
        """The label file goes first and comes back last, so a result that has one is whole and from one run."""
        info = PngImagePlugin.PngInfo()
        info.add_text("xtra", json.dumps(record))
        previous = self.stored_record()
        with atomic_file(self.labels_path) as labels_file:
            label_image(parts.labels).save(labels_file, "PNG", pnginfo=info, compress_level=3)
            if previous != record:
                self.labels_path.unlink(missing_ok=True)
                if previous:
                    self.arrays_path.unlink(missing_ok=True)  # they would describe another model's parts
            with atomic_file(self.overlay_path) as partial:
                overlay(picture, parts.labels).save(partial, "JPEG", quality=90)
            if with_arrays:
                with atomic_file(self.arrays_path) as partial, partial.open("wb") as file:
                    np.savez(file, format=FORMAT_VERSION, maps=parts.maps, factors=parts.factors)


def _key(path: Path) -> str:
    """Equal for names that macOS or Windows would take for one file."""
    return unicodedata.normalize("NFC", path.as_posix()).casefold()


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
        while _key(result.stem) in taken or result.belongs_to_another():
            number += 1
            result = Result(path, folder / base.with_name(f"{name}~{number}"), f"{relative.as_posix()} ({number})")
        taken.add(_key(result.stem))
        results.append(result)
    return results
