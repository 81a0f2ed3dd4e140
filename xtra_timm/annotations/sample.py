"""A picture with its annotations, whichever files they came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..errors import XtraError, some
from ..io.pictures import Header, load_picture, read_header, turn_upright
from .shapes import Shape, Size, piece_of


class UprightSample(NamedTuple):
    """Everything upright, in the picture's pixels."""

    picture: Image.Image
    mask: np.ndarray | None  # [H, W] of part labels: 0 is background, IGNORE is unknown
    keypoints: np.ndarray | None  # [P, 2] as x, y; NaN where hidden
    box: np.ndarray | None  # [2, 2]: the top left and bottom right corners


class Instance(NamedTuple):
    name: str
    mask: np.ndarray  # [H, W] of 0 and 1
    box: Sequence[float]  # left, top, right, bottom
    crowd: bool


@dataclass(frozen=True)
class Sample:
    """Annotations refer to the file's stored pixels, before its EXIF orientation, unless `upright` is set."""

    path: Path
    label: int | None = None
    read_mask: Callable[[Size], np.ndarray] | None = None  # at the size that it is given
    shapes: Sequence[Shape] = ()  # that the mask is painted from
    keypoints: np.ndarray | None = None
    box: np.ndarray | None = None
    upright: bool = False
    sparse: bool = False  # it has points or lines, or outlines no part, and so leaves much unknown

    def _frame(self) -> Header:
        """The picture's size, and the turn that its annotations still need."""
        header = read_header(self.path)
        return header._replace(orientation=1) if self.upright else header

    def load_mask(self) -> np.ndarray:
        assert self.read_mask is not None
        frame = self._frame()
        return _turn_pixels(self.read_mask(frame.stored_size), frame)

    def load(self) -> UprightSample:
        picture, frame = load_picture(self.path), self._frame()
        mask = None if self.read_mask is None else self.load_mask()
        keypoints = None if self.keypoints is None else turn_points(self.keypoints, frame)
        box = None if self.box is None else np.sort(turn_points(self.box, frame), axis=0)
        return UprightSample(picture, mask, keypoints, box)

    def shape_pixels(self, shape: Shape) -> np.ndarray:
        """`[H, W]` of 0 and 1, in the upright picture."""
        frame = self._frame()
        piece, whole = piece_of(shape, frame.stored_size), np.zeros(frame.stored_size[::-1], np.uint8)
        whole[piece.window] = piece.pixels
        return _turn_pixels(whole, frame)

    def instances(self) -> list[Instance]:
        """Each shape by itself, in the upright picture."""
        frame, instances = self._frame(), []
        for shape in (shape for shape in self.shapes if shape.form != "mark"):
            mask = self.shape_pixels(shape)
            if shape.box is None:
                box = list(Image.fromarray(mask).getbbox() or (0, 0, 0, 0))
            else:
                box = np.sort(turn_points(shape.box * shape.scale(frame.stored_size), frame), axis=0).ravel().tolist()
            instances.append(Instance(shape.name, mask, box, shape.crowd))
        return instances


@dataclass(frozen=True)
class AnnotatedSet:
    layout: str
    train: list[Sample]  # empty where there is only one split
    test: list[Sample]
    part_names: list[str] = field(default_factory=list)  # by mask label
    ignore_label: int | None = None  # 0 if the background is left out
    class_names: dict[int, str] = field(default_factory=dict)  # by a picture's label
    train_annotations: list[Path] = field(default_factory=list)  # the files, which a resumed run compares


def _turn_pixels(pixels: np.ndarray, frame: Header) -> np.ndarray:
    return pixels if frame.orientation == 1 else np.array(turn_upright(Image.fromarray(pixels), frame.orientation))


def turn_points(points: np.ndarray, frame: Header) -> np.ndarray:
    """Move points `[P, 2]` from stored pixels to the upright picture."""
    x, y = points.T[::-1] if frame.orientation >= 5 else points.T
    if frame.orientation in (2, 3, 6, 7):
        x = frame.size[0] - x
    if frame.orientation in (3, 4, 7, 8):
        y = frame.size[1] - y
    return np.stack([x, y], axis=1)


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
