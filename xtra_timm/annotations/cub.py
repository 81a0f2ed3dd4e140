"""CUB-200-2011's layout: text tables of classes, boxes and keypoints."""

import dataclasses
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import XtraError
from ..io.progress import warn
from .masks import MAX_CLASSES
from .orientation import read_headers
from .sample import AnnotatedSet, Sample
from .tables import identifier, read_keyed


def _from_zero(numbers: set[int]) -> dict[int, int]:
    """CUB counts from 1. Any other numbering is taken in order."""
    if all(1 <= number <= MAX_CLASSES for number in numbers):
        return {number: number - 1 for number in numbers}
    return {number: place for place, number in enumerate(sorted(numbers))}


def _read_keypoints(path: Path, images: set[Any]) -> dict[Any, np.ndarray] | None:
    """Points `[P, 2]` for any image id, or None if none is visible."""
    locations = read_keyed(path, identifier, int, float, float, float, keys=2)
    places = _from_zero({part for _, part in locations})
    visible = {key: (x, y) for key, (x, y, shown) in locations.items() if shown and key[0] in images}
    if not visible:
        return None
    if all(0 <= x <= 1 and 0 <= y <= 1 for x, y in visible.values()):
        raise XtraError(f"Every keypoint of {path} lies between 0 and 1. Give them in pixels.")
    keypoints: dict[Any, np.ndarray] = defaultdict(lambda: np.full((max(places.values()) + 1, 2), np.nan))
    for (image, part), point in visible.items():
        if np.isfinite(point).all():
            keypoints[image][places[part]] = point
    return keypoints


def _fit_to_pictures(samples: list[Sample]) -> list[Sample]:
    """Hide the keypoints that lie outside their picture, where no label can be read."""
    headers = read_headers([sample.path for sample in samples])
    fitted, misfits = [], []
    for sample, header in zip(samples, headers):
        assert sample.keypoints is not None
        size = np.inf if header is None else np.array(header.size if sample.upright else header.stored_size)
        outside = np.any((sample.keypoints < -1) | (sample.keypoints > size + 1), axis=1, keepdims=True)
        if outside.any():
            misfits.append(sample.path)
            sample = dataclasses.replace(sample, keypoints=np.where(outside, np.nan, sample.keypoints))
        fitted.append(sample)
    if len(misfits) > len(samples) / 2:
        raise XtraError(f"Most pictures, such as {misfits[0]}, have keypoints outside them. Were they resized?")
    if misfits:
        warn(f"Keypoints outside the picture are left out, in {len(misfits)} picture(s) such as {misfits[0]}.")
    return fitted


def read_cub(root: Path, upright: bool) -> AnnotatedSet:
    """Its points refer to the stored pixels, unless the user says that they are `upright`."""
    names = read_keyed(root / "images.txt", identifier, str)
    is_train = read_keyed(root / "train_test_split.txt", identifier, int)
    classes = read_keyed(root / "image_class_labels.txt", identifier, int)
    boxes = read_keyed(root / "bounding_boxes.txt", identifier, float, float, float, float)
    keypoints = _read_keypoints(root / "parts" / "part_locs.txt", set(names))
    labels = _from_zero({number for (number,) in classes.values()})
    tables = {"train_test_split": is_train, "image_class_labels": classes, "bounding_boxes": boxes}
    samples = []
    for image, (name,) in names.items():
        for file, table in tables.items():
            if image not in table:
                raise XtraError(f"Image {image} of {root / 'images.txt'} is missing from {file}.txt.")
        x, y, width, height = boxes[image]
        box = np.array([[x, y], [x + width, y + height]])
        points = None if keypoints is None else keypoints[image]
        path = root / "images" / name.replace("\\", "/")
        samples.append(Sample(path, labels[classes[image][0]], keypoints=points, box=box, upright=upright))
    if keypoints is not None:
        samples = _fit_to_pictures(samples)
    train = [sample for image, sample in zip(names, samples) if is_train[image][0]]
    test = [sample for image, sample in zip(names, samples) if not is_train[image][0]]
    class_names = {label: str(number) for number, label in labels.items()}
    return AnnotatedSet("CUB-200-2011", train, test, class_names=class_names)
