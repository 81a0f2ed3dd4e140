"""A picture's label file. Beside its pixels it carries all that galleries, tables and searches need of the picture."""

import io
import json
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin

from ..parts.colours import label_image, resized
from ..parts.legend import Legend
from ..parts.measuring import colour_sums
from ..parts.predictor import Prediction
from ..parts.regions import RegionOfObject, find_regions

FORMAT_VERSION, OBJECTS_FORMAT = 4, 1
NAMED = "named"  # beside the levels, which go by their numbers of factors
CHUNK = b"xtRa"  # private, and dropped by an editor that changes the pixels
DAMAGE = (OSError, SyntaxError, KeyError, TypeError, ValueError, IndexError, EOFError, zipfile.BadZipFile, zlib.error)


def grey_png(labels: np.ndarray) -> bytes:
    encoded = io.BytesIO()
    Image.fromarray(labels).save(encoded, "PNG", compress_level=3)
    return encoded.getvalue()


def key_of(legend: Legend) -> str:
    return NAMED if legend.kinds else str(len(legend.names))


class Details(NamedTuple):
    facts: dict[str, Any]
    arrays: Any  # each is unpacked when it is asked for

    @property
    def legend(self) -> Legend:
        return Legend(tuple(self.facts["names"]), tuple(self.facts["values"]), tuple(self.facts.get("kinds", ())))

    @property
    def object_kinds(self) -> dict[int, str]:
        return dict(self.facts.get("object_kinds", []))

    @property
    def legends(self) -> list[Legend]:
        """Of each level, finest first, and then of the vocabulary if there is one."""
        if "legends" in self.facts:
            return [Legend(*map(tuple, legend)) for legend in self.facts["legends"]]
        counts = [len(colours) // 6 for colours in self.facts["colours"]]  # formats 1 to 3
        return [self.legend if count == len(self.legend.names) else Legend.unnamed(count) for count in counts]

    @property
    def maps(self) -> np.ndarray:
        """`[K, h, w]`, from 0 to 1."""
        return self.arrays["maps"] / 255

    @property
    def sketches(self) -> list[bytes]:
        """A small grey PNG of the labels by each of the `legends`."""
        if "sketch" not in self.arrays:
            return [self.arrays[f"sketch_{level}"].tobytes() for level in range(len(self.legends))]
        levels = [np.asarray(Image.open(io.BytesIO(self.arrays["sketch"].tobytes())))]  # formats 1 and 2 had one tree
        for parents in self.facts["parents"]:
            levels.append(np.array(parents, np.uint8)[levels[-1]])
        return list(map(grey_png, levels))

    def vector(self, legend: Legend, rows: Sequence[int]) -> np.ndarray | None:
        """The mean patch `[D]` of the first of these parts that is present, or None. Row -1 is CLS."""
        if self.facts.get("format", 1) < 4 and len(legend.names) == len(self.facts["names"]):
            present = [row for row in rows if row <= 0 or row in self.facts["present"]]
            return self.arrays["vectors"][present[0]] if present else None
        return next((vector for vector in self.arrays[f"vectors_{key_of(legend)}"][list(rows)] if vector.any()), None)


class Result(NamedTuple):
    """A picture's result on disk."""

    name: str  # the picture's, which no other in the folder has
    labels: Path
    overlay: Path
    objects: Path | None = None  # earlier releases wrote none
    scale: float | None = None  # pixels in a millimetre
    photo: Path | None = None  # a small copy, for the gallery
    script: Path | None = None  # that gives the gallery its labels
    sha256: str = ""  # the picture's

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
    parts, (height, width) = prediction.parts, prediction.sketches[0].shape
    first = next(i for i, legend in enumerate(prediction.legends) if len(legend.names) <= 256)
    sums = colour_sums(picture, parts.legend.to_indices(parts.labels), parts.object_labels)
    facts: dict[str, Any] = {
        "format": FORMAT_VERSION,
        **parts.legend._asdict(),
        "present": np.unique(sums[:, 1]).tolist(),
        "objects": np.unique(sums[:, 0]).tolist(),
        "object_kinds": list(parts._kinds.items()),
        "level": level - first,
        "legends": prediction.legends[first:],
        "shown": [(np.flatnonzero(np.bincount(each.ravel())[1:]) + 1).tolist() for each in prediction.sketches[first:]],
    }
    arrays: dict[str, Any] = {
        "facts": np.array(json.dumps(facts).encode()),
        "maps": np.round(255 * parts.maps).astype(np.uint8),
        "colour_sums": sums,
        "sketch_objects": np.frombuffer(grey_png(resized(parts.object_labels, (width, height))), np.uint8),
    }
    views = list(zip(prediction.legends, prediction.sketches, prediction.vectors))[first:]
    for i, (legend, sketch, vectors) in enumerate(views):
        present = facts["present"] if legend == parts.legend else facts["shown"][i]
        is_kept = np.isin(np.arange(len(vectors)), [0, *present, len(vectors) - 1])
        arrays[f"sketch_{i}"] = np.frombuffer(grey_png(sketch), np.uint8)
        arrays[f"vectors_{key_of(legend)}"] = np.where(is_kept[:, None], vectors, 0).astype(np.float16)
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
