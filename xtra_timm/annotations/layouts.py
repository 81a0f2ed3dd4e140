"""Recognising and reading annotated data sets as they are distributed."""

import os
from pathlib import Path

from ..errors import XtraError
from .annotated import AnnotatedSet
from .coco import find_coco_files
from .coco_parts import read_part_polygons
from .cub import read_cub
from .image_folder import read_image_folder
from .mask_folders import read_mask_folders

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
        data = read_cub(root)
    elif files := find_coco_files(root):
        data = read_part_polygons(root, files, ignore_label)
    elif (root / "images").is_dir() and (root / "annotations").is_dir():
        data = read_mask_folders(root, ignore_label)
    else:
        data = read_image_folder(root)
    if not data.test:
        raise XtraError(f"{root} has no pictures to score in a known layout. Expected {EXPECTED}.")
    return data
