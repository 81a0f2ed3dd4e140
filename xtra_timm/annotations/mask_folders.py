"""ADE20K's layout: images/SPLIT/, and a mask of the same name under annotations/SPLIT/."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import XtraError
from ..io.discovery import photos_in, pictures_in
from ..io.masks import MASK_EXTENSIONS, read_mask, values_in
from ..io.pictures import read_header
from ..io.progress import in_threads
from .annotated import AnnotatedSet, Sample, warn_of_unseen
from .class_lists import read_ade20k_table, read_class_list
from .mask_labels import MaskLabels, assign_labels
from .orientation import Size, drawn_upright, read_headers
from .splits import TEST_NAMES, TRAIN_NAMES, split_folder

CLASS_LISTS = ("classes.txt", "class_names.txt")


class _Survey(NamedTuple):
    values: frozenset[int]
    size: Size
    turned: bool  # by its own EXIF orientation, so it is upright


def _survey(path: Path) -> _Survey:
    mask = read_mask(path)
    return _Survey(values_in(mask), (mask.shape[1], mask.shape[0]), read_header(path).orientation > 1)


def _read_labels(path: Path, labels: MaskLabels) -> np.ndarray:
    return labels.apply(read_mask(path))


def _pairs(root: Path, split_names: tuple[str, ...]) -> dict[Path, Path]:
    """Each photo of a split, with its mask."""
    folder = split_folder(root / "images", split_names)
    if folder is None:
        return {}
    mask_folder = root / "annotations" / folder.name
    files = pictures_in(mask_folder) if mask_folder.is_dir() else []
    masks = {(path.with_suffix(""), path.suffix.lower()): path for path in files}
    pairs, owners = {}, dict[Path, Path]()
    for photo in photos_in(folder):
        stem = (mask_folder / photo.relative_to(folder)).with_suffix("")
        mask = next((masks[stem, suffix] for suffix in MASK_EXTENSIONS if (stem, suffix) in masks), None)
        if mask is None:
            raise XtraError(f"{photo} has no annotation; expected {stem}.png.")
        if owners.setdefault(mask, photo) != photo:
            raise XtraError(f"{mask} could be the annotation of {owners[mask].name} or of {photo.name}. Rename one.")
        pairs[photo] = mask
    return pairs


def read_mask_folders(root: Path, ignore_label: int | None) -> AnnotatedSet:
    """Every mask is read once here, so that a bad one is refused before any training."""
    names: dict[int, str] = {}
    if (root / "objectInfo150.txt").is_file():
        names = read_ade20k_table(root / "objectInfo150.txt")
        ignore_label = 0 if ignore_label is None else ignore_label
    elif lists := [root / name for name in CLASS_LISTS if (root / name).is_file()]:
        names = read_class_list(lists[0])
    train, test = _pairs(root, TRAIN_NAMES), _pairs(root, TEST_NAMES)
    if not test:
        return AnnotatedSet("ADE20K", [], [])
    pairs = train | test
    surveys = dict(zip(pairs, in_threads(_survey, list(pairs.values()), "Checking masks")))
    labels = assign_labels({pairs[photo]: survey.values for photo, survey in surveys.items()}, names, ignore_label)

    untagged = [photo for photo, survey in surveys.items() if not survey.turned]
    sizes = [surveys[photo].size for photo in untagged]
    upright = dict(zip(untagged, drawn_upright(untagged, read_headers(untagged), sizes)))

    def samples(split: dict[Path, Path]) -> list[Sample]:
        return [
            Sample(photo, read_mask=partial(_read_labels, mask, labels), upright=upright.get(photo, True))
            for photo, mask in split.items()
        ]

    def classes(split: dict[Path, Path]) -> set[str]:
        values = {value for photo in split for value in surveys[photo].values}
        return {labels.names[labels.labels[value]] for value in values if value in labels.labels}

    if train:
        warn_of_unseen(classes(train), classes(test))
    if ignore_label in labels.labels.values():  # values were renumbered, and this number is now a class's
        ignore_label = None
    return AnnotatedSet(
        "ADE20K", samples(train), samples(test), labels.names, ignore_label, train_annotations=list(train.values())
    )
