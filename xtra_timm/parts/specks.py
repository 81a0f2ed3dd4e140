"""Dropping small pieces from labels. It works on runs along the rows, of which a large picture has few."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def run_starts(*planes: np.ndarray) -> np.ndarray:
    """The flat places at which a row begins, or any of the planes `[H, W]` changes."""
    is_start = np.ones(planes[0].shape, bool)
    np.not_equal(planes[0][:, 1:], planes[0][:, :-1], out=is_start[:, 1:])
    for plane in planes[1:]:
        is_start[:, 1:] |= plane[:, 1:] != plane[:, :-1]
    return np.flatnonzero(is_start)


def _contacts(starts: np.ndarray, stops: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pair of runs that touch, if only at a corner, and along how many pixels."""
    low, high = starts + width - (starts % width > 0), stops + width + (stops % width > 0)
    first, last = np.searchsorted(stops, low, "right"), np.searchsorted(starts, high)
    counts = np.maximum(last - first, 0)
    upper = np.repeat(np.arange(len(starts)), counts)
    lower = np.arange(counts.sum()) + np.repeat(first - (counts.cumsum() - counts), counts)
    lengths = np.minimum(stops[lower], high[upper]) - np.maximum(starts[lower], low[upper])
    left = np.flatnonzero(stops % width)
    return np.append(upper, left), np.append(lower, left + 1), np.append(lengths, np.ones_like(left))


def drop_specks(labels: np.ndarray, least: float, above: np.ndarray | None = None) -> None:
    """Give each piece of fewer than `least` pixels the label that surrounds it most. Holes are pieces too.

    With the labels of a coarser level `above`, a piece takes only from its own part of that.
    """
    starts = run_starts(labels) if above is None else run_starts(labels, above)
    stops, places = np.append(starts[1:], labels.size), np.divmod(starts, labels.shape[1])
    values, (one, other, lengths) = labels[places], _contacts(starts, stops, labels.shape[1])
    if above is not None:
        is_within = above[places][one] == above[places][other]
        one, other, lengths = one[is_within], other[is_within], lengths[is_within]
    joins = values[one] == values[other]
    count, pieces = connected_components(coo_array((lengths[joins], (one[joins], other[joins])), (len(starts),) * 2))
    is_speck = np.bincount(pieces, stops - starts) < least
    changed, own = is_speck[pieces], np.zeros(count, labels.dtype)
    own[pieces] = values
    takers, givers, lengths = pieces[np.append(one, other)], pieces[np.append(other, one)], np.tile(lengths, 2)
    while (open_ := is_speck[takers] & ~is_speck[givers]).any():  # some specks have only specks around them
        taking, rows = np.unique(takers[open_], return_inverse=True)
        own[taking] = coo_array((lengths[open_], (rows, own[givers[open_]]))).toarray().argmax(axis=1)
        is_speck[taking] = False
    for start, stop, value in zip(starts[changed], stops[changed], own[pieces[changed]]):
        labels.flat[start:stop] = value
