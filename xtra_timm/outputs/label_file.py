"""A picture's label file. Beside its pixels it carries all that galleries, tables and searches need of the picture."""

import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin

from ..parts.colours import label_image
from ..parts.legend import Legend
from ..parts.measuring import colour_sums
from ..parts.predictor import Prediction
from ..parts.regions import RegionOfObject, find_regions

FORMAT_VERSION, OBJECTS_FORMAT = 3, 1
CHUNK = b"xtRa"  # private, and dropped by an editor that changes the pixels
DAMAGE = (OSError, SyntaxError, KeyError, TypeError, ValueError, IndexError, EOFError, zipfile.BadZipFile, zlib.error)


def _png(labels: np.ndarray) -> bytes:
    encoded = io.BytesIO()
    Image.fromarray(labels).save(encoded, "PNG")
    return encoded.getvalue()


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
    def sketches(self) -> list[bytes]:
        """A small grey PNG of each level's labels, finest first."""
        if "sketch" not in self.arrays:
            return [self.arrays[f"sketch_{level}"].tobytes() for level in range(len(self.facts["colours"]))]
        levels = [np.asarray(Image.open(io.BytesIO(self.arrays["sketch"].tobytes())))]  # formats 1 and 2 had one tree
        for parents in self.facts["parents"]:
            levels.append(np.array(parents, np.uint8)[levels[-1]])
        return list(map(_png, levels))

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
    objects: Path | None = None  # earlier releases wrote none
    scale: float | None = None  # pixels in a millimetre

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

    def object_numbers(self) -> np.ndarray:
        """`[H, W]`. Without a file of objects, all the parts count as one."""
        if self.objects is None:
            return (self.values() > 0).view(np.uint8)
        with PngImagePlugin.PngImageFile(self.objects) as objects:
            return np.asarray(objects)

    def regions(self) -> list[RegionOfObject]:
        indices, details = self.read()
        return find_regions(indices, self.object_numbers(), details.maps, details.legend)


def _pack(prediction: Prediction, picture: Image.Image, level: int) -> bytes:
    parts = prediction.parts
    first = next(i for i, colours in enumerate(prediction.colours) if len(colours) <= 256)
    sums = colour_sums(picture, parts.legend.to_indices(parts.labels), parts.object_labels)
    facts = {
        "format": FORMAT_VERSION,
        "names": parts.legend.names,
        "values": parts.legend.values,
        "present": np.unique(sums[:, 1]).tolist(),
        "objects": np.unique(sums[:, 0]).tolist(),
        "level": level - first,
        "colours": [colours.tobytes().hex() for colours in prediction.colours[first:]],
    }
    arrays: dict[str, Any] = {
        "facts": np.array(json.dumps(facts).encode()),
        "maps": np.round(255 * parts.maps).astype(np.uint8),
        "colour_sums": sums,
    }
    for i in range(first, len(prediction.vectors)):
        vectors, sketch = prediction.vectors[i], prediction.sketches[i]
        arrays[f"sketch_{i - first}"] = np.frombuffer(_png(sketch), np.uint8)
        if i == level:
            arrays["vectors"] = vectors.astype(np.float16)
        else:
            shown = np.isin(np.arange(len(vectors)), [0, *np.unique(sketch), len(vectors) - 1])
            arrays[f"vectors_{len(vectors) - 1}"] = np.where(shown[:, None], vectors, 0).astype(np.float16)
    packed = io.BytesIO()
    np.savez_compressed(packed, **arrays)
    return packed.getvalue()


def write_labels(path: Path, prediction: Prediction, picture: Image.Image, level: int, source_sha256: str) -> None:
    """It names no file or folder, since users share their masks."""
    info = PngImagePlugin.PngInfo()
    info.add_text("xtra", json.dumps({"format": FORMAT_VERSION, "source_sha256": source_sha256}))
    info.add(CHUNK, _pack(prediction, picture, level))
    prediction.parts.label_image().save(path, "PNG", pnginfo=info, compress_level=3)


def write_objects(path: Path, prediction: Prediction) -> None:
    info = PngImagePlugin.PngInfo()
    info.add_text("xtra", json.dumps({"format": OBJECTS_FORMAT}))
    label_image(prediction.parts.object_labels).save(path, "PNG", pnginfo=info, compress_level=3)
