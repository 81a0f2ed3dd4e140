"""From a video's frames to `Parts` whose objects keep their numbers."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

from ..defaults import SMALL_MODEL
from ..errors import XtraError
from ..io.progress import progress, warn
from ..landmarks.points import landmarks_of
from ..models.loading import ModelSource
from ..parts.grids import shrunk_size
from ..parts.grouping import Instance
from ..parts.labels import label
from ..parts.predictor import PartPredictor
from ..parts.regions import in_rows, slices
from ..parts.result import Parts
from ..parts.window import MAX_OBJECTS, Window, windows_of
from .arena import Arena, sample
from .by_blobs import BlobFollower
from .by_features import FeatureFollower
from .by_landmarks import LandmarkFollower
from .reading import Frame, Video
from .tracks import Follower, Sighting, Track, pixels_of, shares_of, under

FRESH = 0.25  # the weight of a frame's own maps, beside those of the frames before
SAME_LOOKS = 0.6  # the likeness above which an object that appears is one that was lost, if they may be of any kind
MAP_SIDE = 96  # cells
CONTACT = 5  # pixels


class Tracker:
    """Give it the frames in order.

    Args:
        predictor: Has the model.
        arena: The empty scene, if the camera is still.
        count: The number of objects, if it is known.
        given: The first frame's objects, with their numbers. No others are then followed.
    """

    def __init__(
        self, predictor: PartPredictor, arena: Arena | None, count: int | None, given: Sequence[Window] = ()
    ) -> None:
        self.predictor, self.arena, self.count, self.given = predictor, arena, len(given) or count, given
        self.tracks: list[Track] = []
        self.step = 0

    @property
    def follower(self) -> Follower:
        kind = LandmarkFollower if self.predictor.placer else FeatureFollower if self.arena is None else BlobFollower
        return kind(self.predictor, self.arena, self.count is not None)

    @torch.inference_mode()
    def __call__(self, frame: Frame) -> Parts:
        follower, picture = self.follower, frame.load()
        follower.show(picture)
        if self.given and not self.step:
            if isinstance(follower, BlobFollower) and not all(len(follower.cells_in(each)) for each in self.given):
                self.arena = None  # they are not what moves
                return self(frame)
            seen = follower.start(self.given)
        else:
            seen = follower.follow(self.tracks)
            room = (self.count or MAX_OBJECTS) - len(seen)
            if room > 0 and not (self.given and isinstance(follower, FeatureFollower)):
                seen += self._numbered(follower.find(seen, room, self.step), seen, picture.size)
        tracks = {track.number: track for track in (*self.tracks, *(each.track for each in seen))}
        present = {each.track.number for each in seen}
        for track in tracks.values():
            track.lost = 0 if track.number in present else track.lost + 1
        self.tracks, self.step = [tracks[number] for number in sorted(tracks)], self.step + 1
        parts = self._paint(picture, seen)
        parts.frame, parts.time = frame.number, frame.time
        return parts

    def _numbered(self, new: list[Sighting], seen: Sequence[Sighting], size: tuple[int, int]) -> list[Sighting]:
        """Each takes the number of the lost object that was most like it and nearest, or else the next."""
        lost = [track for track in self.tracks if all(each.track is not track for each in seen)]
        if new and lost:
            likeness = np.array([[_looks(each) @ track.looks for track in lost] for each in new])
            gaps = np.array([[abs(each.track.centre - track.centre) for track in lost] for each in new]) / max(size)
            are_alike = len(self.tracks) == self.count or not isinstance(self.follower, FeatureFollower)
            for row, column in zip(*linear_sum_assignment(gaps / 2 - likeness)):
                if are_alike or likeness[row, column] > SAME_LOOKS:
                    new[row].track.number = lost[column].number
        numbers = {track.number for track in self.tracks}
        for index in in_rows([each.box for each in new]):
            if not new[index].track.number and len(numbers) < (self.count or MAX_OBJECTS):
                numbers.add(number := min(set(range(1, MAX_OBJECTS + 1)) - numbers))
                new[index].track.number = number
        return [each for each in new if each.track.number]

    def _steady_maps(self, sighting: Sighting) -> tuple[np.ndarray, str | None]:
        """An object's maps `[K, h, w]` in its view, which change only slowly; and its kind."""
        predictor, track, features = self.predictor, sighting.track, sighting.features
        own = shares_of(sighting.view, sighting.box, sighting.mask) > 0
        found = label(
            Instance(features, own, own | ~own.any()), predictor.encoder, predictor.namer if predictor.names else None
        )
        maps = found.maps[-1 if predictor.names else predictor.level]
        if predictor.model.part_names is None:  # the mask has settled what is background
            maps = F.pad(F.normalize(maps[:, 1:] + 1e-9, p=1), (0, 0, 0, 0, 1, 0))
        maps = F.interpolate(maps if features.tree.detail is None else features.tree.detail, (24, 24), mode="bilinear")
        is_new = not track.maps.size
        track.maps = maps[0].numpy() if is_new else FRESH * maps[0].numpy() + (1 - FRESH) * track.maps
        track.looks = _looks(sighting) if is_new else 0.05 * _looks(sighting) + 0.95 * track.looks
        return track.maps, found.naming and found.naming.kind

    def _paint(self, picture: Image.Image, seen: Sequence[Sighting]) -> Parts:
        predictor, legend = self.predictor, self.predictor.legend
        indices, objects = np.zeros((2, picture.height, picture.width), np.uint8)
        columns, rows = shrunk_size(picture.size, MAP_SIDE)
        maps = np.zeros((len(legend.names), rows, columns), np.float32)
        factors, kinds = torch.zeros(len(maps), predictor.model.embed_dim), dict[int, str]()
        for sighting in sorted(seen, key=lambda each: each.mask.sum()):
            (own, kind), number, place = self._steady_maps(sighting), sighting.track.number, slices(sighting.box)
            fine = F.interpolate(torch.from_numpy(own)[None], scale_factor=4, mode="bilinear")[0].max(dim=0).indices
            mask = sighting.mask & (objects[place] == 0)
            points = pixels_of(sighting.box, mask)
            indices[place][mask] = parts = under(sighting.view, fine.numpy(), points)
            objects[place][mask] = number * (parts > 0)
            y, x = (
                (points.imag * rows / picture.height).astype(int),
                (points.real * columns / picture.width).astype(int),
            )
            some = np.unique(y * columns + x, return_index=True)[1]
            maps[:, y[some], x[some]] = under(sighting.view, own, points[some])
            if not predictor.names:
                factors += predictor.encoder.factors(sighting.features, sighting.features.tree.maps, predictor.level)
            kinds |= {number: kind} if kind else {}
        maps[0] += maps.sum(axis=0) == 0
        names, tracks = predictor.landmark_names, sorted((each.track for each in seen), key=lambda each: each.number)
        result = Parts(
            legend.to_values(indices),
            maps,
            F.normalize(factors).numpy(),
            legend=legend,
            object_labels=objects,
            kinds=kinds,
            landmarks={each.number: landmarks_of(names, each.points, each.confidence) for each in tracks if names},
            landmark_names=names,
        )
        result.picture, result.doubts = picture, {each.track.number: _doubts(each, objects) for each in seen}
        return result

    def state(self) -> dict[str, np.ndarray]:
        """All that `restore` needs to go on."""
        owners: dict[Any, Any] = {"arena": self.arena, **dict(enumerate(self.tracks))}
        fields = {f"{key}.{name}": value for key, each in owners.items() if each for name, value in vars(each).items()}
        return {name: np.asarray(value) for name, value in (fields | {"step.": self.step}).items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        fields: dict[str, dict[str, Any]] = {}
        for key, value in state.items():
            owner, _, name = key.partition(".")
            fields.setdefault(owner, {})[name] = value if value.ndim else value.item()
        self.step, self.arena = fields.pop("step")[""], Arena(**fields.pop("arena")) if "arena" in fields else None
        self.tracks = [Track(0j) for _ in fields]
        for track, own in zip(self.tracks, fields.values()):
            vars(track).update(own)


def _looks(sighting: Sighting) -> np.ndarray:
    weights = shares_of(sighting.view, sighting.box, sighting.mask).ravel() + np.float32(1e-6)
    return F.normalize(torch.from_numpy(weights) @ sighting.features.patches.flatten(0, 1), dim=0).numpy()


def _doubts(sighting: Sighting, objects: np.ndarray) -> list[str]:
    left, top, right, bottom = sighting.box
    near = objects[max(0, top - CONTACT) : bottom + CONTACT, max(0, left - CONTACT) : right + CONTACT]
    own, others = near == sighting.track.number, np.zeros(0, int)
    if np.count_nonzero(near) > np.count_nonzero(own):
        others = np.setdiff1d(near[ndimage.maximum_filter(own, 2 * CONTACT + 1)], [0, sighting.track.number])
    return [f"touches object {other}" for other in others] + ["low confidence"] * (not sighting.is_sure)


def survey(video: Video, count: int | None) -> tuple[Arena | None, int]:
    """Read it once: its arena if the camera is still, and its number of frames."""
    samples, frames = sample(progress(video, f"Reading {video.path.name}"))
    return Arena.of(samples, count), frames


def check_numbers(count: int | None, every: int) -> None:
    if not isinstance(every, int) or every < 1 or count not in (None, *range(1, MAX_OBJECTS + 1)):
        raise XtraError(f"count is a whole number from 1 to {MAX_OBJECTS}, and every is one from 1.")


def track(
    video: str | os.PathLike[str],
    model: ModelSource | PartPredictor = SMALL_MODEL,
    *,
    count: int | None = None,
    every: int = 1,
    objects: Any = None,
    fps: float | None = None,
) -> Iterator[Parts]:
    """Follow the objects in a video, and yield the `Parts` of each frame. An object that is not seen is not in them.

    Args:
        video: A file, or a folder of frames.
        model: As for `PartPredictor`; or a predictor, to choose its device or its level.
        count: How many objects there are, if that is known.
        every: Take only one frame in so many.
        objects: The first frame's boxes and masks, as `PartPredictor` takes them. Only these are followed.
        fps: The frames in a second, for a folder. Without it, a folder's frames have no `time`.
    """
    check_numbers(count, every)
    source = Video(video, fps)
    predictor = model if isinstance(model, PartPredictor) else PartPredictor(model)
    windows = [] if objects is None else windows_of(source.first.size, objects)
    given = [window._replace(number=number) for number, window in enumerate(windows, start=1)]
    tracker = Tracker(predictor, survey(source, len(given) or count)[0], count, given)
    yield from (tracker(frame) for frame in source if frame.number % every == 0)
    if source.damage:
        warn(source.damage)
