"""Following specimens by their landmarks: each frame is read in the view that the last one's points align."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F

from ..landmarks.placer import FAINT, Placer, Pose
from ..landmarks.views import View
from ..parts.encode import Features
from ..parts.specimens import box_of, box_of_object, box_round, nearer_to, span_of
from ..parts.window import Window
from .tracks import Follower, Sighting, Track, pixels_of, under

TRUST = 0.3  # in a landmark's last place; see `Placer.place`
AGAIN, LOST, NEW = 0.7, 0.3, 0.45  # of what is usual: to be sought afresh, to count as lost, to count as new
SEARCH = 10  # frames between searches for further specimens


class Placed(NamedTuple):
    pose: Pose
    view: View
    features: Features
    evidence: float  # that the view shows a specimen at all


class LandmarkFollower(Follower):
    @property
    def placer(self) -> Placer:
        assert self.predictor.placer is not None
        return self.predictor.placer

    def _place(self, guess: Pose, mirrored: bool | None) -> Placed:
        view = self.placer.view_of(guess, mirrored)
        pixels = view.pixels(self.picture, self.patch)
        features = self.predictor.encoder.glance(pixels)
        patches = F.normalize(features.patches, dim=2)
        pose = self.placer.within(self.placer.place(guess, view, pixels, patches, TRUST), self.picture.size)
        return Placed(pose, view, features, self.placer.evidence(view, patches))

    def _has_blob(self, pose: Pose) -> bool:
        """Whether it lies on something that is no part of the arena."""
        box = box_round(pose, self.picture.size)
        return self.blobs is not None and bool(self.blobs.pixels(box)[span_of(pose, box)].mean() > 0.15)

    def _mask(self, placed: Placed, others: Sequence[Pose]) -> tuple[tuple[int, int, int, int], np.ndarray]:
        pose, view, features, _ = placed
        box = box_round(pose, self.picture.size)
        allowed, span = nearer_to(pose, others, box), span_of(pose, box)
        if self.blobs is not None and 4 * (mask := allowed & self.blobs.pixels(box)).sum() >= span.sum():
            return box, mask
        on_object = F.interpolate(features.crisp.maps[-1], scale_factor=8, mode="bicubic")[0].max(dim=0).indices > 0
        mask = allowed.copy()
        mask[allowed] = under(view, on_object.numpy(), pixels_of(box, allowed))
        return box, mask if 4 * mask.sum() >= span.sum() else span

    def _sightings(self, placed: dict[Track, Placed], others: Sequence[Pose] = ()) -> list[Sighting]:
        seen = []
        for track, (pose, view, features, evidence) in placed.items():
            steady = self.placer.shape.steadiness * pose.confidence * (track.confidence if len(track.points) else 0)
            step = np.average(pose.points - track.points, weights=steady) if steady.any() else 0
            track.move_to(track.centre + step)
            track.points, track.confidence, track.mirrored = *pose, view.mirrored
            rate = 0.02 if track.usual_score else 1
            track.usual_score += rate * (pose.score - track.usual_score)
            track.usual_evidence += rate * (evidence - track.usual_evidence)
            near = [*others, *(each.pose for other, each in placed.items() if other is not track)]
            is_sure = pose.score > max(AGAIN * track.usual_score, 1.5 * FAINT)
            seen.append(Sighting(track, *self._mask(placed[track], near), view, features, is_sure))
        return seen

    def follow(self, tracks: Sequence[Track]) -> list[Sighting]:
        guesses = {each: Pose(each.points + each.velocity, each.confidence) for each in tracks if not each.lost}
        tried = {track: self._place(guess, track.mirrored) for track, guess in guesses.items()}
        placed: dict[Track, Placed] = {}
        # Where two have come to one specimen, it belongs to the one that had the shorter way.
        for track in sorted(tried, key=lambda each: np.median(abs(tried[each].pose.points - guesses[each].points))):
            best, known = tried[track], [each.pose for each in placed.values()]
            is_taken = any(self.placer.is_same(other, best.pose) for other in known)
            if is_taken or best.pose.score < AGAIN * track.usual_score:
                known += [tried[other].pose for other in tried if other not in (track, *placed)]
                view = self.placer.view_round(box_round(guesses[track], self.picture.size, 0.4))
                fresh = self.placer.search(self.picture, [view], known)
                if fresh and ((again := self._place(fresh[0], None)).pose.score > best.pose.score or is_taken):
                    best, is_taken = again, False
            is_clear = best.pose.score * best.evidence >= LOST * track.usual_score * track.usual_evidence
            if not is_taken and (is_clear or self._has_blob(best.pose)):
                placed[track] = best
        self.usual = max((track.usual_score * track.usual_evidence for track in tracks), default=0.0)
        return self._sightings(placed)

    def _begin(self, poses: Sequence[Pose], numbers: Sequence[int], others: Sequence[Pose]) -> list[Sighting]:
        placed = {
            Track(pose.sure_points.mean(), number): self._place(pose, None) for pose, number in zip(poses, numbers)
        }
        return self._sightings(placed, others)

    def start(self, given: Sequence[Window]) -> list[Sighting]:
        poses = [self.placer.in_box(self.picture, box_of_object(window, self.picture.size)) for window in given]
        return self._begin(poses, [window.number for window in given], [])

    def find(self, seen: Sequence[Sighting], room: int, step: int) -> list[Sighting]:
        size, known = self.picture.size, [Pose(each.track.points, each.track.confidence) for each in seen]
        views = [self.placer.whole_view(size)] * (
            step == 0 or step % SEARCH == 0 and (self.blobs is None or self.is_counted)
        )
        if self.blobs is not None and self.arena is not None:
            for cells in self.blobs.cells():
                free = np.ones(len(cells), bool)
                for left, top, right, bottom in (each.box for each in seen):
                    free &= (cells.real < left) | (cells.real > right) | (cells.imag < top) | (cells.imag > bottom)
                if free.sum() > self.arena.area / 3:
                    views.append(self.placer.view_round(box_of(cells[free], 0.2 * np.ptp(cells[free].real), size)))
        poses = [pose for pose in self.placer.search(self.picture, views, known) if pose.score >= 1.5 * FAINT]
        begun = self._begin(poses, [0] * len(poses), known)
        clearness = [each.track.usual_score * each.track.usual_evidence for each in begun]
        return [each for each, own in zip(begun, clearness) if own >= NEW * max([self.usual, *clearness])][:room]
