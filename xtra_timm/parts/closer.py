"""The third step: reading a small object again from nearer, where it may turn out to be several or none."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from .encode import Encoder, Features
from .grids import resized
from .grouping import Instance, group_patches, nearest_group
from .regions import Box, slices
from .settings import PartSettings
from .window import Window, check_count

BETTER_FIT = 0.15  # the rise in overlap with a given box, for which a further group joins its object


def _within(features: Features, territory: np.ndarray, groups: Sequence[Instance], window: Window | None) -> Instance:
    """One object, from all that these groups have on a territory."""
    on_objects = sum((group.patches for group in groups), np.zeros_like(territory))
    has_neighbours = bool((on_objects & ~territory).any())
    return Instance(features, on_objects & territory, territory, has_neighbours, window)


def _territory(groups: Sequence[Instance]) -> np.ndarray:
    return np.any([group.territory for group in groups], axis=0)


def _filling(window: Window, groups: Sequence[Instance]) -> list[Instance]:
    """The groups whose joint box best matches a given one. What else that holds is left out."""
    given = resized(window.inside, groups[0].patches.shape[::-1])

    def overlap(members: list[int]) -> float:
        patches = np.any([groups[i].patches for i in members], axis=0)
        spanned = np.zeros_like(given)
        spanned[ndimage.find_objects(patches.view(np.uint8))[0]] = True
        return (spanned & given).sum() / (spanned | given).sum()

    chosen: list[int] = []
    while others := [i for i in range(len(groups)) if i not in chosen]:
        best = max(others, key=lambda i: overlap([*chosen, i]))
        if chosen and overlap([*chosen, best]) < overlap(chosen) + BETTER_FIT:
            break
        chosen.append(best)
    return [groups[i] for i in chosen]


def same_place(groups: Sequence[Instance], earlier: Instance, settings: PartSettings) -> list[Instance]:
    """The groups of a closer look that lie mostly where an earlier one did; none if they run out of the look."""
    if not groups:
        return []
    box, shape, outer = groups[0].features.box, groups[0].patches.shape, earlier.features.box
    place = ndimage.binary_dilation(earlier.patches, iterations=2) & earlier.territory
    cells = []
    for axis, (count, total) in enumerate(zip(shape[::-1], place.shape[::-1])):
        centres = np.interp(np.arange(count) + 0.5, (0, count), box[axis::2])
        cells.append(np.interp(centres, outer[axis::2], (0, total - 1e-6)).astype(int))
    on_place = place[np.ix_(cells[1], cells[0])]
    members = [group for group in groups if on_place[group.patches].mean() > 0.5]
    found = sum((group.patches for group in members), np.zeros(shape, bool))
    sides = zip((found[:, 0], found[0], found[:, -1], found[-1]), box, outer)
    is_cut = any(side.mean() > settings.cut_side_share and edge != limit for side, edge, limit in sides)
    return [] if is_cut else members


@dataclass
class _Looks:
    """The closer looks at one picture."""

    picture: Image.Image
    whole: Features
    encoder: Encoder
    settings: PartSettings

    def groups(self, features: Features) -> list[Instance]:
        return group_patches(features, self.encoder, self.settings)

    def is_worth(self, box: Box, patches: np.ndarray, most: float = math.inf) -> bool:
        """Whether a look at a box, enlarged by at most so much, would show these patches much better."""
        if self.whole.likeness_on(patches) > self.settings.well_known:
            return False
        scale = patches.shape[1] * self.encoder.preprocess.patch / self.picture.width
        return min(self.encoder.closest_scale(box), most) >= self.settings.look_gain * scale

    def known(self, instances: Iterable[Instance]) -> Iterator[Instance]:
        """Without those that are unlike all that a taught model was shown, unless their pixels are known."""
        model, settings = self.encoder.model, self.settings
        newness = float(model.naming.vote_weight) if model.labelled else 0  # one over the root of its pictures
        least = np.interp(newness, (0, 1), (settings.known_from_many, settings.known_from_one))
        for each in instances:
            is_known = each.window and (each.window.certain or each.window.fallback is not None)
            if is_known or not each.features.likeness_on(each.territory) < least:
                yield each

    def at_given(self, window: Window) -> Iterator[Instance]:
        is_whole = window.box == self.whole.box
        features = self.whole if is_whole else self.encoder.look(self.picture, window.box)
        groups, shape = self.groups(features), features.foreground.shape
        if window.certain:
            territory = window.on_grid(shape)
        elif self.encoder.finder is None or not groups:
            territory = np.ones(shape, bool)
        else:
            territory = _territory(_filling(window, groups))
        yield _within(features, territory, groups, window)

    def at_island(self, window: Window) -> Iterator[Instance]:
        """One object, or several of a sort that touch."""
        if self.encoder.model.labelled:  # it may leave some of the thing out, or all
            window = window._replace(certain=False)
        if self.is_worth(window.box, self.whole.foreground):
            features = self.encoder.look(self.picture, window.box)
        else:
            features, inside = self.whole, np.zeros(self.picture.size[::-1], bool)
            inside[slices(window.box)] = window.inside
            window = window._replace(box=features.box, inside=inside)
        land = window.on_grid(features.foreground.shape)
        groups = [] if window.is_single else self.groups(features)
        members = [group for group in groups if land[group.patches].mean() > 0.5]
        looks = [features.mean_patch(group.patches) for group in members]
        members = [group for group, look in zip(members, looks) if look @ looks[0] > self.settings.twins]
        if len(members) < 2:
            yield Instance(features, land, land, window=window)
            return
        nearest = nearest_group(np.sum([n * group.patches for n, group in enumerate(members, start=1)], axis=0))
        by_pixel = resized(nearest.astype(np.int32), window.inside.shape[::-1])
        for number in range(1, len(members) + 1):
            territory = land & (nearest == number)
            own = window._replace(inside=window.inside & (by_pixel == number))
            yield Instance(features, territory, territory, window=own)

    def at_group(self, group: Instance) -> Iterator[Instance]:
        features = self.encoder.look(self.picture, group.box(0.5, self.picture.size))
        groups = self.groups(features)
        if members := same_place(groups, group, self.settings):
            yield _within(features, _territory(members), groups, None)

    def deserves(self, group: Instance) -> bool:
        if not group.has_neighbours and group.patches.mean() > self.settings.lone_share:
            return False
        return self.is_worth(group.box(0.5, self.picture.size), group.patches, self.settings.useful_enlargement)


def look_closer(
    picture: Image.Image, whole: Features, found: Sequence[Window | Instance], encoder: Encoder, settings: PartSettings
) -> Iterator[Instance]:
    """Each object, in the features that show it best. It yields them one by one, as features are large.

    Args:
        picture: Upright and RGB.
        whole: Its features.
        found: From `find_objects`.
        encoder: Takes the looks.
        settings: The thresholds.
    """
    looks = _Looks(picture, whole, encoder, settings)
    boxes: list[Box] = []  # of the looks that found something
    from_afar: list[tuple[Instance, bool]] = []  # each with whether a look has failed to find it
    for each in found:
        if isinstance(each, Window):
            instances = looks.at_given(each) if each.number else looks.at_island(each)
        elif looks.deserves(each):
            instances = looks.at_group(each)
        else:
            from_afar.append((each, False))
            continue
        count = len(boxes)
        for instance in looks.known(instances):
            boxes.append(instance.features.box)
            check_count(len(boxes))
            yield instance
        if isinstance(each, Instance) and len(boxes) == count:
            from_afar.append((each, True))

    def is_in_other_look(group: Instance) -> bool:
        x, y = np.reshape(group.box(0, picture.size), (2, 2)).mean(axis=0)
        return any(left < x < right and top < y < bottom for left, top, right, bottom in boxes)

    kept = list(looks.known(group for group, has_failed in from_afar if not (has_failed and is_in_other_look(group))))
    check_count(len(boxes) + len(kept))
    yield from kept
