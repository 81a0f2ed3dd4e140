"""Recognising and reading annotated data sets as they are distributed."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from .._files import read_text
from ..errors import XtraError, first_line
from .annotated import IGNORE, AnnotatedSet, Sample
from .coco import find_coco_files, read_part_polygons
from .discovery import pictures_in

TRAIN_NAMES = ("train", "training")
TEST_NAMES = ("val", "validation", "valid", "test")
VOID = 255
EXPECTED = (
    "ImageFolder (train/CLASS/ and val/CLASS/), CUB-200-2011 (images.txt, train_test_split.txt, images/), "
    "ADE20K (images/validation/ and annotations/validation/), or COCO-style part polygons (a .json file)"
)


def read_dataset(root: str | os.PathLike[str], ignore_label: int | None = None) -> AnnotatedSet:
    """Read a data set in any known layout. `ignore_label` is a mask value to leave out."""
    root = Path(root)
    if not root.is_dir():
        raise XtraError(f"No such folder: {root}.")
    for inner in ("CUB_200_2011", "ADEChallengeData2016"):  # the folders that their archives unpack to
        if (root / inner).is_dir():
            root = root / inner
    if (root / "images.txt").is_file():
        data = _read_cub(root)
    elif files := find_coco_files(root):
        data = read_part_polygons(root, files, ignore_label)
    elif (root / "images").is_dir() and (root / "annotations").is_dir():
        data = _read_ade20k(root, ignore_label)
    else:
        data = _read_image_folder(root)
    if not data.test:
        raise XtraError(f"{root} has no pictures to score in a known layout. Expected {EXPECTED}.")
    return data


def _split(root: Path, names: Sequence[str]) -> Path | None:
    return next((root / name for name in names if (root / name).is_dir()), None)


def _read_image_folder(root: Path) -> AnnotatedSet:
    train, test = _split(root, TRAIN_NAMES), _split(root, TEST_NAMES)
    if train is None and test is None:
        test = root
    splits = [
        [(path, path.relative_to(folder).parts[0]) for path in pictures_in(folder) if path.parent != folder]
        if folder
        else []
        for folder in (train, test)
    ]
    labels = {name: i for i, name in enumerate(sorted({name for split in splits for _, name in split}))}
    train_samples, test_samples = ([Sample(path, labels[name]) for path, name in split] for split in splits)
    return AnnotatedSet("ImageFolder", train_samples, test_samples)


def _rows(path: Path, *columns: Callable[[str], Any]) -> list[list[Any]]:
    """The lines of a text table. The last column takes the rest of the line, spaces and all."""
    rows = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            try:
                fields = line.strip().split(maxsplit=len(columns) - 1)
                rows.append([convert(text) for convert, text in zip(columns, fields, strict=True)])
            except ValueError:
                kinds = ", ".join(column.__name__ for column in columns)
                raise XtraError(f"{path}, line {number}: expected {kinds}; got {line.strip()!r}.") from None
    return rows


def _read_cub(root: Path) -> AnnotatedSet:
    is_train = dict(_rows(root / "train_test_split.txt", int, int))
    labels = dict(_rows(root / "image_class_labels.txt", int, int))
    boxes = {
        i: np.array([[x, y], [x + w, y + h]])
        for i, x, y, w, h in _rows(root / "bounding_boxes.txt", int, float, float, float, float)
    }
    locations = _rows(root / "parts" / "part_locs.txt", int, int, float, float, float)
    count = max((row[1] for row in locations), default=0)
    keypoints: dict[int, np.ndarray] = defaultdict(lambda: np.full((count, 2), np.nan))
    for i, part, x, y, visible in locations:
        if visible:
            keypoints[i][part - 1] = x, y
    splits: tuple[list[Sample], list[Sample]] = ([], [])
    for i, name in _rows(root / "images.txt", int, str):
        for table, file in ((is_train, "train_test_split"), (labels, "image_class_labels"), (boxes, "bounding_boxes")):
            if i not in table:
                raise XtraError(f"Image {i} of {root / 'images.txt'} is missing from {file}.txt.")
        path = root / "images" / name.replace("\\", "/")
        splits[not is_train[i]].append(Sample(path, labels[i] - 1, keypoints=keypoints[i], box=boxes[i]))
    return AnnotatedSet("CUB-200-2011", *splits)


def _read_label_file(path: Path, ignore_label: int | None) -> np.ndarray:
    try:
        with Image.open(path) as image:
            mask = np.asarray(image).astype(np.int32)
    except OSError as error:
        raise XtraError(f"Cannot read the annotation {path}: {error.strerror or first_line(error)}.") from error
    if mask.ndim == 3 and (mask[..., :3] == mask[..., :1]).all():
        mask = mask[..., 0]
    if mask.ndim != 2:
        raise XtraError(f"{path} holds colours; expected one label for each pixel (a grey or palette PNG).")
    return np.where((mask == VOID) | (mask == ignore_label), IGNORE, mask)


def _class_names(root: Path) -> dict[int, str]:
    """From ADE20K's own table, or from classes.txt with a name or "label name" on each line."""
    if (root / "objectInfo150.txt").is_file():
        rows = [line.split(maxsplit=4) for line in read_text(root / "objectInfo150.txt").split("\n")]
        return {int(row[0]): row[-1].strip() for row in rows if row and row[0].isdigit()}
    if not (root / "classes.txt").is_file():
        return {}
    rows = [line.strip().split(maxsplit=1) for line in read_text(root / "classes.txt").split("\n") if line.strip()]
    if all(len(row) == 2 and row[0].isdigit() for row in rows):
        return {int(label): name for label, name in rows}
    return {label: " ".join(row) for label, row in enumerate(rows)}


def _read_ade20k(root: Path, ignore_label: int | None) -> AnnotatedSet:
    if ignore_label is None and (root / "objectInfo150.txt").is_file():
        ignore_label = 0
    splits: tuple[list[Sample], list[Sample]] = ([], [])
    for samples, split_names in zip(splits, (TRAIN_NAMES, TEST_NAMES)):
        folder = _split(root / "images", split_names)
        for path in pictures_in(folder) if folder else []:
            mask = (root / "annotations" / path.relative_to(root / "images")).with_suffix(".png")
            if not mask.is_file():
                raise XtraError(f"{path} has no annotation; expected {mask}.")
            samples.append(Sample(path, read_mask=partial(_read_label_file, mask, ignore_label)))
    names = _class_names(root)
    masks = (sample.read_mask() for sample in splits[0] + splits[1] if sample.read_mask)
    largest = max(names) if names else max((int(mask.max()) for mask in masks), default=0)
    return AnnotatedSet("ADE20K", *splits, [names.get(i, str(i)) for i in range(largest + 1)], ignore_label)
