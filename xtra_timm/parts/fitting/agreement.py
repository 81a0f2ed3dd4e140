"""Making the specialists agree on their coarse parts, so that an object between two kinds gets the same from both."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .kinds import Kinds
from .tree import best_order, means, scaled

ROUNDS = 4
TEMPERATURE = 0.1  # of a picture's nearness to the kinds
REACH = 1.5  # a specialist learns from this many times its own pictures
CHUNK = 128  # pictures


def coded(spots: Tensor, weights: Tensor) -> Tensor:
    """`[..., C]` from spots `[..., D]` and weights `[..., C, D + 1]`, whose last column is a bias."""
    return spots.float() @ weights[..., :-1].mT + weights[..., -1].unsqueeze(-2)


def _mixture_labels(spots: Tensor, nearness: Tensor, classifiers: Tensor) -> Tensor:
    """`[pictures, spots]`, by the specialists' classifiers `[kinds, parts, D + 1]`, mixed for each picture."""
    mixtures = (torch.tensordot((rows / TEMPERATURE).softmax(dim=1), classifiers, 1) for rows in nearness.split(CHUNK))
    return torch.cat([coded(some, mixture).argmax(dim=2) for some, mixture in zip(spots.split(CHUNK), mixtures)])


def agree(spots: Tensor, kinds: Kinds, encoders: Sequence[Tensor], prototypes: Sequence[Tensor], least: int) -> Tensor:
    """New coarse prototypes `[kinds, parts, C]`.

    Each specialist is first numbered like its neighbours, the smallest kinds first. Its prototypes then move to the
    labels that all the specialists together give to its own pictures and to the nearest others.

    Args:
        spots: Smoothed patches of each picture's object, `[pictures, spots, D]`.
        kinds: Of those pictures.
        encoders: Each kind's map `[C, D + 1]` from a spot to its code.
        prototypes: Each kind's `[parts, C]`.
        least: The fewest pictures to learn from.
    """
    found, count, sizes = torch.stack(list(prototypes)), len(prototypes[0]), torch.bincount(kinds.labels)
    pictures = [kinds.members(kind, int(REACH * max(least, size))) for kind, size in enumerate(sizes.tolist())]
    codes = [coded(spots[members], encoder).flatten(0, 1) for members, encoder in zip(pictures, encoders)]

    def classifier(kind: int) -> Tensor:
        return scaled(found[kind] - found[kind].mean(dim=0), codes[kind]) @ encoders[kind]

    classifiers = torch.stack([classifier(kind) for kind in range(kinds.number)])
    for kind in sizes.argsort(stable=True).tolist():
        others = kinds.nearness[pictures[kind]].index_fill(1, torch.tensor(kind), -torch.inf)
        wanted = _mixture_labels(spots[pictures[kind]], others, classifiers).flatten()
        found[kind] = found[kind, best_order(wanted, (codes[kind] @ found[kind].T).argmax(dim=1), count)]
        classifiers[kind] = classifier(kind)
    for _ in range(ROUNDS):
        labels = _mixture_labels(spots, kinds.nearness, classifiers)
        for kind in range(kinds.number):
            centres = means(F.normalize(codes[kind], dim=1), labels[pictures[kind]].flatten(), count)
            found[kind] = torch.where(centres.any(dim=1, keepdim=True), F.normalize(centres, dim=1), found[kind])
            classifiers[kind] = classifier(kind)
    return found
