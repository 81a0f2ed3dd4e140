"""Labels for some of a collection's pictures, as annotation tools save them."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import XtraError
from ..io.discovery import Found, find_pictures
from .annotated import IGNORE, AnnotatedSet, Sample
from .coco import is_coco, read_coco_file
from .coco_parts import polygons_as_masks
from .coco_records import parse_json
from .labelme import is_labelme, read_labelme
from .loose_masks import read_loose_masks
from .matching import PictureFinder

EXPECTED = "COCO JSON, LabelMe's JSON, or a folder of those or of masks named after the pictures"
HELD_OUT = 5  # one picture in so many


class NoLabels(XtraError):
    """Nothing in a folder is a label."""


class Labels(NamedTuple):
    samples: list[Sample]  # their masks hold indices into the names
    names: list[str]  # the background first
    values: list[int]  # that stand for the names in the user's index masks; otherwise 0, 1, 2, ...
    files: list[Path]


def _json_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if path.suffix.lower() == ".json" else []
    hidden = (".", "__MACOSX")
    return [
        file
        for file in sorted(path.rglob("*.[jJ][sS][oO][nN]"))
        if not any(part.startswith(hidden) for part in file.relative_to(path).parts)
    ]


def _renumbered(sample: Sample, table: np.ndarray) -> np.ndarray:
    assert sample.read_mask is not None
    return table[sample.read_mask()]


def _read_coco(files: list[Path], finder: PictureFinder, ignore_label: int | None) -> Labels:
    """A picture without annotations has not been labelled yet. A category without any, as Roboflow adds, is no part."""
    contents = {str(file): read_coco_file(file.parent, file, finder, annotated_only=True) for file in files}
    if not any(content.images for content in contents.values()):
        raise XtraError(f"{files[0]} has no annotations.")
    samples, names = polygons_as_masks(contents, {str(file): file for file in files}, ignore_label, merge_sides=False)
    used = {c.categories[a["category_id"]] for c in contents.values() for image in c.images for a in image.annotations}
    ignored = {name for c in contents.values() for key, name in c.categories.items() if key == ignore_label}
    kept = [name for name in names if name == names[0] or name in used - ignored]
    table = np.array([*(kept.index(name) if name in kept else IGNORE for name in names), IGNORE], np.int32)
    flat = [sample for split in samples.values() for sample in split]
    return Labels(
        [replace(s, read_mask=partial(_renumbered, s, table)) for s in flat], kept, list(range(len(kept))), files
    )


def read_labels(source: str | os.PathLike[str], pictures: Sequence[Found], ignore_label: int | None = None) -> Labels:
    """The labels in a file or a folder, each joined to its picture. Left and right parts stay apart."""
    path = Path(source)
    if not path.exists():
        raise XtraError(f"No such file or folder: {path}.")
    jsons, finder = _json_files(path), PictureFinder(pictures)
    if files := [file for file in jsons if is_coco(file)]:
        labels = _read_coco(files, finder, ignore_label)
    elif files := [file for file in jsons if is_labelme(file)]:
        samples, names = read_labelme(files, finder)
        labels = Labels(samples, names, list(range(len(names))), files)
    elif path.is_file() and jsons:
        parse_json(path)  # to say so if it is not JSON at all
        raise XtraError(f"{path} has neither COCO's 'annotations' nor LabelMe's 'shapes'. Expected {EXPECTED}.")
    elif found := read_loose_masks(path, pictures, ignore_label):
        labels = Labels(*found)
    else:
        raise NoLabels(f"There are no labels for these pictures in {path}. Expected {EXPECTED}.")
    paths = [sample.path for sample in labels.samples]
    if twice := [picture for picture, count in Counter(paths).items() if count > 1]:
        raise XtraError(f"{twice[0]} is labelled twice in {path}. Keep one of its labels.")
    if len(labels.names) < 2:
        raise XtraError(f"The labels in {path} show nothing but background.")
    return labels


def labelled_set(root: Path, source: Path, ignore_label: int | None) -> AnnotatedSet:
    """Labels without a split, as a data set: every fifth picture, from the first, is held out."""
    labels = read_labels(source, find_pictures([root]), ignore_label)
    if len(labels.samples) < 2:
        raise XtraError("Training needs at least two labelled pictures, as one is held out. See `xtra fit --labels`.")
    train = [sample for i, sample in enumerate(labels.samples) if i % HELD_OUT]
    return AnnotatedSet("labels", train, labels.samples[::HELD_OUT], labels.names, train_annotations=labels.files)
