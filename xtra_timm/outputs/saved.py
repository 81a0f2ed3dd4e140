"""A picture's result, in one hidden file: its labels and objects, and what galleries, tables and searches need.

The files that users see and edit are made from it, and never read back.
"""

import dataclasses
import io
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin

from ..annotations.drafts import PIXEL_HASH, pixel_hash
from ..io.progress import progress
from ..landmarks.points import Landmark, Landmarks
from ..parts.colours import label_image, preview
from ..parts.grids import resized
from ..parts.legend import Legend
from ..parts.measuring import colour_sums
from ..parts.result import Parts, glimpse_of
from ..parts.window import Window

FORMAT_VERSION, LABELS_FORMAT, OBJECTS_FORMAT = 1, 5, 1
NAMED = "named"  # beside the levels, which go by their numbers of factors
DAMAGE = (OSError, SyntaxError, KeyError, TypeError, ValueError, IndexError, EOFError, zipfile.BadZipFile, zlib.error)
SAME_GLIMPSE = 6  # grey levels in any cell. Saving a JPEG again changes it less
_when_used: Any = cached_property  # which mypy would take for read-only


def png(image: Image.Image, text: Mapping[str, Any] | None = None) -> bytes:
    encoded, info = io.BytesIO(), PngImagePlugin.PngInfo()
    if text is not None:
        info.add_text("xtra", json.dumps(text))
    image.save(encoded, "PNG", pnginfo=info, compress_level=1)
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
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:  # numpy's takes far longer
        for name, value in members.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, value)
    return content.getvalue()


def key_of(legend: Legend) -> str:
    return NAMED if legend.kinds else str(len(legend.names))


def unpacked(content: bytes) -> tuple[dict[str, Any], Any]:
    """The reverse of `packed`. Each array is read when it is asked for."""
    arrays = np.load(io.BytesIO(content))
    return json.loads(arrays["facts"].item()), arrays


def legend_in(facts: Mapping[str, Any]) -> Legend:
    return Legend(tuple(facts["names"]), tuple(facts["values"]), tuple(facts["kinds"]))


def note_on(content: bytes) -> dict[str, list[int]]:
    """For the manifest: the indices of the parts that a result has, and the numbers of its objects."""
    facts = unpacked(content)[0]
    return {"parts": facts["present"], "objects": facts["objects"]}


class Links(NamedTuple):
    """The files that a gallery shows, where they are as we wrote them."""

    labels: Path | None = None
    photo: Path | None = None  # a small copy, or else the overlay
    script: Path | None = None


@dataclass(eq=False, repr=False)
class SavedParts(Parts):
    """`Parts` in a folder of results. Each field is read when it is first used; `factors` is not kept."""

    name: str  # the picture's, which no other in the folder has
    file: Path | bytes  # the hidden one, or its content
    sha256: str = ""  # the picture's
    has_objects: bool = True  # the first releases did not tell them apart
    scale: float | None = None  # pixels in a millimetre
    links: Links = Links()

    @_when_used
    def _content(self) -> tuple[dict[str, Any], Any]:
        return unpacked(self.file if isinstance(self.file, bytes) else self.file.read_bytes())

    @property
    def facts(self) -> dict[str, Any]:
        return self._content[0]

    @property
    def arrays(self) -> Any:
        return self._content[1]

    def png(self, name: str) -> bytes:
        """One of the pictures that `pack_parts` stores."""
        return self.arrays[name].tobytes()

    @property
    def size(self) -> tuple[int, int]:
        return open_png(self.png("labels")).size

    @_when_used
    def labels(self) -> np.ndarray:
        return np.asarray(open_png(self.png("labels")))

    @_when_used
    def object_labels(self) -> np.ndarray:
        return np.asarray(open_png(self.png("objects"))) if self.has_objects else (self.labels > 0).view(np.uint8)

    @_when_used
    def maps(self) -> np.ndarray:
        return self.arrays["maps"] / 255

    @_when_used
    def legend(self) -> Legend:
        return legend_in(self.facts)

    @_when_used
    def legends(self) -> Sequence[Legend]:
        return [Legend(*map(tuple, legend)) for legend in self.facts["legends"]]

    @_when_used
    def level(self) -> int:
        return self.facts["level"]

    @_when_used
    def kinds(self) -> Mapping[int, str]:
        return dict(self.facts["object_kinds"])

    @_when_used
    def landmark_names(self) -> Sequence[str]:
        return self.facts.get("landmark_names", [])

    @_when_used
    def landmarks(self) -> Mapping[int, Landmarks]:
        stored = self.facts.get("landmarks", [])
        return {number: dict(zip(self.landmark_names, starmap(Landmark, points))) for number, points in stored}

    @_when_used
    def glimpse(self) -> np.ndarray | None:
        return self.arrays.get("glimpse")

    def vector(self, legend: Legend, rows: Sequence[int]) -> np.ndarray | None:
        """The mean patch `[D]` of the first of these parts that is present, or None. Row -1 is CLS."""
        vectors = self.arrays[f"vectors_{key_of(legend)}"][list(rows)]
        return next((vector for vector in vectors if vector.any()), None)

    def is_of(self, picture: Image.Image, may_turn: bool) -> bool:
        """Whether it shows what these parts were found in, as it does after an edit of the photo's metadata."""
        if self.glimpse is None or sorted(picture.size) != sorted(self.size):
            return False
        stored, now = self.glimpse.astype(int), glimpse_of(preview(picture))
        views = [np.rot90(side, turns) for side in (now, now[::-1]) for turns in range(4)] if may_turn else [now]
        return any(view.shape == stored.shape and np.abs(view - stored).max() <= SAME_GLIMPSE for view in views)


def in_turn(results: Sequence[SavedParts], title: str) -> Iterator[SavedParts]:
    """With a progress bar. Each comes as a copy, so that what is read from it does not stay in memory."""
    return map(dataclasses.replace, progress(results, title))


def pack_parts(parts: Parts, picture: Image.Image, sha256: str) -> bytes:
    """The hidden file, from the predictor's result, its picture, and the hash of that picture's file."""
    first = next(i for i, legend in enumerate(parts.legends) if len(legend.names) <= 256)
    legends, sketches = parts.legends[first:], parts.sketches[first:]
    sums = colour_sums(picture, parts.indices, parts.object_labels)
    facts: dict[str, Any] = {
        **parts.legend._asdict(),
        "present": np.unique(sums[:, 1]).tolist(),
        "objects": np.unique(sums[:, 0]).tolist(),
        "object_kinds": list(parts.kinds.items()),
        "level": parts.level - first,
        "legends": legends,
        "shown": [(np.flatnonzero(np.bincount(each.ravel())[1:]) + 1).tolist() for each in sketches],
    }
    if parts.landmark_names:
        facts["landmark_names"] = parts.landmark_names
        facts["landmarks"] = [(number, list(each.values())) for number, each in parts.landmarks.items()]
    arrays: dict[str, Any] = {
        "labels": labels_png(parts.label_image(), sha256),
        "objects": png(label_image(parts.object_labels), {"format": OBJECTS_FORMAT}),
        "maps": np.round(255 * parts.maps).astype(np.uint8),
        "colour_sums": sums,
        "glimpse": parts.glimpse,
        "sketch_objects": grey_png(resized(parts.object_labels, sketches[0].shape[::-1])),
    }
    for i, (legend, sketch, vectors) in enumerate(zip(legends, sketches, parts.vectors[first:])):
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
    facts, arrays = unpacked(content)
    return [Window(tuple(box), arrays[str(i)], *rest) for i, (box, *rest) in enumerate(facts["windows"])]
