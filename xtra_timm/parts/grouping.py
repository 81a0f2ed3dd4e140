"""From one reading's patches to the objects that they lie on."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from scipy.cluster.hierarchy import fcluster, leaves_list, linkage
from scipy.spatial.distance import squareform
from skimage.segmentation import relabel_sequential
from torch import Tensor

from .encode import Encoder, Features
from .regions import TOUCHING, Box
from .settings import PartSettings
from .window import Window


class Instance(NamedTuple):
    """One object, on the patch grid of the features that it was seen in."""

    features: Features
    patches: np.ndarray  # [h, w]: those that lie on it
    territory: np.ndarray  # [h, w]: where all that is no background belongs to it
    has_neighbours: bool = False  # the features show other objects too
    window: Window | None = None  # its pixels, where they are known

    def box(self, margin: float, size: tuple[int, int]) -> Box:
        """Round its patches with a margin of so many more, in the pixels of a picture of this size."""
        ((rows, columns),) = ndimage.find_objects(self.patches.view(np.uint8))
        start = np.array([columns.start, rows.start]) - margin
        stop = np.array([columns.stop, rows.stop]) + margin
        first, last = np.reshape(self.features.box, (2, 2))
        corners = first + np.array([start, stop]) * (last - first) / self.patches.shape[::-1]
        left, top = np.floor(corners[0]).clip(0).astype(int).tolist()
        right, bottom = np.minimum(np.ceil(corners[1]), size).astype(int).tolist()
        return left, top, right, bottom


def nearest_group(numbers: np.ndarray) -> np.ndarray:
    """Give each 0 among the numbers `[h, w]` the nearest other one."""
    nearest = ndimage.distance_transform_edt(numbers == 0, return_distances=False, return_indices=True)
    return numbers[tuple(nearest)]


def _sizes(numbers: np.ndarray) -> np.ndarray:
    """The patches of each group, from group 1 on."""
    return np.bincount(numbers.ravel())[1:]


def _by_size(numbers: np.ndarray) -> np.ndarray:
    ranks = np.argsort(np.argsort(-_sizes(numbers), kind="stable")) + 1
    return np.concatenate([[0], ranks])[numbers]


def _weights(numbers: np.ndarray, settings: PartSettings) -> np.ndarray:
    """Each group's patches. One that the frame cuts is likelier to be there by chance."""
    weights = np.concatenate([[0.0], _sizes(numbers)])
    on_frame = np.concatenate([numbers[0], numbers[:, 0], numbers[:, -1]])
    weights[np.setdiff1d(on_frame, [weights.argmax()])] *= settings.cut_weight
    return weights


def _linked(features: Features, encoder: Encoder, settings: PartSettings) -> np.ndarray:
    """Numbers `[h, w]`, by average linkage on the finder's chances that two patches are of one object."""
    foreground, guesses = features.foreground, features.guesses
    if guesses is None or encoder.finder is None:
        return ndimage.label(foreground, TOUCHING)[0]
    numbers = foreground.astype(int)
    if foreground.sum() < 2:
        return numbers
    same = encoder.finder.same_object(guesses.of(torch.from_numpy(foreground.ravel()))).sigmoid()
    tree = linkage(squareform(1 - same.nan_to_num().numpy(), checks=False), "average")
    numbers[foreground] = fcluster(tree, settings.surely_apart, "distance")
    weights = _weights(numbers, settings)
    if (weights >= settings.minor_share * weights.max()).sum() > 1:
        numbers[foreground] = fcluster(tree, settings.apart, "distance")
    if _sizes(numbers).max() > settings.tiny_patches:  # a large object may well be seen in pieces
        return numbers
    pieces = ndimage.label(foreground, TOUCHING)[0]
    return relabel_sequential(pieces * (numbers.max() + 1) + numbers)[0]


def _absorb_minor(numbers: np.ndarray, settings: PartSettings) -> np.ndarray:
    """A group joins a far larger one that it touches. The groups come in order of size."""
    sizes, weights = np.bincount(numbers.ravel()), _weights(numbers, settings)
    for group in range(len(sizes) - 1, 1, -1):
        own = numbers == group
        contacts = np.bincount(numbers[ndimage.binary_dilation(own, TOUCHING)], minlength=len(sizes))
        contacts[0] = contacts[group:] = 0
        contacts[settings.absorbed_share * sizes <= weights[group]] = 0
        if contacts.any():
            numbers = np.where(own, contacts.argmax(), numbers)
    return _by_size(numbers)


def _unlike_halves(unit: Tensor, settings: PartSettings) -> list[np.ndarray]:
    """The main division of unit patches `[n, D]` by their looks, if the two sides are unlike."""
    count = len(unit)
    least = max(settings.minor_share * count, settings.half_patches)
    distances = (1 - unit @ unit.T).clamp(min=0).nan_to_num().numpy()
    tree = linkage(squareform(distances, checks=False), "average")
    sizes = np.concatenate([np.ones(count, int), tree[:, 3].astype(int)])
    node, leaves = len(sizes) - 1, leaves_list(tree)
    while sizes[node] >= 3 * least:
        left, right = tree[node - count, :2].astype(int)
        halves = np.split(leaves, [sizes[left]])
        if min(map(len, halves)) >= least:
            first, second = (unit[half].mean(dim=0) for half in halves)
            is_unlike = F.cosine_similarity(first, second, dim=0) < settings.unlike_halves
            return sorted(halves, key=len) if is_unlike else []
        node, leaves = (left, halves[0]) if sizes[left] > sizes[right] else (right, halves[1])
    return []


def kind_of(features: Features, patches: np.ndarray, encoder: Encoder, settings: PartSettings) -> int | str | None:
    """The kind of object that some patches `[h, w]` show, if the model is sure of it."""
    if encoder.routes:
        return encoder.routed_kind(features, patches)
    if encoder.vocabulary is None:
        return None
    return encoder.vocabulary.kind_of(features.patches[patches], settings.kind_votes, settings.kind_likeness)


def _split_kinds(numbers: np.ndarray, features: Features, encoder: Encoder, settings: PartSettings) -> np.ndarray:
    """The finder learnt from cut-outs in which riders came with their mounts, and takes the two for one."""
    numbers, unit = numbers.copy(), F.normalize(features.patches.flatten(0, 1), dim=1)
    for group in np.flatnonzero(_sizes(numbers) > 4 * settings.half_patches) + 1:
        places = np.flatnonzero(numbers == group)
        halves = _unlike_halves(unit[places], settings)
        masks = [np.isin(range(numbers.size), places[half]).reshape(numbers.shape) for half in halves]
        if len({kind_of(features, mask, encoder, settings) for mask in masks} - {None}) == 2:
            numbers[masks[0]] = numbers.max() + 1
    return _by_size(numbers)


def _are_objects(numbers: np.ndarray, features: Features, settings: PartSettings) -> np.ndarray:
    """For each group, whether it counts. The others are clutter."""
    sizes = _sizes(numbers)
    members = F.one_hot(torch.from_numpy(numbers).flatten())[:, 1:].T.float()
    looks = F.normalize(members @ features.patches.flatten(0, 1), dim=1)
    is_major = sizes >= settings.minor_share * sizes.max()
    is_taught = features.likeness is not None  # it finds only what it was shown, and so no clutter
    is_alike = ((looks @ looks[0]).numpy() > settings.alike) | is_taught
    is_flock = len(sizes) >= settings.flock and sizes[0] <= settings.tiny_patches
    return is_major | (is_alike & (sizes >= settings.alike_share * sizes.max())) | is_flock


def group_patches(features: Features, encoder: Encoder, settings: PartSettings) -> list[Instance]:
    """The objects, largest first. Without a finder, each connected piece of the foreground is one."""
    numbers = _absorb_minor(_by_size(_linked(features, encoder, settings)), settings)
    if not numbers.any():
        return []
    if encoder.finder is not None and (encoder.routes or encoder.vocabulary is not None):
        numbers = _split_kinds(numbers, features, encoder, settings)
    kept = np.flatnonzero(_are_objects(numbers, features, settings)) + 1
    nearest = nearest_group(numbers)
    return [Instance(features, numbers == group, nearest == group, len(kept) > 1) for group in kept]
