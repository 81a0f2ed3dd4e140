"""COCO-style polygons as masks of parts, as PartImageNet has them."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from ..errors import XtraError
from ..io.progress import warn
from .annotated import IGNORE, AnnotatedSet, Sample, warn_of_unseen
from .class_lists import BACKGROUND_NAMES
from .coco import CocoFile, CocoImage, count_box_only, read_coco_file, used_categories
from .coco_shapes import decode_mask


def _paint(image: CocoImage, labels: dict[int | str, int]) -> np.ndarray:
    mask = np.zeros((image.record["height"], image.record["width"]), np.int32)
    regions = []
    for annotation in image.annotations:
        region = decode_mask(annotation, image.record) > 0
        if annotation["segmentation"]:
            regions.append((region, labels[annotation["category_id"]]))
        else:
            mask[region] = IGNORE  # a part is somewhere in this box, so it is not known to be background
    for region, label in sorted(regions, key=lambda pair: -int(pair[0].sum())):  # a mirror lies on top of its door
        mask[region] = label
    return mask


def part_name(category: str, merge_sides: bool) -> str:
    if category.lower() in BACKGROUND_NAMES:
        return "background"
    if not merge_sides:
        return category
    words = [word for word in re.split(r"[\s_-]+", category) if word and word.lower() not in ("left", "right")]
    return "_".join(words) or category


def _check_outlines(content: CocoFile, file: Path) -> None:
    boxes = count_box_only(content)
    if boxes and boxes == sum(len(image.annotations) for image in content.images):
        raise XtraError(f"The annotations of {file} are boxes without a segmentation, and this needs masks.")
    if boxes:
        warn(f"{boxes} annotation(s) of {file} have no segmentation. The background in their boxes is ignored.")


def read_part_polygons(
    root: Path, files: dict[str, Path], ignore_label: int | None = None, merge_sides: bool = True
) -> AnnotatedSet:
    """Masks of parts. Categories are matched between splits by name, since their ids may differ.

    Args:
        root: The pictures lie below it.
        files: That of the "test" split, and perhaps that of the "train" split.
        ignore_label: The id of a category to leave out.
        merge_sides: Make one part of "left_door" and "right_door".
    """
    splits = {split: read_coco_file(root, file) for split, file in files.items()}
    samples, names = polygons_as_masks(splits, files, ignore_label, merge_sides)
    sources = [files["train"]] if "train" in files else []
    return AnnotatedSet("COCO polygons", samples.get("train", []), samples["test"], names, train_annotations=sources)


def polygons_as_masks(
    splits: dict[str, CocoFile], files: dict[str, Path], ignore_label: int | None, merge_sides: bool
) -> tuple[dict[str, list[Sample]], list[str]]:
    """Each split's samples, and the parts' names."""
    ignored = {name for content in splits.values() for key, name in content.categories.items() if key == ignore_label}
    if len(ignored) > 1:
        raise XtraError(f"--ignore-label {ignore_label} is ambiguous: that id is {' and '.join(sorted(ignored))}.")
    parts = {name: part_name(name, merge_sides) for content in splits.values() for name in content.categories.values()}
    names = list(dict.fromkeys(["background", *parts.values()]))
    samples, used = {}, {}
    for split, content in splits.items():
        _check_outlines(content, files[split])
        labels = {
            key: IGNORE if name in ignored else names.index(parts[name]) for key, name in content.categories.items()
        }
        samples[split] = [
            Sample(image.path, read_mask=partial(_paint, image, labels), upright=image.upright)
            for image in content.images
        ]
        used[split] = {parts[name] for name in used_categories(content) - ignored}
    if "train" in used:
        warn_of_unseen(used["train"], used["test"])
    return samples, names
