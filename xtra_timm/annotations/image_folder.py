"""ImageFolder: a folder for each class, in a folder for each split."""

from pathlib import Path

from ..errors import XtraError
from ..io.discovery import photos_in
from ..io.progress import warn
from .sample import AnnotatedSet, Sample
from .splits import TEST_NAMES, TRAIN_NAMES, split_folder
from .tables import read_keyed

TINY_IMAGENET_TABLE = "val_annotations.txt"


def _from_table(table: Path, photos: list[Path]) -> dict[Path, str]:
    rows = read_keyed(table, str, str)
    for photo in photos:
        if photo.name not in rows:
            raise XtraError(f"{table} gives no class for {photo.name}.")
    return {photo: rows[photo.name][0].split()[0] for photo in photos}


def _classes(folder: Path, is_split: bool) -> dict[Path, str]:
    """The class of each picture."""
    photos = photos_in(folder)
    if (folder / TINY_IMAGENET_TABLE).is_file() and (folder / "images").is_dir():
        return _from_table(folder / TINY_IMAGENET_TABLE, photos)
    classes = {path: path.relative_to(folder).parts[0] for path in photos if path.parent != folder}
    if is_split and photos and not classes:
        raise XtraError(
            f"The pictures in {folder} have no class: they lie directly in it. Move each into {folder / 'CLASS'}."
        )
    if classes and len(classes) < len(photos):
        warn(f"{len(photos) - len(classes)} picture(s) lie directly in {folder}, have no class, and are left out.")
    return classes


def read_image_folder(root: Path) -> AnnotatedSet:
    folders = split_folder(root, TRAIN_NAMES), split_folder(root, TEST_NAMES)
    if any(folders):
        train, test = (_classes(folder, is_split=True) if folder else {} for folder in folders)
    else:
        train, test = {}, _classes(root, is_split=False)
    names = dict(enumerate(sorted({*train.values(), *test.values()})))
    labels = {name: label for label, name in names.items()}
    train_samples, test_samples = (
        [Sample(path, labels[name]) for path, name in split.items()] for split in (train, test)
    )
    return AnnotatedSet("ImageFolder", train_samples, test_samples, class_names=names)
