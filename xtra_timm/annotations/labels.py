"""From label files to samples: one list of parts, and each record on its picture."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..errors import UnreadablePicture, XtraError, some
from ..io.discovery import Found, fold
from ..io.progress import in_threads
from .matching import Pair, pair_up
from .orientation import drawn_upright
from .records import LabelOptions, Record
from .sample import Sample
from .shapes import BACKGROUND, IGNORE, VOID, Size, paint
from .sources import LabelSource

MAX_COUNTED = 300  # masks, for the shares that are printed


class LabelledSet(NamedTuple):
    samples: list[Sample]  # their masks hold indices into the names
    names: list[str]  # the background first
    values: list[int]  # that stand for the names in the user's index masks; otherwise 0, 1, 2, ...
    files: list[Path]  # each sample's
    lists: list[Path]  # that gave the names
    used: list[set[int]]  # the labels in each sample
    blank: int  # the number of pictures that were left out as not labelled yet


def without_side(name: str) -> str:
    """The one name of "front_left_door" and "front_right_door"."""
    words = re.split(r"[\s_-]+", name)
    kept = [word for word in words if word.lower() not in ("left", "right")]
    return "_".join(kept) if 0 < len(kept) < len(words) else name


def _stretched_mask(record: Record, labels: Mapping[str, int], size: Size) -> np.ndarray:
    assert record.read_mask is not None
    mask = record.read_mask(labels)
    return mask if mask.shape == size[::-1] else np.array(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST))


def _sample(pair: Pair, labels: Mapping[str, int], names: Sequence[str], upright: bool) -> Sample:
    record = pair.record
    if record.read_mask is not None:
        return Sample(pair.picture, read_mask=partial(_stretched_mask, record, labels), upright=upright)
    sparse = not record.rest_is_background or any(shape.form == "mark" for shape in record.shapes)
    of_parts = [shape._replace(name=names[labels[shape.name]]) for shape in record.shapes if labels[shape.name] > 0]
    read_mask = partial(paint, record.shapes, labels, 0 if record.rest_is_background else IGNORE)
    return Sample(pair.picture, read_mask=read_mask, shapes=of_parts, upright=upright, sparse=sparse)


def join(
    source: LabelSource, format_name: str, files: Sequence[Path], all_names: bool, merge_sides: bool = False
) -> LabelledSet:
    """Names that differ only in case are one part. With `all_names`, so is a name that is listed and never used."""
    contents, reading = source.read(format_name, files), source.reading
    matched = pair_up(contents.records, source.locator, reading)
    pairs = [pair for pair in matched if reading.keep_blank or not pair.record.is_blank]
    used = {name for pair in pairs for name in pair.record.names}
    if used <= {BACKGROUND, VOID}:
        raise XtraError(f"The labels in {source.path} show nothing but background.")
    if "" in used:
        raise XtraError(f"A part in {source.path} has no name.")
    names, labels, by_spelling = [contents.background], {BACKGROUND: 0, VOID: IGNORE}, dict[str, int]()
    for name in contents.names:
        if name not in labels and (all_names or name in used):
            part = without_side(name) if merge_sides else name
            labels[name] = by_spelling.setdefault(fold(part), len(names))
            names += [part] * (labels[name] == len(names))
    values = [contents.values.get(name, 0) for name in (BACKGROUND, *names[1:])]
    if values[0] != 0 or len(set(values)) < len(values):
        values = list(range(len(names)))
    samples = [_sample(pair, labels, names, upright) for pair, upright in zip(pairs, drawn_upright(pairs, reading))]
    shown = [{labels[name] for name in pair.record.names} for pair in pairs]
    sources = [pair.record.file for pair in pairs]
    return LabelledSet(samples, names, values, sources, contents.lists, shown, len(matched) - len(pairs))


def check_outlined(samples: Sequence[Sample], where: os.PathLike[str]) -> None:
    if {shape.form for sample in samples for shape in sample.shapes} == {"box"}:
        raise XtraError(f"The annotations in {where} are boxes without a segmentation, and this needs masks.")


def read_labels(
    source: str | os.PathLike[str], pictures: Sequence[Found], reading: LabelOptions | None = None
) -> LabelledSet:
    """The labels in a file or a folder, for any few of the pictures."""
    found = LabelSource(Path(source), pictures, reading or LabelOptions())
    labels = join(found, *found.find(), all_names=False)
    check_outlined(labels.samples, found.path)
    return labels._replace(names=[BACKGROUND if labels.names[0] == "0" else labels.names[0], *labels.names[1:]])


def describe(labels: LabelledSet) -> str:
    """What was read: the files, the number of pictures, and each part with its share of the pixels."""
    samples, names = labels.samples, labels.names

    def count(sample: Sample) -> np.ndarray:
        with suppress(UnreadablePicture):  # whoever loads it will skip it or stop
            return np.bincount(sample.load_mask().ravel() + 1, minlength=len(names) + 1)
        return np.zeros(len(names) + 1, int)

    counted = samples[:: -(-len(samples) // MAX_COUNTED)]
    unknown, *counts = totals = np.sum(in_threads(count, counted, "Counting pixels"), axis=0)
    rows = [*zip(names, counts), *([("(unknown)", unknown)] if unknown else [])]
    width = max(len(name) for name, _ in rows)
    lines = [f"Read the labels of {len(samples)} picture(s) from {some(list(dict.fromkeys(labels.files)))}."]
    if labels.lists:
        lines.append(f"The names are from {some(labels.lists)}.")
    if labels.blank:
        lines.append(
            f"Left out {labels.blank} picture(s) whose labels are blank. With --keep-blank they teach background."
        )
    lines.append("Shares of the pixels" + (f", in {len(counted)} of them:" if len(counted) < len(samples) else ":"))
    return "\n".join([*lines, *(f"  {name:<{width}}  {pixels / max(1, totals.sum()):7.2%}" for name, pixels in rows)])
