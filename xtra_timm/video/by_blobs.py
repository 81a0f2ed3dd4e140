"""Following animals before a still camera, as what differs from the arena. The model only gives their parts."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

from ..landmarks.views import View
from ..parts.grids import resized
from ..parts.specimens import box_of
from ..parts.window import Window
from .tracks import Follower, Sighting, Track, pixels_of

SIDE = 12  # patches, of an animal's view
SPAN = 6.0  # of that view, in standard deviations along the animal
REACH = 1.5  # of an animal's length: the furthest that it is sought from where it should be
SHARING = 0.3  # the same, which joining another on one blob is worth. It grows if the blob has no room
NEW = 0.4  # of the usual area, that a new animal needs
ROOM = 1.2  # times the largest animal on a blob. If the blob is smaller, the others are under it
PATIENCE = 20  # frames after which those count as hidden
ROUNDS = 6


def _distances(track: Track, centre: complex, axis: complex, cells: np.ndarray) -> np.ndarray:
    """Squared, in the standard deviations of the animal's ellipse. Its outline is at 4."""
    places = (cells - centre) / axis
    return (places.real / track.spread[0]) ** 2 + (places.imag / track.spread[1]) ** 2


def _ellipse(cells: np.ndarray, weights: np.ndarray, before: complex) -> tuple[complex, complex, np.ndarray]:
    """The centre, the axis and both spreads. The axis points as it did `before`, and stays where there is none."""
    centre = np.average(cells, weights=weights)
    moment, size = (np.average(each, weights=weights) for each in ((cells - centre) ** 2, abs(cells - centre) ** 2))
    turn = np.angle((moment + 0.1 * size * before**2) / before**2) / 2
    return centre, before * np.exp(1j * turn), np.sqrt((size + np.array([1, -1]) * abs(moment)) / 2 + 0.5)


def _divide(tracks: Sequence[Track], cells: np.ndarray) -> np.ndarray:
    """Each cell's track. They keep their shapes and move to cover the blob, and may lie over each other."""
    poses = [(track.centre + track.velocity, track.axis) for track in tracks]
    for _ in range(ROUNDS):
        distances = np.stack([_distances(track, *pose, cells) for track, pose in zip(tracks, poses)])
        weights = np.maximum(distances == distances.min(axis=0), 1 / (1 + (distances / 3.5) ** 6))
        weights = weights / (1 + (distances / 12) ** 2) + 1e-9
        poses = [_ellipse(cells, own, axis)[:2] for own, (_, axis) in zip(weights, poses)]
    for track, (centre, axis) in zip(tracks, poses):
        track.move_to(centre, 0.3)
        track.axis = axis
    return distances.argmin(axis=0)


class BlobFollower(Follower):
    @property
    def cell(self) -> int:
        assert self.blobs is not None
        return self.blobs.cell

    def show(self, picture: Image.Image) -> None:
        super().show(picture)
        assert self.blobs is not None and self.arena is not None
        self.free, self.usual = self.blobs.cells(), self.arena.area

    def _sighting(self, track: Track, cells: np.ndarray) -> Sighting:
        assert self.blobs is not None
        cell, size = self.cell, self.picture.size
        box = box_of(cells, 1.5 * cell, size)
        box = box[0] - box[0] % cell, box[1] - box[1] % cell, *box[2:]
        own = np.zeros((-((box[1] - box[3]) // cell), -((box[0] - box[2]) // cell)), bool)
        own[(cells.imag - box[1]).astype(int) // cell, (cells.real - box[0]).astype(int) // cell] = True
        mask = resized(ndimage.binary_dilation(own) if cell > 1 else own, (box[2] - box[0], box[3] - box[1]))
        view = View(track.centre, track.axis * SPAN * track.spread[0] / SIDE, SIDE, SIDE)
        return Sighting(track, box, mask & self.blobs.pixels(box), view, self.read(view))

    def _alone(self, track: Track, cells: np.ndarray) -> Sighting:
        centre, track.axis, spread = _ellipse(cells, np.ones(len(cells)), track.axis)
        rate = 0.2 if track.area else 1.0
        track.move_to(centre)
        track.spread = rate * spread + (1 - rate) * (track.spread if track.area else 0)
        track.area, track.covered = rate * len(cells) + (1 - rate) * track.area, 0
        return self._sighting(track, cells)

    def _together(self, tracks: list[Track], cells: np.ndarray) -> list[Sighting]:
        owners = _divide(tracks, cells)
        areas = np.bincount(owners, minlength=len(tracks))
        is_tight = len(cells) < ROOM * max(track.area for track in tracks)
        for track in tracks:
            track.covered = track.covered + 1 if is_tight else 0
        shown = [i for i, track in enumerate(tracks) if track.covered < PATIENCE or i == areas.argmax()]
        own = {i: cells[owners == i] if areas[i] else cells[[abs(cells - tracks[i].centre).argmin()]] for i in shown}
        return [self._sighting(tracks[i], own[i]) for i in shown]

    def _costs(self, track: Track, cells: np.ndarray, seats: int) -> np.ndarray:
        """Of being the first on a blob, the second, and so on."""
        expected, length = track.centre + track.velocity, 4 * track.spread[0] + 2 * abs(track.velocity)
        gap = (abs(cells - expected).min() + 0.3 * abs(cells.mean() - expected)) / length
        counts = np.arange(1, seats + 1)
        return gap + (counts > 1) * SHARING + (2 * SHARING * (counts - len(cells) / self.usual)).clip(0, 2 * SHARING)

    def follow(self, tracks: Sequence[Track]) -> list[Sighting]:
        tracks, blobs = [track for track in tracks if not track.lost], self.free
        if not tracks or not blobs:
            return []
        seats = min(len(tracks), 2 + int(max(map(len, blobs)) / self.usual))
        costs = np.array([np.concatenate([self._costs(track, cells, seats) for cells in blobs]) for track in tracks])
        on_blob = defaultdict(list)
        for row, column in zip(
            *linear_sum_assignment(np.pad(costs, ((0, 0), (0, len(tracks))), constant_values=REACH))
        ):
            if column < costs.shape[1]:
                on_blob[column // seats].append(tracks[row])
        self.free, seen = [cells for blob, cells in enumerate(blobs) if blob not in on_blob], []
        for blob, own in on_blob.items():
            seen += [self._alone(own[0], blobs[blob])] if len(own) == 1 else self._together(own, blobs[blob])
        return seen

    def find(self, seen: Sequence[Sighting], room: int, step: int) -> list[Sighting]:
        found: list[Sighting] = []
        for cells in sorted(self.free, key=len, reverse=True):
            if count := min(room - len(found), int(max(len(cells) / self.usual + 0.3, len(cells) > NEW * self.usual))):
                axis = np.sqrt(((cells - cells.mean()) ** 2).mean() + 1e-9)
                pieces = np.array_split(cells[np.argsort((cells / axis).real)], count)
                found += [self._alone(Track(piece.mean()), piece) for piece in pieces]
        return found

    def cells_in(self, window: Window) -> np.ndarray:
        """Those of the blobs, where they fill a given object; or else none."""
        cells = np.concatenate([np.zeros(0, complex), *self.free])
        given = pixels_of(window.box, window.inside)
        x, y = cells.real.astype(int) - window.box[0], cells.imag.astype(int) - window.box[1]
        height, width = window.inside.shape
        inside = cells[np.pad(window.inside, 1)[y.clip(-1, height) + 1, x.clip(-1, width) + 1]]
        fills = len(inside) * self.cell**2 >= (0.6 if window.certain else 0.12) * len(given)
        return inside if fills and 0.5 < len(inside) / self.usual < 2 else cells[:0]

    def start(self, given: Sequence[Window]) -> list[Sighting]:
        owned = {window.number: self.cells_in(window) for window in given}
        return [self._alone(Track(cells.mean(), number), cells) for number, cells in owned.items()]
