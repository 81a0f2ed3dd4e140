"""From one view's patches to its objects, on the patch grid."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from scipy.cluster.hierarchy import fcluster, leaves_list, linkage
from scipy.spatial.distance import squareform
from skimage.segmentation import relabel_sequential
from torch import Tensor

from ..layers.objects import ObjectFinder
from .regions import TOUCHING

# Mean chances that two groups' patches are not of one object. Splitting a specimen is worse than joining two sheep, so
# a piece of foreground must surely hold several objects before it is cut at the lower level.
SURELY_APART, APART = 0.6, 0.3
MINOR = 0.1  # of the largest group's patches
MINOR_TWIN = 0.03  # the same, for a group that is like the largest
CUT_BY_FRAME = 0.4
FIELD = 5  # tiny groups: so many are a tray, a flock or the like, where each one counts
CRUMB = 2  # patches
ALIKE, TWINS = 0.5, 0.75  # cosines between two groups' mean patches
TINY = 80  # patches. Where no group has more, the finder may join neighbours across a gap

UNLIKE = 0.33  # the cosine between two halves of a group, below which their kinds are compared
KindOf = Callable[[np.ndarray], int | str | None]  # of some patches [h, w], if it is sure


class Groups(NamedTuple):
    numbers: np.ndarray  # [h, w]: each patch's group from 1, or 0. Larger groups come first
    kept: list[int]  # those that count as objects; the others are clutter
    twins: list[int]  # those that look much as the largest does, which is among them
    usual_share: float  # of the view, that the finder takes one object to cover

    def territories(self) -> np.ndarray:
        """`[h, w]`: every patch's nearest group."""
        nearest = ndimage.distance_transform_edt(self.numbers == 0, return_distances=False, return_indices=True)
        return self.numbers[tuple(nearest)]


def _weights(numbers: np.ndarray) -> np.ndarray:
    """Each group's patches. One that the frame cuts is likelier to be there by chance, and counts for less."""
    weights = np.bincount(numbers.ravel()).astype(float)
    weights[0] = 0
    cut = np.setdiff1d(np.concatenate([numbers[0], numbers[:, 0], numbers[:, -1]]), [weights.argmax()])
    weights[cut] *= CUT_BY_FRAME
    return weights


def _linked(same: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Numbers `[h, w]` for the `chosen` patches, by average linkage on their chances `[n, n]` of being one object."""
    tree, numbers = linkage(squareform(1 - same, checks=False), "average"), np.zeros(chosen.shape, int)
    numbers[chosen] = fcluster(tree, SURELY_APART, "distance")
    weights = _weights(numbers)
    if (weights >= MINOR * weights.max()).sum() > 1:
        numbers[chosen] = fcluster(tree, APART, "distance")
    return numbers


def _split_at_gaps(numbers: np.ndarray) -> np.ndarray:
    """Only among tiny groups. A large object may well be seen in several pieces."""
    if np.bincount(numbers.ravel())[1:].max() > TINY:
        return numbers
    pieces = ndimage.label(numbers > 0, TOUCHING)[0]
    return relabel_sequential(pieces * (numbers.max() + 1) + numbers)[0]


def _unlike_halves(unit: Tensor) -> list[np.ndarray]:
    """The main division of unit-length patches `[n, D]` by their looks, if the two sides are unlike."""
    least, count = max(MINOR * len(unit), TINY / 8), len(unit)
    tree = linkage(squareform((1 - unit @ unit.T).clamp(min=0).nan_to_num().numpy(), checks=False), "average")
    sizes, leaves = np.concatenate([np.ones(count, int), tree[:, 3].astype(int)]), leaves_list(tree)
    node = len(sizes) - 1
    while sizes[node] >= 3 * least:
        left, right = tree[node - count, :2].astype(int)
        halves = np.split(leaves, [sizes[left]])
        if min(map(len, halves)) >= least:
            first, second = (unit[half].mean(dim=0) for half in halves)
            return sorted(halves, key=len) if F.cosine_similarity(first, second, dim=0) < UNLIKE else []
        node, leaves = (left, halves[0]) if sizes[left] > sizes[right] else (right, halves[1])
    return []


def _split_kinds(numbers: np.ndarray, patches: Tensor, kind_of: KindOf) -> np.ndarray:
    """Riders came with their mounts in the finder's collages, so it takes them for one. Their kinds differ."""
    numbers, unit = numbers.copy(), F.normalize(patches.flatten(0, 1).float().cpu(), dim=1)
    for group in np.flatnonzero(np.bincount(numbers.ravel())[1:] > TINY / 2) + 1:
        places = np.flatnonzero(numbers == group)
        masks = [np.isin(range(numbers.size), places[half]) for half in _unlike_halves(unit[places])]
        kinds = {kind_of(mask.reshape(numbers.shape)) for mask in masks}
        if len(kinds - {None}) == 2:
            numbers[masks[0].reshape(numbers.shape)] = numbers.max() + 1
    return numbers


def _by_size(numbers: np.ndarray) -> np.ndarray:
    sizes = np.bincount(numbers.ravel())
    ranks = np.argsort(np.argsort(-sizes[1:], kind="stable")) + 1
    return np.concatenate([[0], ranks])[numbers]


def _absorb_minor(numbers: np.ndarray) -> np.ndarray:
    """A group joins a far larger one that it touches. The groups come in order of size."""
    sizes, weights = np.bincount(numbers.ravel()), _weights(numbers)
    for group in range(len(sizes) - 1, 1, -1):
        own = numbers == group
        contacts = np.bincount(numbers[ndimage.binary_dilation(own, TOUCHING)], minlength=len(sizes))
        contacts[0] = contacts[group:] = 0
        if sizes[group] > CRUMB:
            contacts[MINOR * sizes <= weights[group]] = 0
        if contacts.any():
            numbers = np.where(own, contacts.argmax(), numbers)
    return _by_size(numbers)


def find_groups(
    foreground: np.ndarray,
    patches: Tensor,
    hidden: Tensor,
    finder: ObjectFinder | None,
    kind_of: KindOf | None,
    keep_all: bool,
) -> Groups:
    """Without a finder, each connected piece of the foreground is a group.

    Args:
        foreground: `[h, w]`, where the model finds parts.
        patches: `[h, w, D]`, as they leave the backbone.
        hidden: The same, as the finder reads them.
        finder: It adds what the model may have missed, such as objects that are small or off centre.
        kind_of: For a model that knows kinds.
        keep_all: Whether a small group counts as an object even if it is unlike the largest.
    """
    numbers, usual_share = ndimage.label(foreground, TOUCHING)[0], 1.0
    if finder is not None:
        guesses = finder(hidden.float())
        pieces = ndimage.label((guesses.objectness > 0).cpu().numpy().reshape(foreground.shape))[0]
        is_missed = np.bincount(pieces[foreground], minlength=pieces.max() + 1) == 0
        chosen = foreground | (is_missed[pieces] & (pieces > 0))
        numbers = chosen.astype(int)
        if chosen.sum() > 1:
            guesses = guesses.of(torch.from_numpy(chosen.ravel()))
            same, usual_share = finder.same_object(guesses).sigmoid(), float((2 * guesses.log_size.median()).exp())
            numbers = _split_at_gaps(_linked(same.nan_to_num().cpu().numpy(), chosen))
    numbers = _absorb_minor(_by_size(numbers))
    if finder is not None and kind_of is not None:
        numbers = _by_size(_split_kinds(numbers, patches, kind_of))
    if not numbers.any():
        return Groups(numbers, [], [], usual_share)
    members = F.one_hot(torch.from_numpy(numbers).flatten())[:, 1:].T.float()
    looks = F.normalize(members @ patches.flatten(0, 1).float().cpu(), dim=1)
    sizes, cosines = members.sum(dim=1).numpy(), (looks @ looks[0]).numpy()
    has_parts = np.bincount(numbers[foreground], minlength=len(sizes) + 1)[1:] > 0
    is_field = len(sizes) >= FIELD and sizes[0] <= TINY
    largest = (sizes * has_parts).max()
    is_alike = ((cosines > ALIKE) | keep_all) & (sizes >= MINOR_TWIN * largest)
    counts = (has_parts & (sizes >= MINOR * largest)) | is_alike | is_field
    kept, twins = ((np.flatnonzero(chosen) + 1).tolist() for chosen in (counts, cosines > TWINS))
    return Groups(numbers, kept, twins, usual_share)
