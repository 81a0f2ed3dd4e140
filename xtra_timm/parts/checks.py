"""Which measurements a person should check, and why."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from .measuring import Measures
from .regions import Region

THIN = 0.016  # of its object's length. The outline's error is then a large share of the area
SURE = 0.7  # a map's value
SURE_LENGTH = 0.7  # of a part's length, that the model should be sure of
MIN_CELLS = 1.5  # of the map, across a part. With fewer the map is too coarse to tell
ODD = (1.2, 3.5)  # an odd size differs from the usual by this factor, and by so many standard deviations
ENOUGH = 5  # sizes, to know the usual one
STRAY = 0.05  # of an object's area


class Specimen(NamedTuple):
    picture: str
    whole: Measures
    parts: Mapping[str, Measures | None]  # those that were taught; None for one that it lacks
    doubts: Mapping[str, list[str]]  # by part: see `doubts_about`


def doubts_about(part: Region, whole: Measures, soft: np.ndarray, size: tuple[int, int]) -> list[str]:
    """From its own pixels, and from its map `[h, w]`, which spans a picture of this size."""
    thickness = 2 * part.area / np.count_nonzero(part.mask & ~ndimage.binary_erosion(part.mask))
    if thickness < THIN * whole.length:
        return ["too thin to measure well"]
    if thickness < MIN_CELLS * size[0] / soft.shape[1]:
        return []
    step = max(1, int(thickness) // 16)
    y, x = np.array(part.mask[::step, ::step].nonzero()) * step + [[part.box[1] + 0.5], [part.box[0] + 0.5]]
    cells = y * soft.shape[0] / size[1] - 0.5, x * soft.shape[1] / size[0] - 0.5
    along = x * np.cos(np.radians(whole.angle)) - y * np.sin(np.radians(whole.angle))
    sure = along[ndimage.map_coordinates(soft, cells, order=1, mode="nearest") > SURE]
    return [] if len(sure) and np.ptp(sure) >= SURE_LENGTH * np.ptp(along) else ["the model is unsure where it ends"]


def _odd(sizes: Mapping[int, float]) -> Iterator[tuple[int, float]]:
    """The key of each odd one, and its ratio to the median."""
    if len(sizes) >= ENOUGH:
        logs = np.log(list(sizes.values()))
        logs -= np.median(logs)
        limit = max(np.log(ODD[0]), ODD[1] * 1.4826 * np.median(np.abs(logs)))
        yield from ((key, float(np.exp(log))) for key, log in zip(sizes, logs) if abs(log) > limit)


def reasons_for(specimens: Sequence[Specimen]) -> list[dict[str, list[str]]]:
    """For each, by part; the whole has the empty name.

    A part is compared, as a share of its object, with those of all the specimens. An object is compared with the
    others in its picture.
    """
    reasons: list[dict[str, list[str]]] = [defaultdict(list) for _ in specimens]
    sizes: dict[tuple[str, str, str], dict[int, float]] = defaultdict(dict)
    for i, (picture, whole, parts, doubts) in enumerate(specimens):
        sizes[picture, "", "area {:.1f} times that of the picture's other objects"][i] = whole.area
        reasons[i][""] += doubts.get("", [])
        if whole.stray_area > STRAY * whole.area:
            reasons[i][""].append("stray pieces")
        for name, part in parts.items():
            reasons[i][name] += ["missing"] if part is None else doubts[name]
            if part is not None:
                sizes["", name, "area {:.1f} times the usual for its object"][i] = part.area / whole.area
                sizes["", name, "length {:.1f} times the usual for its object"][i] = part.length / whole.length
    for (_, name, words), group in sizes.items():
        for i, ratio in _odd(group):
            reasons[i][name].append(words.format(ratio))
    return reasons
