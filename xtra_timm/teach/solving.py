"""Solving for the layer that labels patches, and scoring it on examples."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..layers.naming import CELLS, LabelledParts
from ..metrics.clustering import contingency
from .examples import Example

MAX_EXEMPLARS = 3072
RIDGE = 0.1
RARITY = 0.5  # a patch counts by its part's area to minus this power, as an exemplar and in the regression
REGRESSION_BALANCE = 0.15  # the same, for the estimates
VOTE_BALANCE = 0.3
BACKGROUND_WEIGHT = 0.5  # with one labelled picture; more pictures need less help


def _targets(example: Example, count: int) -> Tensor:
    """`[N, P, 16]`: each patch's cells, one-hot."""
    rows, columns, _ = example.patches.shape
    one_hot = F.one_hot(example.cells + 1, count + 1)[..., 1:].view(rows, CELLS, columns, CELLS, count)
    return one_hot.permute(0, 2, 4, 1, 3).reshape(rows * columns, count, CELLS**2).float()


def _unit(example: Example) -> Tensor:
    return F.normalize(example.patches.flatten(0, 1).float(), dim=1)


def solve(pictures: Sequence[Sequence[Example]], count: int, limit: int = MAX_EXEMPLARS) -> LabelledParts:
    """The layer for `count` parts, from each labelled picture's examples. It uses torch's random state."""
    examples = [example for views in pictures for example in views]
    shares = [_targets(example, count).mean(dim=2) for example in examples]
    areas = torch.cat(shares).sum(dim=0)
    relative = areas.clamp(min=1) / areas.max()
    weights = [share @ relative**-RARITY for share in shares]
    scale = torch.cat(weights).mean()

    # Rare parts get more than their share of the exemplars, and each exemplar votes for the patches that it stands for.
    everyone = torch.cat(weights)
    chosen = torch.multinomial(everyone, min(limit, int((everyone > 0).sum())))
    taken = torch.zeros(len(everyone), dtype=torch.bool).index_fill_(0, chosen, True)
    layer = LabelledParts(examples[0].patches.shape[2], len(chosen), count)
    by_example = taken.split([len(weight) for weight in weights])
    layer.exemplars = torch.cat([_unit(example)[rows] for example, rows in zip(examples, by_example)])
    votes = torch.cat(shares)[taken]
    layer.votes = votes * areas / votes.sum(dim=0).clamp(min=1e-6) * relative**-VOTE_BALANCE
    layer.votes /= layer.votes.max()

    def kernel(unit: Tensor) -> Tensor:
        return ((unit @ layer.exemplars.T - 1) * layer.kernel_sharpness).exp()

    gram = RIDGE * kernel(layer.exemplars) + 1e-6 * len(everyone) * torch.eye(len(chosen))
    moments = torch.zeros_like(layer.coefficients)
    for example, weight in zip(examples, weights):
        root = (weight / scale).sqrt()[:, None]
        weighted = kernel(_unit(example)) * root
        gram.addmm_(weighted.T, weighted)
        moments.addmm_(weighted.T, _targets(example, count).flatten(1) * root)
    layer.coefficients = torch.linalg.solve(gram, moments).contiguous()
    layer.balance = relative**-REGRESSION_BALANCE * (areas > 0)
    layer.vote_weight.fill_(len(pictures) ** -0.5)
    layer.background_weight.fill_(BACKGROUND_WEIGHT / len(pictures) ** 0.5)
    return layer


def maps_of(layer: LabelledParts, patches: Tensor, background: Tensor) -> Tensor:
    """`[P, 4h, 4w]` for one picture."""
    return layer(patches[None].float(), background[None, None])[0]


def left_out_confusion(pictures: Sequence[Sequence[Example]], count: int, folds: int = 5) -> np.ndarray:
    """Every picture's confusion `[P, P]` in pixels, under a layer that has not seen it."""
    confusion = np.zeros((count, count))
    for fold in range(folds):
        others = [views for i, views in enumerate(pictures) if i % folds != fold]
        layer = solve(others, count, MAX_EXEMPLARS // 2)
        for example, *_ in pictures[fold::folds]:
            found = maps_of(layer, example.patches, example.background).max(dim=0).indices
            table = contingency(example.cells.numpy(), found.numpy(), count, count)
            confusion += table * example.area / example.cells.numel()
    return confusion
