"""The second step: finding a picture's objects, by its pixels where they lie on a plain ground."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from .encode import Encoder, Features
from .grids import resized
from .grouping import Instance, group_patches
from .islands import OTHER, find_islands, rough_window, silhouettes
from .settings import PartSettings
from .window import Window, check_count


def _of_one_sort(
    features: Features, islands: np.ndarray, outlined: dict[int, list[Window]], settings: PartSettings
) -> tuple[list[int], list[Window]]:
    """Where most islands have a clear outline: the others that are like them, and the outlines that count."""
    looks = torch.stack([features.mean_patch(islands == island) for island in outlined])
    usual = F.normalize(looks.median(dim=0).values, dim=0)
    likeness = dict(zip(outlined, (looks @ usual).tolist()))
    twins = [island for island in outlined if likeness[island] > settings.twins]
    is_one_sort = len(twins) > max(2, 2 / 3 * len(outlined))
    kept = [island for island in outlined if not is_one_sort or likeness[island] > settings.foreign]
    blurred = [island for island in twins if not outlined[island]]
    return blurred, [window for island in kept for window in outlined[island]]


def _are_specimens(islands: np.ndarray, features: Features, on_objects: np.ndarray, settings: PartSettings) -> bool:
    """Whether islands without clear outlines are many, and as large as the finder expects the objects to be."""
    if features.guesses is None or not on_objects.any() or islands.max() < settings.many_islands:
        return False
    expected = float((2 * features.guesses.log_size[on_objects.ravel()].median()).exp())
    usual = (islands > 0).mean() / islands.max()
    return expected < settings.specimen_share and usual > settings.spot_share * expected


def _on_tray(
    picture: Image.Image, islands: np.ndarray, features: Features, groups: list[Instance], settings: PartSettings
) -> list[Window] | None:
    """The things on the islands; or None if they turn out to be no tray."""
    check_count(int(islands.max()) // 2)  # before the long work. Not all need be objects
    outlined = {island: silhouettes(picture, islands, island, settings) for island in range(1, islands.max() + 1)}
    check_count(sum(map(len, outlined.values())))
    blurred = [island for island in outlined if not outlined[island]]
    on_objects = sum((group.patches for group in groups), np.zeros_like(features.foreground))
    if len(blurred) <= (len(outlined) + 1) // 3:  # labels and rulers are islands too
        blurred, windows = _of_one_sort(features, islands, outlined, settings)
    elif _are_specimens(islands, features, on_objects, settings):
        likeness = F.normalize(features.patches, dim=2) @ features.mean_patch(on_objects)
        promising = resized(on_objects | (likeness > settings.alike).numpy(), islands.shape[::-1])
        blurred = np.intersect1d(islands[promising], blurred).tolist()
        windows = [window for own in outlined.values() for window in own]
    else:
        return None
    return [rough_window(picture, islands, island) for island in blurred] + windows


def find_objects(
    picture: Image.Image,
    shrunk: Image.Image,
    features: Features,
    given: Sequence[Window] | None,
    encoder: Encoder,
    settings: PartSettings,
) -> list[Window | Instance]:
    """Each object as a window of pixels or as a group of patches. Where two overlap, the earlier lies on top.

    Args:
        picture: Upright and RGB.
        shrunk: Its `preview`.
        features: Of the whole picture.
        given: The objects, if the user or a detector has found them already.
        encoder: For its finder and its kinds.
        settings: The thresholds.
    """
    if given is not None:
        numbered = [window._replace(number=window.number or place) for place, window in enumerate(given, start=1)]
        return [*sorted(numbered, key=lambda window: window.inside.sum())]
    groups = group_patches(features, encoder, settings)
    check_count(len(groups))
    islands = find_islands(shrunk, settings)
    if islands is None or (windows := _on_tray(picture, islands, features, groups, settings)) is None:
        return [*groups]
    off_tray = resized(islands == OTHER, features.foreground.shape[::-1])
    return [*windows, *(group for group in groups if off_tray[group.patches].mean() > 0.5)]
