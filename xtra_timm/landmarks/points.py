"""Landmarks as users get them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..layers.landmarks import DOUBTFUL


class Landmark(NamedTuple):
    x: float  # in the upright picture's pixels
    y: float
    confidence: float  # from 0 to 1

    @property
    def is_doubtful(self) -> bool:
        return self.confidence < DOUBTFUL

    @property
    def cells(self) -> tuple[str, str, str]:
        return f"{self.x:.2f}", f"{self.y:.2f}", f"{self.confidence:.3f}"


Landmarks = Mapping[str, Landmark]  # one object's, by name


def landmarks_of(names: Sequence[str], points: np.ndarray, confidence: np.ndarray) -> Landmarks:
    """From complex points `[P]`."""
    return {
        name: Landmark(at.real, at.imag, sure) for name, at, sure in zip(names, points.tolist(), confidence.tolist())
    }
