"""A picture with its annotations, whichever layout they came from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..errors import XtraError, some
from ..io.pictures import load_oriented, turn_upright
from ..io.progress import warn

IGNORE = -1


class UprightSample(NamedTuple):
    """Everything upright, in the picture's pixels."""

    picture: Image.Image
    mask: np.ndarray | None  # [H, W] of part labels: 0 is background, IGNORE is left out
    keypoints: np.ndarray | None  # [P, 2] as x, y; NaN where hidden
    box: np.ndarray | None  # [2, 2]: the top left and bottom right corners


@dataclass(frozen=True)
class Sample:
    """Annotations refer to the file's stored pixels, before its EXIF orientation, unless `upright` is set."""

    path: Path
    label: int | None = None
    read_mask: Callable[[], np.ndarray] | None = None
    keypoints: np.ndarray | None = None
    box: np.ndarray | None = None
    upright: bool = False

    def load(self) -> UprightSample:
        picture, orientation = load_oriented(self.path)
        if self.upright:
            orientation = 1
        mask = None if self.read_mask is None else align_mask(self.read_mask(), picture, orientation, self.path)
        keypoints = None if self.keypoints is None else turn_points(self.keypoints, orientation, picture.size)
        box = None if self.box is None else np.sort(turn_points(self.box, orientation, picture.size), axis=0)
        return UprightSample(picture, mask, keypoints, box)


@dataclass(frozen=True)
class AnnotatedSet:
    layout: str
    train: list[Sample]  # empty where there is only one split
    test: list[Sample]
    part_names: list[str] = field(default_factory=list)  # by mask label
    ignore_label: int | None = None
    class_names: dict[int, str] = field(default_factory=dict)  # by a picture's label
    train_annotations: list[Path] = field(default_factory=list)  # the files, which a resumed run compares

    def checked_mask(self, sample: Sample, loaded: UprightSample) -> np.ndarray:
        if loaded.mask is None:
            raise XtraError(f"This needs masks, and the {self.layout} layout has none.")
        if loaded.mask.max() >= len(self.part_names):
            raise XtraError(
                f"The annotation of {sample.path} has label {loaded.mask.max()}, but the class names end at "
                f"{len(self.part_names) - 1}. Name it, or pass --ignore-label."
            )
        return loaded.mask


def align_mask(mask: np.ndarray, picture: Image.Image, orientation: int, path: Path) -> np.ndarray:
    """Turn a mask as its picture was turned, unless its shape shows that it was drawn on the upright picture."""
    turned = np.array(turn_upright(Image.fromarray(mask), orientation))
    for candidate in (turned, mask):
        if candidate.shape == (picture.height, picture.width):
            return candidate
    raise XtraError(
        f"{path} is {picture.width} x {picture.height}, but its annotation is {mask.shape[1]} x {mask.shape[0]}."
    )


def turn_points(points: np.ndarray, orientation: int, upright_size: tuple[int, int]) -> np.ndarray:
    """Move points `[P, 2]` from stored pixels to the upright picture."""
    x, y = points.T[::-1] if orientation >= 5 else points.T
    if orientation in (2, 3, 6, 7):
        x = upright_size[0] - x
    if orientation in (3, 4, 7, 8):
        y = upright_size[1] - y
    return np.stack([x, y], axis=1)


def reaches_outside(points: np.ndarray, size: tuple[int, int], margin: float) -> np.ndarray:
    """Which of points `[P, 2]` lie beyond the picture by more than a pixel and `margin` of its side."""
    sides = np.array(size)
    slack = 1 + margin * sides
    return ((points < -slack) | (points > sides + slack)).any(axis=1)


def warn_of_unseen(train: set[str], test: set[str]) -> None:
    if unseen := sorted(test - train):
        warn(f"The training split lacks {some(unseen)}. A trained model scores 0 on such validation classes.")


def check_classes(data: AnnotatedSet) -> None:
    if data.test[0].label is None:
        raise XtraError(f"This needs a class for each picture, and the {data.layout} layout has none.")
    if not data.train:
        raise XtraError("This needs a training split. For ImageFolder, expected train/CLASS/ and val/CLASS/.")
    unseen = {sample.label for sample in data.test} - {sample.label for sample in data.train}
    if unseen:
        names = sorted(data.class_names.get(label, str(label)) for label in unseen if label is not None)
        raise XtraError(
            f"The training split lacks {len(names)} validation class(es), which could only score 0: {some(names)}."
        )
