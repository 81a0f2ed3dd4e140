"""Recognising annotated data sets as they are distributed, and telling their splits apart."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import XtraError, some
from ..io.discovery import Found, pictures_in, without_masks
from ..io.progress import warn
from .cub import read_cub
from .image_folder import read_image_folder
from .labels import LabelledSet, check_outlined, join
from .records import LabelOptions
from .sample import AnnotatedSet
from .sources import LabelSource, NoLabels
from .splits import TEST_NAMES, TRAIN_NAMES, split_words

EXPECTED = (
    "ImageFolder (train/CLASS/ and val/CLASS/), CUB-200-2011 (images.txt, train_test_split.txt, images/), "
    "ADE20K (images/validation/ and annotations/validation/), COCO's or LabelMe's JSON, or YOLO's text files"
)
LAYOUTS = {"coco": "COCO polygons", "labelme": "LabelMe", "yolo": "YOLO", "masks": "ADE20K"}
# Labels lie in these, at the top or in a split's folder. A folder of classes is not searched file by file.
SIGNS = ("annotations", "labels", "masks", "Segmentation*", "*.json", "*.yaml", "*_mask.png")
HELD_OUT = 5  # one picture in so many


def _split_of(path: Path, root: Path, by_name: bool) -> str | None:
    """From a file's folder, as in train/_annotations.coco.json; or first from its name, if it is `by_name`."""
    words = (by_name and split_words(path.stem)) or split_words(str(path.parent.relative_to(root)))
    return words.pop() if len(words) == 1 else None


def _split_files(root: Path, format_name: str, files: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The files to train on, and those to score. Without a split to score, all are scored."""
    by_split = defaultdict(list)
    for file in files:
        by_split[_split_of(file, root, format_name == "coco")].append(file)
    test = next((by_split[name] for name in TEST_NAMES if by_split[name]), [])
    train = [file for name in TRAIN_NAMES for file in by_split[name] if test]
    for split in (train, test or files):
        if format_name == "coco" and len(split) > 1:
            raise XtraError(f"{some(split)} are all of one split. Choose with a pattern, such as --only '*2017*'.")
    return train, test or list(files)


def _find_labels(root: Path, reading: LabelOptions) -> tuple[LabelSource, str, list[Path]]:
    pictures = [Found(path, path.relative_to(root)) for path in without_masks(pictures_in(root), root)]
    if (root / "objectInfo150.txt").is_file() and reading.ignore_label is None:
        reading = replace(reading, ignore_label=0)
    source = LabelSource(root, pictures, reading)
    jsons = [file for file in source.files if file.suffix == ".json"]
    if not reading.only and any(file.is_relative_to(root / "annotations") and split_words(file.stem) for file in jsons):
        source.files = jsons  # published sets add masks that were made from their polygons
    return source, *source.find()


def _check_every_photo_has_a_mask(source: LabelSource, files: Sequence[Path], labels: LabelledSet) -> None:
    splits = {_split_of(file, source.path, by_name=False) for file in files}
    labelled = {sample.path for sample in labels.samples} | set(files)
    for found in source.pictures:
        if found.path not in labelled and _split_of(found.path, source.path, by_name=False) in splits:
            raise XtraError(f"{found.path} has no annotation; expected a mask named {found.path.stem}.png.")


def hold_out(labels: LabelledSet) -> AnnotatedSet:
    """Labels without a split, as a data set: every fifth picture, from the first, is held out."""
    if len(labels.samples) < 2:
        raise XtraError("Training needs at least two labelled pictures, as one is held out. See `xtra fit --labels`.")
    train = [sample for i, sample in enumerate(labels.samples) if i % HELD_OUT]
    files = list(dict.fromkeys(labels.files))
    return AnnotatedSet("labels", train, labels.samples[::HELD_OUT], labels.names, train_annotations=files)


def read_splits(root: Path, reading: LabelOptions, merge_sides: bool = False) -> tuple[AnnotatedSet, LabelledSet]:
    """Masks or shapes in their splits, and all as they were read. A set that has splits is taken to be finished."""
    source, format_name, files = _find_labels(root, reading)
    train_files, test_files = _split_files(root, format_name, files)
    has_splits = _split_of(test_files[0], root, format_name == "coco") in TEST_NAMES
    source.reading = replace(source.reading, keep_blank=reading.keep_blank or has_splits)
    labels = join(source, format_name, train_files + test_files, all_names=True, merge_sides=merge_sides)
    if has_splits and format_name == "masks":
        _check_every_photo_has_a_mask(source, train_files + test_files, labels)
    in_train = set(train_files)
    rows = list(zip(labels.samples, labels.used, labels.files))
    train, test = ([row for row in rows if (row[2] in in_train) == wanted] for wanted in (True, False))
    taught, scored = ({label for _, used, _ in split for label in used if label > 0} for split in (train, test))
    if train and (unseen := [labels.names[label] for label in sorted(scored - taught)]):
        warn(f"The training split lacks {some(unseen)}. A trained model scores 0 on such validation classes.")
    train_samples, test_samples = ([sample for sample, _, _ in split] for split in (train, test))
    ignored = 0 if format_name == "masks" and source.reading.ignore_label == 0 else None
    return AnnotatedSet(
        LAYOUTS[format_name], train_samples, test_samples, labels.names, ignored, {}, train_files
    ), labels


def unpacked(root: Path) -> Path:
    """The folder that a data set's archive unpacks to, if `root` holds it."""
    if not root.is_dir():
        raise XtraError(f"No such folder: {root}.")
    return next((root / name for name in ("CUB_200_2011", "ADEChallengeData2016") if (root / name).is_dir()), root)


def read_dataset(
    root: str | os.PathLike[str], ignore_label: int | None = None, *, keep_sides: bool = False, **reading: Any
) -> AnnotatedSet:
    """Read a data set in any known layout, for scoring.

    Args:
        root: Its folder.
        ignore_label: A mask's value, a COCO category's id or a YOLO class, to leave out.
        keep_sides: Score left and right parts apart. By default they are one part, as is usual for part discovery.
        **reading: The flags of `xtra eval` that settle how labels are read, such as `first_value=1`.
    """
    root, flags = unpacked(Path(root)), LabelOptions(ignore_label=ignore_label, **reading)
    tops = [root, *(folder for folder in root.glob("*/") if split_words(folder.name))]
    data = None
    if (root / "images.txt").is_file():
        data = read_cub(root, flags.drawn_on == "upright")
    elif any(any(top.glob(sign)) for top in tops for sign in SIGNS):
        with suppress(NoLabels):
            data, _ = read_splits(root, flags, merge_sides=not keep_sides)
            check_outlined(data.test, root)
    data = data or read_image_folder(root)
    if not data.test:
        raise XtraError(f"{root} has no pictures to score in a known layout. Expected {EXPECTED}.")
    return data
