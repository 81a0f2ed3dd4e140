"""What is remembered of an object between frames, and what each way of following it must give."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..landmarks.views import View
from ..parts.encode import Features
from ..parts.predictor import PartPredictor
from ..parts.regions import Box
from ..parts.window import Window
from .arena import Arena, Blobs

NOTHING = np.zeros(0, np.float32)


@dataclass(eq=False)
class Track:
    """Points are complex, in the frame's pixels. Every field is a number or an array, so that a run can be saved."""

    centre: complex
    number: int = 0  # until it has been compared with those that were lost
    velocity: complex = 0j  # for each frame that is read
    lost: int = 0  # frames since it was last seen

    def __post_init__(self) -> None:
        self.looks = NOTHING  # [D]: its mean patch
        self.maps = NOTHING  # [K, h, w]: its parts in its recent views
        # by_blobs.py
        self.axis, self.spread, self.area, self.covered = 1 + 0j, NOTHING, 0.0, 0
        # by_features.py
        self.size, self.keys, self.shares, self.ages = 0j, NOTHING, NOTHING, NOTHING
        # by_landmarks.py
        self.points, self.confidence, self.mirrored = NOTHING, NOTHING, False
        self.usual_score, self.usual_evidence = 0.0, 0.0

    def move_to(self, centre: complex, agility: float = 0.5) -> None:
        self.velocity += agility * (centre - self.centre - self.velocity)
        self.centre = centre


class Sighting(NamedTuple):
    """An object in one frame."""

    track: Track
    box: Box
    mask: np.ndarray  # over the box
    view: View  # in which it looks as it did in the frame before
    features: Features  # of that view
    is_sure: bool = True


def under(view: View, plane: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The values at some points of the frame, of a plane `[..., h, w]` that spans a view."""
    places, (rows, columns) = view.from_picture(points), plane.shape[-2:]
    x, y = (places.real / view.columns + 0.5) * columns, (places.imag / view.rows + 0.5) * rows
    return plane[..., y.clip(0, rows - 1).astype(int), x.clip(0, columns - 1).astype(int)]


def pixels_of(box: Box, mask: np.ndarray) -> np.ndarray:
    """The centres of those in a mask, as complex points."""
    rows, columns = mask.nonzero()
    return columns + (box[0] + 0.5) + 1j * (rows + (box[1] + 0.5))


def shares_of(view: View, box: Box, mask: np.ndarray) -> np.ndarray:
    """`[h, w]`: how much of each of a view's patches a mask covers."""
    points = view.to_picture(view.grid(3)) - complex(*box[:2])
    x, y = (
        np.floor(each).clip(-1, side).astype(int) + 1
        for each, side in zip((points.real, points.imag), mask.shape[::-1])
    )
    return np.pad(mask, 1)[y, x].reshape(view.rows, 3, view.columns, 3).mean(axis=(1, 3), dtype=np.float32)


class Follower:
    """One way to follow objects. For each frame, `show` comes first."""

    def __init__(self, predictor: PartPredictor, arena: Arena | None, is_counted: bool) -> None:
        self.is_counted = is_counted  # so one that is missing is known to be there
        self.predictor, self.arena, self.patch = predictor, arena, predictor.encoder.preprocess.patch

    def show(self, picture: Image.Image) -> None:
        self.picture = picture
        self.blobs: Blobs | None = None if self.arena is None else self.arena.blobs(picture)

    def read(self, view: View) -> Features:
        return self.predictor.encoder.glance(view.pixels(self.picture, self.patch))

    def start(self, given: Sequence[Window]) -> list[Sighting]:
        """The user's objects, each on a new track of its number."""
        raise NotImplementedError

    def follow(self, tracks: Sequence[Track]) -> list[Sighting]:
        """Those of these tracks that can be seen now. Some may have been lost before."""
        raise NotImplementedError

    def find(self, seen: Sequence[Sighting], room: int, step: int) -> list[Sighting]:
        """At most `room` further objects, on new tracks. `step` counts the frames that were read."""
        raise NotImplementedError
