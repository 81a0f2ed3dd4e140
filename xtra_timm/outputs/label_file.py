"""A picture's label file. Beside its pixels it carries all that galleries, tables and searches need of the picture."""

import io
import json
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin

from ..parts.colours import shrunk_size
from ..parts.predictor import Prediction
from ..parts.result import Legend, Region, find_regions

FORMAT_VERSION = 2
CHUNK = b"xtRa"  # private, and dropped by an editor that changes the pixels
SKETCH_SIDE = 384
DAMAGE = (OSError, SyntaxError, KeyError, TypeError, ValueError, IndexError, EOFError, zipfile.BadZipFile, zlib.error)


class Details(NamedTuple):
    facts: dict[str, Any]
    arrays: Any  # each is unpacked when it is asked for

    @property
    def legend(self) -> Legend:
        return Legend(tuple(self.facts["names"]), tuple(self.facts["values"]))

    @property
    def maps(self) -> np.ndarray:
        """`[K, h, w]`, from 0 to 1."""
        return self.arrays["maps"] / 255

    @property
    def sketch(self) -> bytes:
        """A small grey PNG of the finest labels."""
        return self.arrays["sketch"].tobytes()

    def vector(self, factors: int, row: int) -> np.ndarray | None:
        """A part's mean patch `[D]` at the level of so many factors, or None if it is absent. Row -1 is CLS."""
        if factors != len(self.facts["names"]):
            vector = self.arrays[f"vectors_{factors}"][row]
            return vector if vector.any() else None
        return self.arrays["vectors"][row] if row <= 0 or row in self.facts["present"] else None


class Result(NamedTuple):
    """A picture's result on disk."""

    name: str  # the picture's, which no other in the folder has
    labels: Path
    overlay: Path

    def _open(self) -> PngImagePlugin.PngImageFile:
        return PngImagePlugin.PngImageFile(self.labels)  # Image.open would warn of a large one

    def size(self) -> tuple[int, int]:
        with self._open() as labels:
            return labels.size

    def record(self) -> dict[str, Any]:
        """The text chunk."""
        with self._open() as labels:
            return dict(json.loads(labels.info["xtra"]))

    def details(self) -> Details:
        with self._open() as labels:
            packed = next((chunk[1] for chunk in labels.private_chunks if chunk[0] == CHUNK), b"")
        arrays = np.load(io.BytesIO(packed))
        return Details(json.loads(arrays["facts"].item()), arrays)

    def values(self) -> np.ndarray:
        """The labels, `[H, W]`."""
        with self._open() as labels:
            return np.asarray(labels)

    def read(self) -> tuple[np.ndarray, Details]:
        """Each pixel's map `[H, W]`, and the details."""
        details = self.details()
        return details.legend.to_indices(self.values()), details

    def regions(self) -> Iterator[Region]:
        indices, details = self.read()
        return find_regions(indices, details.maps, details.legend)


def _pack(prediction: Prediction, level: int) -> bytes:
    parts, levels = prediction.parts, prediction.levels
    first = next(i for i, colours in enumerate(prediction.colours) if len(colours) <= 256)
    finest = levels.labels(first, shrunk_size((parts.labels.shape[1], parts.labels.shape[0]), SKETCH_SIDE))
    sketch = io.BytesIO()
    Image.fromarray(finest).save(sketch, "PNG")
    facts = {
        "format": FORMAT_VERSION,
        "names": parts.legend.names,
        "values": parts.legend.values,
        "present": [parts.names.index(name) for name in parts.present],
        "level": level - first,
        "parents": levels.tree[first:],
        "colours": [colours.tobytes().hex() for colours in prediction.colours[first:]],
    }
    arrays: dict[str, Any] = {
        "facts": np.array(json.dumps(facts).encode()),
        "maps": np.round(255 * parts.maps).astype(np.uint8),
        "sketch": np.frombuffer(sketch.getvalue(), np.uint8),
    }
    present = np.unique(finest)
    for i, vectors in enumerate(prediction.vectors[first:], start=first):
        if i == level:
            arrays["vectors"] = vectors.astype(np.float16)
        else:
            shown = np.isin(np.arange(len(vectors)), [0, *present, len(vectors) - 1])
            arrays[f"vectors_{len(vectors) - 1}"] = np.where(shown[:, None], vectors, 0).astype(np.float16)
        if i < len(levels.tree):
            present = np.array(levels.tree[i])[present]
    packed = io.BytesIO()
    np.savez_compressed(packed, **arrays)
    return packed.getvalue()


def write_labels(path: Path, prediction: Prediction, level: int, source_sha256: str) -> None:
    """It names no file or folder, since users share their masks."""
    info = PngImagePlugin.PngInfo()
    info.add_text("xtra", json.dumps({"format": FORMAT_VERSION, "source_sha256": source_sha256}))
    info.add(CHUNK, _pack(prediction, level))
    prediction.parts.label_image().save(path, "PNG", pnginfo=info, compress_level=3)
