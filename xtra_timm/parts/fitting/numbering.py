"""Giving a learnt tree's parts their numbers. This changes neither a part nor a merge."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ...metrics.clustering import contingency
from .learning import PartTree


def _reordered(tree: PartTree, orders: Sequence[Tensor]) -> PartTree:
    """`orders` has, for each level and each new number, the part that takes it."""
    stages = zip(tree.assignments, orders, orders[1:])
    return PartTree(tree.tokens[orders[0]], [assignment[after][:, before] for assignment, before, after in stages])


def numbered_from_the_top(tree: PartTree, codes: Tensor, heights: Tensor) -> PartTree:
    """Parts are in the order of their parents, and then of their spots' mean height `[n]`, from 0 to 1."""
    ranks = []
    for labels, count in zip(tree.labels(codes), tree.counts):
        members = F.one_hot(labels, count).float()
        ranks.append(heights @ members / members.sum(dim=0).clamp(min=1))
    orders = [ranks[-1].argsort(stable=True)]
    for rank, assignment in zip(ranks[-2::-1], tree.assignments[::-1]):
        parents = assignment[orders[0]].argmax(dim=0)
        orders.insert(0, (2 * parents + rank).argsort(stable=True))
    return _reordered(tree, orders)


def numbered_like(tree: PartTree, own: Tensor, wanted: Tensor) -> PartTree:
    """Numbered so that its `own` labels `[levels, n]` of some spots agree best with the `wanted` ones."""
    orders = []
    for labels, other, count in zip(own, wanted, tree.counts):
        overlap = contingency(other.numpy(), labels.numpy(), count, count)
        orders.append(torch.from_numpy(linear_sum_assignment(overlap, maximize=True)[1]))
    return _reordered(tree, orders)
