"""Views of a picture at any turn and scale, and the one in which a specimen looks like the mean shape."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..io.preprocess import to_tensor

FILL = 0.8  # of an aligned view's side, that the landmarks span
SLACK = 2.0  # radians for each unit of misfit. A turn within that may only be another posture, and is not made


def as_complex(points: np.ndarray) -> np.ndarray:
    return points[..., 0] + 1j * points[..., 1]


def as_pairs(points: np.ndarray) -> np.ndarray:
    return np.stack([points.real, points.imag], axis=-1)


class View(NamedTuple):
    """A place in it is given in patches from its centre."""

    centre: complex  # in the picture's pixels
    step: complex  # in those, one patch to the right
    columns: int
    rows: int
    mirrored: bool = False

    def to_picture(self, places: np.ndarray) -> np.ndarray:
        return self.centre + self.step * (-places.conj() if self.mirrored else places)

    def from_picture(self, points: np.ndarray) -> np.ndarray:
        places = (points - self.centre) / self.step
        return -places.conj() if self.mirrored else places

    def grid(self, cells: int = 1) -> np.ndarray:
        """The centres `[h, w]` of its patches, or of so many cells along each patch's side."""
        x, y = ((np.arange(count * cells) + 0.5) / cells - count / 2 for count in (self.columns, self.rows))
        return x + 1j * y[:, None]

    def pixels(self, picture: Image.Image, patch: int) -> Tensor:
        """`[3, H, W]` from 0 to 1. Beyond the picture its border goes on."""
        points = as_pairs(self.to_picture(self.grid(patch)))
        corners = points[[0, 0, -1, -1], [0, -1, 0, -1]]
        low = np.floor(corners.min(axis=0) - 2).clip(0, np.subtract(picture.size, 1))
        high = np.ceil(corners.max(axis=0) + 2).clip(low + 1, picture.size)
        width, height = np.ceil((high - low) * min(1, 1.4 * patch / abs(self.step))).astype(int).tolist()
        shown = picture.resize((width, height), Image.Resampling.BILINEAR, (*low, *high), reducing_gap=2.0)
        grid = torch.from_numpy(2 * (points - low) / (high - low) - 1).float()
        return F.grid_sample(to_tensor(shown)[None], grid[None], padding_mode="border", align_corners=False)[0]


class MeanShape(NamedTuple):
    places: np.ndarray  # [P], in an aligned view
    steadiness: np.ndarray  # [P]
    mirrors: np.ndarray  # [P]: the landmark that each becomes in a mirror
    side: int  # of an aligned view

    def order(self, view: View) -> np.ndarray:
        """From the picture's landmarks to a view's, and back."""
        return self.mirrors if view.mirrored else np.arange(len(self.mirrors))

    def _fit(self, points: np.ndarray, weights: np.ndarray, mirrored: bool) -> tuple[float, View]:
        order = self.mirrors if mirrored else np.arange(len(points))
        own, usual = np.nan_to_num(points[order]), -self.places.conj() if mirrored else self.places
        first = weights = weights[order] * (self.steadiness + 1e-6) * np.isfinite(points[order]) + 1e-12
        for _ in range(3):  # a stray point loses its weight
            weights = weights / weights.sum()
            a, b = own - weights @ own, usual - weights @ usual
            spread, usual_spread = (math.sqrt(weights @ abs(each) ** 2) + 1e-6 for each in (a, b))
            match = weights @ (a * b.conj()) / (spread * usual_spread)
            last, weights = weights, first / (1 + abs(a / spread - match * b / usual_spread) ** 2)
        misfit, angle = max(0, 1 - abs(match) ** 2), np.angle(match)
        turn = math.copysign(max(0, abs(angle) - SLACK * math.sqrt(misfit) * min(1, 4 * misfit)), angle)
        step = spread / usual_spread * np.exp(1j * turn)
        view = View(complex(last @ own - step * (last @ usual)), complex(step), self.side, self.side, mirrored)
        return misfit * (2 - math.cos(angle)), view

    def view_of(self, points: np.ndarray, weights: np.ndarray, mirrored: bool | None = None) -> View:
        """The aligned view of a specimen's landmarks `[P]`, which count by their `weights`.

        By default it is mirrored if that fits better.
        """
        fits = [self._fit(points, weights, each) for each in ((False, True) if mirrored is None else (mirrored,))]
        view = min(fits, key=lambda fit: fit[0])[1]
        places = view.from_picture(points[np.isfinite(points) & (weights >= 0.4 * weights.max())])
        reach = np.abs(as_pairs(places)).max(initial=0) / (0.46 * self.side)
        return view._replace(step=view.step * max(1, reach))
