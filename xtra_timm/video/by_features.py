"""Following objects with any camera: a patch is on an object if the most like patches of earlier frames were."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import ndimage

from ..io.pictures import cut
from ..landmarks.views import View
from ..layers.naming import CELLS
from ..parts.edges import CELL, object_mask
from ..parts.encode import Features
from ..parts.regions import TOUCHING, Box, each_value, slices
from ..parts.specimens import box_of
from ..parts.window import Window
from .tracks import Follower, Sighting, Track, pixels_of, shares_of

PATCHES = 440  # of a view
MARGIN = 0.25  # of an object's mean side, that its view adds on each side
NEIGHBOURS, TEMPERATURE = 8, 0.04
RECENT, OLDER, EVERY = 2, 3, 8  # the first frame is remembered, the last few, and a few at intervals
SPREAD = 0.25  # of an object's mean side: how far beyond its last box it is expected
SEEN, SURE, BACK = 0.4, 0.55, 0.6  # the likeness of its patches to remembered ones, to go on, to be sure, to return
RETRY, SEARCH = 3, 25  # frames between searches for a lost object, and for new ones


def _view_of(box: Box) -> View:
    """Upright, and exactly as wide as the box."""
    width, height = box[2] - box[0], box[3] - box[1]
    columns = int(np.clip(round(math.sqrt(PATCHES * width / height)), 4, PATCHES // 4))
    rows = int(np.clip(round(columns * height / width), 1, PATCHES // 4))
    return View(complex(box[0] + box[2], box[1] + box[3]) / 2, width / columns, columns, rows)


def _unit(features: Features) -> np.ndarray:
    return F.normalize(features.patches.flatten(0, 1), dim=1).numpy()


class FeatureFollower(Follower):
    def _box_round(self, track: Track) -> Box:
        reach = MARGIN * math.sqrt(track.size.real * track.size.imag) + abs(track.velocity)
        corners = track.centre + track.velocity + np.array([-0.5, 0.5]) * track.size
        return box_of(corners, max(reach, max(self.picture.size) / 30), self.picture.size)

    def _remember(self, sighting: Sighting) -> Sighting:
        track, box, mask, view, features, _ = sighting
        points = pixels_of(box, mask)
        left, top, right, bottom = box_of(points, 0.5, self.picture.size)
        size = complex(right - left, bottom - top)
        track.move_to(complex(left + right, top + bottom) / 2)
        track.size = complex(*np.maximum([size.real, size.imag], [0.9 * track.size.real, 0.9 * track.size.imag]))
        keys, shares = _unit(features), shares_of(view, box, mask).ravel()
        now = track.ages.max(initial=-1) + 1
        is_older = (track.ages % EVERY == 0) & (track.ages > now - OLDER * EVERY)
        kept = (track.ages == 0) | (track.ages > now - RECENT) | is_older
        track.keys = np.concatenate([track.keys.reshape(-1, keys.shape[1])[kept], keys])
        track.shares = np.concatenate([track.shares[kept], shares])
        track.ages = np.concatenate([track.ages[kept], np.full(len(keys), now)])
        return sighting

    def _outline(self, box: Box, view: View, chances: np.ndarray) -> np.ndarray:
        """Over the box, from each patch's chance `[h, w]` of being on the object."""
        shown = cut(self.picture, box)
        size = CELLS * view.columns, CELLS * view.rows
        margin = np.asarray(Image.fromarray(chances - np.float32(0.5)).resize(size, Image.Resampling.BICUBIC))
        working = shown.resize((CELL * size[0], CELL * size[1]), Image.Resampling.BILINEAR, reducing_gap=2.0)
        return object_mask(margin, working, shown, 0.0, 0.0)

    def _seek(self, track: Track, box: Box, least: float) -> Sighting | None:
        features = self.read(view := _view_of(box))
        nearest = torch.from_numpy(_unit(features) @ track.keys.T).topk(NEIGHBOURS)
        votes = (nearest.values / TEMPERATURE).softmax(dim=1) * torch.from_numpy(track.shares)[nearest.indices]
        chances, likeness = (each.view(view.rows, -1).numpy() for each in (votes.sum(dim=1), nearest.values[:, 0]))
        offsets = view.to_picture(view.grid()) - track.centre - track.velocity
        beyond = np.hypot(*((abs(get(offsets)) - get(track.size) / 2).clip(0) for get in (np.real, np.imag)))
        if not track.lost:
            reach = SPREAD * math.sqrt(track.size.real * track.size.imag) + abs(track.velocity)
            chances = (chances / (1 + (beyond / reach) ** 4)).astype(np.float32)
        pieces, count = ndimage.label(chances > 0.5, TOUCHING)
        if not count:
            return None
        largest = np.bincount(pieces.ravel())[1:].argmax() + 1
        kept = np.isin(pieces, [largest, *pieces[(beyond == 0) & (pieces > 0) & (not track.lost)]])
        if (score := likeness[kept].mean()) < least:
            return None
        mask = self._outline(box, view, np.where(kept | (pieces == 0), chances, 0))
        return Sighting(track, box, mask, view, features, bool(score >= SURE)) if mask.any() else None

    def follow(self, tracks: Sequence[Track]) -> list[Sighting]:
        seen, taken = [], np.zeros(self.picture.size[::-1], bool)
        for track in sorted(tracks, key=lambda each: (each.lost, abs(each.size))):  # a small one lies on top
            if not track.lost:
                found = self._seek(track, self._box_round(track), SEEN)
            else:
                found = self._seek(track, (0, 0, *self.picture.size), BACK) if track.lost % RETRY == 1 else None
            if found and 3 * (mask := found.mask & ~taken[slices(found.box)]).sum() > found.mask.sum():
                taken[slices(found.box)] |= mask
                seen.append(self._remember(found._replace(mask=mask)))
                track.velocity *= not track.lost
        return seen

    def _begin(self, number: int, whole: np.ndarray) -> Sighting:
        """From its mask over the whole frame."""
        ((_, (left, top, right, bottom), _),) = each_value(whole.view(np.uint8))
        track = Track(complex(left + right, top + bottom) / 2, number)
        track.size = complex(right - left, bottom - top)
        view = _view_of(box := self._box_round(track))
        return self._remember(Sighting(track, box, whole[slices(box)], view, self.read(view)))

    def start(self, given: Sequence[Window]) -> list[Sighting]:
        outlined = self.predictor.predict(self.picture, given).object_labels
        begun = []
        for window in given:
            if window.certain or not (whole := outlined == window.number).any():
                whole = np.zeros(outlined.shape, bool)
                whole[slices(window.box)] = window.inside
            begun.append(self._begin(window.number, whole))
        return begun

    def find(self, seen: Sequence[Sighting], room: int, step: int) -> list[Sighting]:
        if step % SEARCH:
            return []
        numbers = self.predictor.predict(self.picture).object_labels
        areas = np.bincount(numbers.ravel())
        known = np.bincount(
            np.concatenate([[0], *(numbers[slices(each.box)][each.mask] for each in seen)]), minlength=len(areas)
        )
        new = [number for number in np.argsort(-areas) if number and known[number] < 0.1 * areas[number]]
        return [self._begin(0, numbers == number) for number in new[:room]]
