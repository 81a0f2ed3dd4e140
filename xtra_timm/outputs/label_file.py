"""A picture's result, in one hidden file: its labels and objects, and what galleries, tables and searches need.

The files that users see and edit are made from it, and never read back.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin

from ..annotations.drafts import PIXEL_HASH, pixel_hash
from ..parts.colours import label_image, preview, resized, shrunk_size
from ..parts.legend import Legend
from ..parts.measuring import colour_sums
from ..parts.predictor import Prediction
from ..parts.regions import RegionOfObject, find_regions
from ..parts.result import Parts, Shown
from ..parts.window import Window

FORMAT_VERSION, LABELS_FORMAT, OBJECTS_FORMAT = 1, 5, 1
NAMED = "named"  # beside the levels, which go by their numbers of factors
DAMAGE = (OSError, SyntaxError, KeyError, TypeError, ValueError, IndexError, EOFError, zipfile.BadZipFile, zlib.error)
GLIMPSE_SIDE = 100  # cells
SAME_GLIMPSE = 6  # grey levels in any cell. Saving a JPEG again changes it less


def png(image: Image.Image, text: Mapping[str, Any] | None = None) -> bytes:
    encoded, info = io.BytesIO(), PngImagePlugin.PngInfo()
    if text is not None:
        info.add_text("xtra", json.dumps(text))
    image.save(encoded, "PNG", pnginfo=info, compress_level=3)
    return encoded.getvalue()


def grey_png(labels: np.ndarray) -> bytes:
    return png(Image.fromarray(labels))


def labels_png(labels: Image.Image, source_sha256: str) -> bytes:
    """Users publish their masks, so it holds nothing of the photo but its hash."""
    return png(labels, {"format": LABELS_FORMAT, "source_sha256": source_sha256, PIXEL_HASH: pixel_hash(labels)})


def open_png(content: bytes) -> Image.Image:
    return PngImagePlugin.PngImageFile(io.BytesIO(content))  # Image.open would warn of a large one


def packed(facts: Mapping[str, Any], arrays: Mapping[str, np.ndarray | bytes]) -> bytes:
    """An npz, with the facts as JSON."""
    members: dict[str, Any] = {"facts": np.array(json.dumps({**facts, "format": FORMAT_VERSION}).encode())}
    for name, value in arrays.items():
        members[name] = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value
    content = io.BytesIO()
    np.savez_compressed(content, **members)
    return content.getvalue()


def glimpse(shrunk: Image.Image) -> np.ndarray:
    """A picture's mean colours on a coarse grid, from its `preview`."""
    return np.asarray(shrunk.resize(shrunk_size(shrunk.size, GLIMPSE_SIDE), Image.Resampling.BOX))


def key_of(legend: Legend) -> str:
    return NAMED if legend.kinds else str(len(legend.names))


class Details(NamedTuple):
    facts: dict[str, Any]
    arrays: Any  # each is unpacked when it is asked for

    @classmethod
    def of(cls, content: bytes) -> "Details":
        arrays = np.load(io.BytesIO(content))
        return cls(json.loads(arrays["facts"].item()), arrays)

    @property
    def legend(self) -> Legend:
        return Legend(tuple(self.facts["names"]), tuple(self.facts["values"]), tuple(self.facts["kinds"]))

    @property
    def object_kinds(self) -> dict[int, str]:
        return dict(self.facts["object_kinds"])

    @property
    def found(self) -> dict[str, list[int]]:
        """The indices of the parts that it has, and the numbers of its objects."""
        return {"parts": self.facts["present"], "objects": self.facts["objects"]}

    @property
    def legends(self) -> list[Legend]:
        """Of each level, finest first, and then of the vocabulary if there is one."""
        return [Legend(*map(tuple, legend)) for legend in self.facts["legends"]]

    @property
    def maps(self) -> np.ndarray:
        """`[K, h, w]`, from 0 to 1."""
        return self.arrays["maps"] / 255

    @property
    def sketches(self) -> list[bytes]:
        """A small grey PNG of the labels by each of the `legends`."""
        return [self.arrays[f"sketch_{level}"].tobytes() for level in range(len(self.legends))]

    def vector(self, legend: Legend, rows: Sequence[int]) -> np.ndarray | None:
        """The mean patch `[D]` of the first of these parts that is present, or None. Row -1 is CLS."""
        vectors = self.arrays[f"vectors_{key_of(legend)}"][list(rows)]
        return next((vector for vector in vectors if vector.any()), None)


class Result(NamedTuple):
    """A picture's result on disk."""

    name: str  # the picture's, which no other in the folder has
    file: Path | bytes  # the hidden one, or its content
    sha256: str = ""  # the picture's
    objects: bool = True  # whether it tells them apart, as the first releases did not
    scale: float | None = None  # pixels in a millimetre
    # For the gallery, where they are as we wrote them:
    labels: Path | None = None
    photo: Path | None = None  # a small copy, or else the overlay
    script: Path | None = None

    def details(self) -> Details:
        return Details.of(self.file if isinstance(self.file, bytes) else self.file.read_bytes())

    def png(self, name: str) -> bytes:
        """The file of its "labels" or of its "objects"."""
        return self.details().arrays[name].tobytes()

    def size(self) -> tuple[int, int]:
        return open_png(self.png("labels")).size

    def values(self) -> np.ndarray:
        """The labels, `[H, W]`."""
        return np.asarray(open_png(self.png("labels")))

    def read(self) -> tuple[np.ndarray, Details]:
        """Each pixel's map `[H, W]`, and the details."""
        details = self.details()
        return details.legend.to_indices(self.values()), details

    def object_numbers(self) -> np.ndarray:
        """`[H, W]`. Without objects, all the parts count as one."""
        return np.asarray(open_png(self.png("objects"))) if self.objects else (self.values() > 0).view(np.uint8)

    def regions(self) -> list[RegionOfObject]:
        indices, details = self.read()
        return find_regions(indices, self.object_numbers(), details.maps, details.legend)

    def overlay(self, shrunk: Image.Image) -> Image.Image:
        """From the picture's `preview`."""
        details = self.details()
        parts = Parts(self.values(), details.maps, np.zeros(0))
        parts._legend, parts._kinds = details.legend, details.object_kinds
        parts._objects, parts._shown = self.object_numbers(), Shown.of(shrunk, None)
        return parts.overlay()

    def is_of(self, picture: Image.Image, may_turn: bool) -> bool:
        """Whether it shows what this result was found in, as it does after an edit of the photo's metadata."""
        arrays = self.details().arrays
        if "glimpse" not in arrays or sorted(picture.size) != sorted(self.size()):
            return False
        stored, now = arrays["glimpse"].astype(int), glimpse(preview(picture))
        views = [np.rot90(side, turns) for side in (now, now[::-1]) for turns in range(4)] if may_turn else [now]
        return any(view.shape == stored.shape and np.abs(view - stored).max() <= SAME_GLIMPSE for view in views)


def pack_result(prediction: Prediction, picture: Image.Image, shrunk: Image.Image, level: int, sha256: str) -> bytes:
    """`shrunk` is the picture's `preview`, and `sha256` the hash of its file."""
    parts, (height, width) = prediction.parts, prediction.sketches[0].shape
    first = next(i for i, legend in enumerate(prediction.legends) if len(legend.names) <= 256)
    sums = colour_sums(picture, parts.legend.to_indices(parts.labels), parts.object_labels)
    facts: dict[str, Any] = {
        **parts.legend._asdict(),
        "present": np.unique(sums[:, 1]).tolist(),
        "objects": np.unique(sums[:, 0]).tolist(),
        "object_kinds": list(parts._kinds.items()),
        "level": level - first,
        "legends": prediction.legends[first:],
        "shown": [(np.flatnonzero(np.bincount(each.ravel())[1:]) + 1).tolist() for each in prediction.sketches[first:]],
    }
    arrays: dict[str, Any] = {
        "labels": labels_png(parts.label_image(), sha256),
        "objects": png(label_image(parts.object_labels), {"format": OBJECTS_FORMAT}),
        "maps": np.round(255 * parts.maps).astype(np.uint8),
        "colour_sums": sums,
        "glimpse": glimpse(shrunk),
        "sketch_objects": grey_png(resized(parts.object_labels, (width, height))),
    }
    views = list(zip(prediction.legends, prediction.sketches, prediction.vectors))[first:]
    for i, (legend, sketch, vectors) in enumerate(views):
        present = facts["present"] if legend == parts.legend else facts["shown"][i]
        is_kept = np.isin(np.arange(len(vectors)), [0, *present, len(vectors) - 1])
        arrays[f"sketch_{i}"] = grey_png(sketch)
        arrays[f"vectors_{key_of(legend)}"] = np.where(is_kept[:, None], vectors, 0).astype(np.float16)
    return packed(facts, arrays)


def pack_windows(windows: Sequence[Window]) -> bytes:
    """The objects that were given for a picture."""
    facts = {"windows": [[window.box, window.certain, window.number] for window in windows]}
    return packed(facts, {str(i): window.inside for i, window in enumerate(windows)})


def unpack_windows(content: bytes) -> list[Window]:
    facts, arrays = Details.of(content)
    return [Window(tuple(box), arrays[str(i)], *rest) for i, (box, *rest) in enumerate(facts["windows"])]
