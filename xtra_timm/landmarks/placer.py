"""A picture's specimens and their landmarks: find them in any pose, and then look at each one upright."""

import copy
import math
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from ..io.flow import stop_if_abandoned
from ..layers.landmarks import LandmarkHead, centred
from .peaks import edge_descriptors, edge_planes, peaks_of, poses_among
from .views import MeanShape, View, as_complex

FINDING_SIDE = 16  # patches, of a view in which an object is searched
SEARCHED_SIDE = 9  # patches that a specimen's aligned view spans, where a whole picture is searched
MAX_SEARCHED = 2000  # patches
MAX_PEAKS = 24
SHIFT, TURN = 0.5 + 0.5j, 0.06 + 0.12j  # of the last look, in patches and as a logarithm, so that it errs otherwise
HALF_HEAT = 0.3  # at which a landmark is half sure
HALF_SCATTER = 0.3  # the same for the scatter among its looks, in patches
ODD = 0.4  # of its confidence, that it keeps if it alone is far from its place in the mean shape
SAME = 0.1  # of an aligned view's side. Two specimens whose landmarks are that near are one
FAINT = 0.2  # a score that other things reach
WEAKER = 0.5  # of the clearest specimen's score, that a further one needs

Reader = Callable[[Tensor], Tensor]  # from a view [3, H, W] between 0 and 1 to its unit patches [h, w, D]


class Pose(NamedTuple):
    """One specimen's landmarks."""

    points: np.ndarray  # [P], in the picture's pixels
    confidence: np.ndarray  # [P], from 0 to 1

    @property
    def score(self) -> float:
        """The mean confidence of its better half, since the others may be hidden."""
        return float(np.sort(self.confidence)[len(self.points) // 2 :].mean())

    @property
    def sure_points(self) -> np.ndarray:
        """Those that say where the specimen is. There is at least one."""
        return self.points[self.confidence >= self.score / 3]


class Placer:
    """Threads may share it.

    Args:
        head: What was taught.
        read: Runs the backbone.
        patch: The side of its patches, in pixels.
    """

    def __init__(self, head: LandmarkHead, read: Reader, patch: int) -> None:
        self.head, self.read, self.patch = copy.deepcopy(head).float().cpu(), read, patch
        places, steadiness = as_complex(self.head.shape.numpy()), self.head.steadiness.numpy()
        self.shape = MeanShape(places, steadiness, np.array(head.mirrors), head.side)

    def view_of(self, pose: Pose, mirrored: bool | None = None) -> View:
        """In which that specimen looks like the mean shape."""
        return self.shape.view_of(pose.points, pose.confidence**2 + 1e-6, mirrored)

    def _pose(self, view: View, places: np.ndarray, heats: np.ndarray) -> Pose:
        order = self.shape.order(view)
        return Pose(view.to_picture(places)[order], heats.clip(0, 1)[order])

    def guesses(self, picture: Image.Image, view: View) -> list[Pose]:
        """Roughly, the specimens in a view. The clearest comes first, and there is always one."""
        stop_if_abandoned()
        peaks = peaks_of(self.head.finding(self.read(view.pixels(picture, self.patch))), view, MAX_PEAKS)
        found: list[Pose] = []
        for places, heats in islice(poses_among(*peaks, self.shape), MAX_PEAKS):
            pose = self._pose(view, places, heats)
            if found and pose.score < WEAKER * found[0].score:
                break
            found.append(pose)
        usual = self.shape.places * min(view.columns, view.rows) / self.shape.side
        return found or [self._pose(view, usual, np.zeros(len(usual)))]

    def place(self, guess: Pose, view: View, pixels: Tensor, patches: Tensor, trust: float = 0.0) -> Pose:
        """A specimen anew, from the pixels and the unit patches of its aligned view.

        With a `trust` of 1, a peak counts half if it is one patch from a sure guess.
        """
        places, heats = peaks_of(self.head.placing(centred(patches)), view, 4)
        order, rows = self.shape.order(view), np.arange(len(places))
        gaps = abs(places - view.from_picture(guess.points[order])[:, None])
        best = (heats / (1 + trust * guess.confidence[order, None] * gaps**2)).argmax(axis=1)
        places = np.where(heats[rows, best] > 0, places[rows, best], self.shape.places)
        # A patch is too coarse for the last few pixels, and the edges round each place tell those.
        planes = edge_planes(pixels)
        for nudge in self.head.nudges:
            steps = edge_descriptors(planes, places[:, None], self.patch) @ nudge
            places = places + as_complex(steps[:, 0].numpy())
        found = Pose(view.to_picture(places)[order], heats[rows, best][order])
        aligned = self.view_of(found, view.mirrored)
        strays, squares = abs(aligned.from_picture(found.points[order]) - self.shape.places), heats[rows, best] ** 2
        fit = ODD + (1 - ODD) / (1 + (strays / (2 * np.median(strays) + 0.2)) ** 2)
        return self._pose(view, places, fit * squares / (squares + HALF_HEAT**2))

    def evidence(self, view: View, patches: Tensor) -> float:
        """How far a view shows a specimen at all. `place` makes the best of anything, even of an empty floor."""
        return Pose(*(each[:, 0] for each in peaks_of(self.head.finding(patches), view, 1))).score

    def _look(self, picture: Image.Image, guess: Pose, view: View) -> Pose:
        stop_if_abandoned()
        pixels = view.pixels(picture, self.patch)
        return self.place(guess, view, pixels, self.read(pixels))

    def settle(self, picture: Image.Image, guess: Pose, others: Sequence[View] = ()) -> Pose:
        """Three looks, of which each aligns the next. A landmark is as sure as they agree.

        The clearest of some `others` is a further look, and aligns the second if it is clearer than the first.
        """
        looks = [self._look(picture, guess, self.view_of(guess))]
        if others:
            looks.append(max((self._look(picture, guess, view) for view in others), key=lambda each: each.score))
        looks.append(self._look(picture, guess, self.view_of(max(looks, key=lambda each: each.score))))
        view = self.view_of(looks[-1])
        view = view._replace(centre=view.centre + view.step * SHIFT, step=view.step * np.exp(TURN))
        looks.append(self._look(picture, guess, view))
        points, confidence = (np.stack(each) for each in zip(*looks))
        support = confidence * np.exp(-(abs((points - points[:, None]) / view.step) ** 2) / 2) + 1e-9
        weights = np.take_along_axis(support, support.sum(axis=1).argmax(axis=0)[None, None], axis=0)[0]
        scatter = points.std(axis=0) / abs(view.step)
        mean = Pose(np.average(points, 0, weights), confidence.mean(axis=0) / (1 + scatter / HALF_SCATTER))
        return self.within(mean, picture.size)

    def within(self, pose: Pose, size: tuple[int, int]) -> Pose:
        """A landmark beyond the frame was not seen."""
        inside = pose.points.real.clip(0, size[0]) + 1j * pose.points.imag.clip(0, size[1])
        beyond = abs(inside - pose.points) / abs(self.view_of(pose).step)
        return Pose(inside, pose.confidence * (1 - 2 * beyond).clip(0))

    def is_same(self, first: Pose, second: Pose) -> bool:
        """Also if one has its left and right the wrong way round."""
        reach = SAME * abs(self.view_of(first).step) * self.shape.side
        gaps = np.minimum(abs(first.points - second.points), abs(first.points[self.shape.mirrors] - second.points))
        return bool(second.confidence @ (gaps < reach) >= second.confidence.sum() / 2)

    def view_round(self, box: Sequence[float]) -> View:
        left, top, right, bottom = box
        step = 1.15 * max(right - left, bottom - top) / FINDING_SIDE
        return View(complex(left + right, top + bottom) / 2, step, FINDING_SIDE, FINDING_SIDE)

    def whole_view(self, size: tuple[int, int]) -> View:
        """At the scale that suits specimens which fill as much of it as the labelled ones did."""
        root = math.sqrt(size[0] * size[1])
        step = np.clip(root * self.head.share / SEARCHED_SIDE, root / math.sqrt(MAX_SEARCHED), root / FINDING_SIDE)
        columns, rows = (min(MAX_SEARCHED, math.ceil(side / step)) for side in size)
        return View(complex(*size) / 2, float(step), columns, rows)

    def in_box(self, picture: Image.Image, box: Sequence[float]) -> Pose:
        """The one specimen that a box is known to hold. One that bends far is often clearest as it stands."""
        view, side = self.view_round(box), self.shape.side
        upright = [View(view.centre, view.step * FINDING_SIDE / side, side, side, each) for each in (False, True)]
        return self.settle(picture, self.guesses(picture, view)[0], upright)

    def search(self, picture: Image.Image, views: Sequence[View], known: Sequence[Pose] = ()) -> list[Pose]:
        """The specimens in some views, but for the `known` ones. The clearest comes first, however faint it is."""

        def distinct(poses: list[Pose], then: Callable[[Pose], Pose]) -> list[Pose]:
            kept: list[Pose] = []
            for pose in (ranked := sorted(poses, key=lambda each: -each.score)):
                is_faint = bool(kept) and pose.score < max(FAINT, WEAKER * ranked[0].score)
                if not is_faint and not any(self.is_same(other, pose) for other in (*known, *kept)):
                    kept.append(then(pose))
            return kept

        guesses = [pose for view in views for pose in self.guesses(picture, view)]
        return distinct(distinct(guesses, lambda guess: self.settle(picture, guess)), lambda pose: pose)
