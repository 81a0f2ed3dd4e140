"""A video's tables, and what its page shows: the paths, and the moments to check."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from ..outputs.measurements import Distance, columns_for, object_rows
from ..outputs.tables import as_text
from ..parts.legend import Legend
from ..parts.measuring import colour_sums
from ..parts.result import Parts

FRONT = re.compile("head|snout|nose|beak|bill|mouth|muzzle|eye|face|front$|anterior", re.IGNORECASE)
BACK = re.compile("tail|abdomen|rump|back$|posterior", re.IGNORECASE)
MAX_PATH, MAX_MOMENTS = 2000, 500
PAUSE = 5  # frames that were read. A shorter break does not end a moment
Record = dict[str, Any]  # of one frame, as JSON values


def columns_of(legend: Legend, distances: Sequence[Distance]) -> list[str]:
    *usual, check = columns_for(legend, distances)
    return ["frame", "time", *usual, "heading", check]


def heading(places: Mapping[str, complex], centre: complex) -> float | None:
    """In degrees anticlockwise from the right, if the names of an object's landmarks or parts tell its front."""
    front, back = ([at for name, at in places.items() if words.search(name)] for words in (FRONT, BACK))
    if not front and not back:
        return None
    way = np.mean(front or [centre]) - np.mean(back or [centre])
    return round(math.degrees(math.atan2(-way.imag, way.real)), 1) % 360 if abs(way) > 1 else None


def record_of(parts: Parts, name: str, scale: float | None, distances: Sequence[Distance]) -> Record:
    assert isinstance(parts.picture, Image.Image)
    rows, centres = [], {}
    sums = colour_sums(parts.picture, parts.indices, parts.object_labels)
    when = {"frame": parts.frame, "time": "" if parts.time is None else f"{parts.time:.4f}"}
    for specimen, own in object_rows(parts, name, sums, scale, distances):
        number = own[""]["object"]
        centres[number] = [round(value, 1) for value in specimen.whole.centre]
        places = {key: complex(*each.centre) for key, each in specimen.parts.items() if each}
        places |= {key: complex(*at[:2]) for key, at in parts.landmarks.get(number, {}).items() if not at.is_doubtful}
        own[""]["heading"] = heading(places, complex(*specimen.whole.centre))
        for part, row in own.items():
            reasons = [*parts.doubts[number] * (not part), *specimen.doubts.get(part, [])]
            rows.append(when | row | {"check": as_text(", ".join(reasons))})
    landmarks = [(number, list(each.values())) for number, each in parts.landmarks.items()]
    objects = [(number, centres.get(number), doubts) for number, doubts in parts.doubts.items()]
    return {"frame": parts.frame, "rows": rows, "landmarks": landmarks, "objects": objects}


def summary_of(records: Iterable[Record], total: int, count: int | None) -> dict[str, Any]:
    """For the page, from so many frames' records. Its size does not grow with theirs."""
    paths: dict[int, list[Any]] = defaultdict(list)
    moments: list[dict[str, Any]] = []
    ongoing: dict[str, dict[str, Any]] = {}
    for step, record in enumerate(records):
        centres = {number: centre for number, centre, _ in record["objects"]}
        reasons = {f"Object {number}: {doubt}" for number, _, doubts in record["objects"] for doubt in doubts}
        reasons = {each for each in reasons if not _is_repeat(each)}
        for number in {*paths, *centres}:
            reasons |= set() if number in centres else {f"Object {number}: not seen"}
            if step % math.ceil(total / MAX_PATH) == 0 or number not in paths:
                paths[number].append([round(record["at"], 3), *(centres.get(number) or [None, None])])
        if count and len(paths) < count:
            reasons.add(f"Fewer than {count} objects have been found")
        for reason in sorted(reasons):
            if reason not in ongoing or step - ongoing[reason]["step"] > PAUSE:
                ongoing[reason] = {"what": reason, "first": record["frame"], "at": record["at"]}
                moments.append(ongoing[reason])
            ongoing[reason] |= {"step": step, "last": record["frame"]}
    longest = sorted(moments, key=lambda each: each["first"] - each["last"])[:MAX_MOMENTS]
    return {
        "paths": sorted(paths.items()),
        "moments": sorted(longest, key=lambda each: each["first"]),
        "all": len(moments),
    }


def _is_repeat(reason: str) -> bool:
    """Both of two objects tell of their contact."""
    numbers = list(map(int, re.findall(r"\d+", reason)))
    return numbers != sorted(numbers)
