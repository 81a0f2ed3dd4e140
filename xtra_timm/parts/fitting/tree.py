"""One specialist's tree of parts: split the coarse parts into finer ones, and number them as another tree does."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

LEAD = 2.5  # the root mean square by which a part's logit differs from its siblings' mean


class PartTree(NamedTuple):
    """The levels run from the coarsest to the finest, and leave out the background."""

    prototypes: list[Tensor]  # [parts, C]
    parents: list[Tensor]  # [parts], for each level but the first

    def labels(self, codes: Tensor) -> list[Tensor]:
        """Each code's part at each level: the nearest among the children of its part at the level above."""
        labels = [(codes @ self.prototypes[0].T).argmax(dim=1)]
        for prototypes, parents in zip(self.prototypes[1:], self.parents):
            labels.append(_nearest_child(codes, prototypes, parents, labels[-1]))
        return labels

    def tokens(self, codes: Tensor) -> Tensor:
        """Weights `[finest parts, C]` on the codes, such that a part's logit is the mean of its children's."""
        tokens = scaled(self.prototypes[0] - self.prototypes[0].mean(dim=0), codes)
        for prototypes, parents, above in zip(self.prototypes[1:], self.parents, self.labels(codes)):
            leads = prototypes - means(prototypes, parents, len(tokens))[parents]
            for parent in range(len(tokens)):
                leads[parents == parent] = scaled(leads[parents == parent], codes[above == parent])
            tokens = tokens[parents] + leads
        return tokens


def scaled(weights: Tensor, codes: Tensor) -> Tensor:
    size = (codes @ weights.T).square().mean().sqrt()
    return weights * (LEAD / size) if size > 1e-6 else weights


def means(rows: Tensor, labels: Tensor, count: int) -> Tensor:
    members = F.one_hot(labels, count).to(rows)
    return members.T @ rows / members.sum(dim=0).clamp(min=1)[:, None]


def _nearest_child(codes: Tensor, prototypes: Tensor, parents: Tensor, above: Tensor) -> Tensor:
    return (codes @ prototypes.T).masked_fill(parents != above[:, None], -torch.inf).argmax(dim=1)


def _halve(points: Tensor) -> tuple[float, Tensor]:
    """Two-means, started along the widest direction: the fall in squared error, and which points move."""
    centred = points - points.mean(dim=0)
    side = centred @ torch.linalg.eigh(centred.T @ centred)[1][:, -1] > 0 if len(points) > 1 else points[:, 0] > 2
    gain = 0.0
    for _ in range(8):
        if side.all() or not side.any():
            return 0.0, torch.zeros_like(side)
        one, other = centred[side].mean(dim=0), centred[~side].mean(dim=0)
        gain = float(side.sum() * one.square().sum() + (~side).sum() * other.square().sum())
        side = centred @ (one - other) > (one.square().sum() - other.square().sum()) / 2
    return gain, side


def _split(points: Tensor, above: Tensor, before: int, after: int) -> tuple[Tensor, Tensor]:
    """The next level's prototypes and parents. The part that gains most is halved, until there are `after` of them."""
    labels, parents = above.clone(), list(range(before))
    halves = [_halve(points[labels == part]) for part in range(before)]
    while len(parents) < after:
        best, new = max(range(len(halves)), key=lambda part: halves[part][0]), len(parents)
        labels[(labels == best).nonzero()[:, 0][halves[best][1]]] = new
        parents.append(parents[best])
        halves[best] = _halve(points[labels == best])
        halves.append(_halve(points[labels == new]))
    parent_of = torch.tensor(parents)
    for _ in range(8):
        prototypes = F.normalize(means(points, labels, after), dim=1)
        labels = _nearest_child(points, prototypes, parent_of, above)
    order = parent_of.argsort(stable=True)
    return prototypes[order], parent_of[order]


def grow_tree(codes: Tensor, coarse: Tensor, counts: Sequence[int]) -> PartTree:
    """Hang finer levels, with `counts` parts, under the `coarse` prototypes."""
    points, tree = F.normalize(codes, dim=1, eps=1e-6), PartTree([coarse], [])
    for count in counts:
        prototypes, parents = _split(points, tree.labels(points)[-1], len(tree.prototypes[-1]), count)
        tree = PartTree([*tree.prototypes, prototypes], [*tree.parents, parents])
    return tree


def best_order(wanted: Tensor, own: Tensor, count: int) -> Tensor:
    """For each of `count` wanted labels, the own label that should take its number."""
    overlap = torch.bincount(wanted * count + own, minlength=count * count).view(count, count)
    return torch.from_numpy(linear_sum_assignment(overlap.numpy(), maximize=True)[1])


def numbered_like(tree: PartTree, codes: Tensor, wanted: Sequence[Tensor]) -> PartTree:
    """The same tree, with the levels below the first numbered to agree best with other labels of the same spots."""
    orders = [torch.arange(len(tree.prototypes[0]))]
    for prototypes, own, other in list(zip(tree.prototypes, tree.labels(codes), wanted))[1:]:
        orders.append(best_order(other, own, len(prototypes)))
    parents = [above.argsort()[old[order]] for old, above, order in zip(tree.parents, orders, orders[1:])]
    return PartTree([prototypes[order] for prototypes, order in zip(tree.prototypes, orders)], parents)
