"""COCO-style JSON: instances as COCO has them, and parts as PartImageNet has them."""

import json
import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._files import read_text
from ..errors import XtraError, first_line, require
from .annotated import IGNORE, AnnotatedSet, Sample
from .discovery import pictures_in

Record = dict[str, Any]


class CocoImage(NamedTuple):
    path: Path
    record: Record
    annotations: list[Record]


class CocoFile(NamedTuple):
    images: list[CocoImage]
    categories: dict[int, str]


def find_coco_files(root: Path) -> dict[str, Path]:
    """The annotation files of the "train" and "test" splits. A lone file is the test split."""
    patterns = ("*.json", "annotations/*.json", "annotations/*/*.json")
    files = [path for pattern in patterns for path in sorted(root.glob(pattern)) if not path.name.startswith(".")]
    files = [path for path in files if path.name.startswith("instances")] or files
    named = {word: next((path for path in files if word in path.stem), None) for word in ("train", "val", "test")}
    if test := named["val"] or named["test"]:
        return {"test": test} | ({"train": named["train"]} if named["train"] else {})
    lone = next((path for path in files if '"annotations"' in read_text(path)), None)
    return {"test": lone} if lone else {}


class _Locator:
    """Finds an image record's file. Data sets disagree on what `file_name` is relative to."""

    def __init__(self, root: Path, file: Path) -> None:
        split = file.stem.removeprefix("instances_")
        self.root, self.file = root, file
        self.folders = [root / split, root / "images" / split, root, root / "images"]
        self.by_name: dict[str, list[Path]] = defaultdict(list)

    def __call__(self, record: Record) -> Path:
        name = record["file_name"].replace("\\", "/")
        for folder in self.folders:
            if (folder / name).is_file():
                return folder / name
        if not self.by_name:
            for path in pictures_in(self.root):
                self.by_name[path.name].append(path)
        matches = self.by_name.get(Path(name).name, [])
        if len(matches) != 1:
            raise XtraError(f"{self.file} lists {name}, but {self.root} has {len(matches)} pictures of that name.")
        return matches[0]


def read_coco_file(root: Path, file: Path) -> CocoFile:
    text = read_text(file)
    try:
        content = json.loads(text)
        by_image = defaultdict(list)
        categories = {category["id"]: category["name"] for category in content["categories"]}
        for annotation in content["annotations"]:
            if annotation["category_id"] not in categories:
                raise XtraError(f"{file} uses category {annotation['category_id']}, which it does not list.")
            by_image[annotation["image_id"]].append(annotation)
        locate = _Locator(root, file)
        return CocoFile([CocoImage(locate(r), r, by_image[r["id"]]) for r in content["images"]], categories)
    except json.JSONDecodeError as error:
        raise XtraError(f"{file} is not valid JSON: {first_line(error)}.") from error
    except (KeyError, TypeError) as error:
        raise XtraError(f"{file} is not COCO-style; expected images, annotations and categories ({error}).") from error


def decode_mask(annotation: Record, image: Record) -> np.ndarray:
    """One annotation's pixels `[H, W]`, as 0 and 1."""
    codec = require("pycocotools.mask", "eval")
    height, width = image["height"], image["width"]
    shape = annotation.get("segmentation") or []
    if isinstance(shape, list):
        # pycocotools takes four numbers for a box, and PartImageNet has such stubs.
        polygons = [polygon for polygon in shape if len(polygon) >= 6]
        if not polygons:
            return np.zeros((height, width), np.uint8)
        shape = codec.merge(codec.frPyObjects(polygons, height, width))
    elif isinstance(shape["counts"], list):
        shape = codec.frPyObjects(shape, height, width)
    return np.ascontiguousarray(codec.decode(shape))


def _paint(image: CocoImage, labels: dict[int, int]) -> np.ndarray:
    mask = np.zeros((image.record["height"], image.record["width"]), np.int32)
    regions = [(decode_mask(a, image.record), labels[a["category_id"]]) for a in image.annotations]
    for region, label in sorted(regions, key=lambda pair: -int(pair[0].sum())):  # a mirror lies on top of its door
        mask[region > 0] = label
    return mask


def _without_side(name: str) -> str:
    words = [word for word in re.split(r"[\s_-]+", name) if word and word.lower() not in ("left", "right")]
    return "_".join(words) or name


def read_part_polygons(root: Path, files: dict[str, Path], ignore_label: int | None) -> AnnotatedSet:
    """Masks of parts, with left and right merged. `ignore_label` is a category id."""
    splits = {split: read_coco_file(root, file) for split, file in files.items()}
    every_name = (_without_side(name) for split in splits.values() for name in split.categories.values())
    names = list(dict.fromkeys(["background", *every_name]))
    samples = {}
    for split, content in splits.items():
        labels = {
            i: IGNORE if i == ignore_label else names.index(_without_side(n)) for i, n in content.categories.items()
        }
        samples[split] = [Sample(image.path, read_mask=partial(_paint, image, labels)) for image in content.images]
    return AnnotatedSet("COCO polygons", samples.get("train", []), samples["test"], names)
