"""Label files of formats 1 to 4. A private chunk held all that is now in a picture's hidden result."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from ...parts.legend import Legend
from ...parts.result import Parts, glimpse_of
from ..saved import grey_png, key_of, labels_png, legend_in, open_png, packed, unpacked

CHUNK = b"xtRa"
KEPT_FACTS = ("names", "values", "kinds", "present", "objects", "object_kinds", "level", "legends", "shown")


def text_of(labels: Path) -> dict[str, Any]:
    with PngImagePlugin.PngImageFile(labels) as image:  # Image.open would warn of a large one
        return dict(json.loads(image.info["xtra"]))


def chunk_of(labels: Path) -> tuple[dict[str, Any], Any]:
    with PngImagePlugin.PngImageFile(labels) as image:
        return unpacked(next((chunk[1] for chunk in image.private_chunks if chunk[0] == CHUNK), b""))


def _as_format_4(facts: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Before that there were no objects and no kinds, and the levels made one tree."""
    own = Legend(tuple(facts["names"]), tuple(facts["values"]))
    counts = [len(colours) // 6 for colours in facts["colours"]]
    sketches = [np.asarray(open_png(arrays.pop("sketch").tobytes()))]
    for parents in facts["parents"]:
        sketches.append(np.array(parents, np.uint8)[sketches[-1]])
    facts["legends"] = [own if count == len(own.names) else Legend.unnamed(count) for count in counts]
    facts["shown"] = [np.setdiff1d(sketch, [0]).tolist() for sketch in sketches]
    facts |= {"kinds": [], "objects": [1] if facts["present"] else [], "object_kinds": []}
    vectors = arrays.pop("vectors")
    is_kept = np.isin(np.arange(len(vectors)), [0, *facts["present"], len(vectors) - 1])
    arrays[f"vectors_{key_of(own)}"] = np.where(is_kept[:, None], vectors, 0)
    arrays |= {f"sketch_{level}": grey_png(sketch) for level, sketch in enumerate(sketches)}


def as_result(labels: Path, sha256: str, objects: Path | None = None, photo: Path | None = None) -> bytes:
    """The content of a hidden result, from a picture's label file, its objects and its copy for the gallery."""
    facts, members = chunk_of(labels)
    arrays = {name: members[name] for name in members if name != "facts"}
    if "legends" not in facts:
        _as_format_4(facts, arrays)
    parts = Parts(np.asarray(open_png(labels.read_bytes())), np.zeros(0), np.zeros(0), legend=legend_in(facts))
    arrays["labels"] = labels_png(parts.label_image(), sha256)
    if objects is not None:
        arrays["objects"] = objects.read_bytes()
    if photo is not None:
        with Image.open(photo) as shrunk:
            arrays["glimpse"] = glimpse_of(shrunk)
    return packed({key: facts[key] for key in KEPT_FACTS}, arrays)
