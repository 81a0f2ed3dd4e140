"""Changes to the content of one LabelMe file. Each leaves alone what it is not about, since LabelMe edits it too."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from ..annotations.labelme import MARKS
from ..annotations.records import plain_name
from ..annotations.shapes import BACKGROUND
from ..io.discovery import fold
from ..io.manifest import digest

ACCEPTED = "accepted"  # the description of a shape that holds the model's result
CHECKSUM = "accepted_checksum"  # of all the shapes that were accepted together. LabelMe keeps fields that it lacks
Content = dict[str, Any]
Shape = dict[str, Any]


def _key(shape: Shape) -> str:
    """It stays the same when LabelMe saves the shape again."""
    points = np.array(shape["points"], float).round(2).tolist()
    return digest([shape["label"], shape.get("shape_type") or "polygon", points])


def _checksum(shapes: Sequence[Shape]) -> str:
    return digest(sorted(map(_key, shapes)))


def as_accepted(shapes: Sequence[Shape]) -> list[Shape]:
    stamp = {"description": ACCEPTED, CHECKSUM: _checksum(shapes)}
    return [shape | stamp for shape in shapes]


def split(content: Content) -> tuple[list[Shape], list[Shape]]:
    """The model's accepted shapes, and the user's. A result that was corrected in LabelMe is the user's."""
    tagged = [shape for shape in content["shapes"] if shape.get("description") == ACCEPTED]
    stamps = {shape.get(CHECKSUM) for shape in tagged}
    intact = {each for each in stamps if each in (None, _checksum([s for s in tagged if s.get(CHECKSUM) == each]))}
    accepted = [shape for shape in tagged if shape.get(CHECKSUM) in intact]
    return accepted, [shape for shape in content["shapes"] if shape not in accepted]


def is_flagged(content: Content) -> bool:
    """Whether all that is not marked is background."""
    return bool((content.get("flags") or {}).get(BACKGROUND))


def with_shapes(content: Content, shapes: list[Shape], flagged: bool | None = None) -> Content:
    """By default, a first shape takes back that the picture shows nothing."""
    if flagged is None:
        flagged = is_flagged(content) and bool(content["shapes"])
    return content | {"shapes": shapes, "flags": (content.get("flags") or {}) | {BACKGROUND: flagged}}


def _dense(points: np.ndarray) -> np.ndarray:
    """A path `[N, 2]` with further points between its own."""
    steps = np.linspace(0, len(points) - 1, 20 * len(points))
    return np.stack([np.interp(steps, range(len(points)), axis) for axis in points.T], axis=1)


def erased(content: Content, path: np.ndarray, reach: float) -> Content:
    """Without the marks within `reach` pixels of a path `[N, 2]`. If there are any, an acceptance goes too."""
    near, drawn = KDTree(_dense(path)), split(content)[1]

    def is_hit(shape: Shape) -> bool:
        return (
            shape.get("shape_type") in MARKS and near.query(_dense(np.array(shape["points"], float)))[0].min() < reach
        )

    kept = [shape for shape in drawn if not is_hit(shape)]
    return content if len(kept) == len(drawn) else with_shapes(content, kept)


def specimen_of(shape: Shape) -> int:
    return group if isinstance(group := shape.get("group_id"), int) else 1


def is_landmark(shape: Shape, name: str, specimen: int) -> bool:
    is_named_so = fold(plain_name(str(shape["label"]))) == fold(name)
    return shape.get("shape_type") == "point" and is_named_so and specimen_of(shape) == specimen


def relabelled(content: Content, old: str, new: str | None) -> Content:
    """With a part's shapes under another name; or without them, if that is None."""

    def is_old(shape: Shape) -> bool:
        return fold(plain_name(str(shape["label"]))) == fold(old)

    def changed(shapes: list[Shape]) -> list[Shape]:
        return [shape | {"label": new} if is_old(shape) else shape for shape in shapes if new or not is_old(shape)]

    if not any(map(is_old, content["shapes"])):
        return content
    accepted, drawn = split(content)
    return content | {"shapes": as_accepted(changed(accepted)) + changed(drawn)}


def _lacking(shapes: Sequence[Shape], others: Sequence[Shape]) -> dict[int, Shape]:
    """Those of the shapes that the others lack, by their places. Each of the others stands for one."""
    keys, lacking = list(map(_key, others)), {}
    for place, shape in enumerate(shapes):
        if (key := _key(shape)) in keys:
            keys.remove(key)
        else:
            lacking[place] = shape
    return lacking


def undone(now: Content, before: Content, after: Content) -> Content:
    """The content as it is now, less the one change that led from `before` to `after`."""
    added, removed = _lacking(after["shapes"], before["shapes"]), _lacking(before["shapes"], after["shapes"])
    shapes = list(_lacking(now["shapes"], list(added.values())).values())
    is_latest = _checksum(now["shapes"]) == _checksum(after["shapes"]) and is_flagged(now) == is_flagged(after)
    outdated = [] if is_latest else split(before)[0]  # an acceptance does not hold for marks that came after it
    for place, shape in removed.items():
        if shape not in outdated:
            shapes.insert(place, shape)
    if is_latest:
        return with_shapes(now, shapes, is_flagged(before))
    return with_shapes(now, shapes, is_flagged(now) and is_flagged(before) == is_flagged(after) and not removed)
