"""Learning one specialist's tree of parts by gradient, from random tokens, under the paper's Eq. 3 and Eq. 4."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import XtraError
from ...layers.aggregation import COSINE_SHARPNESS, assign, mean_members, with_background_group
from ...layers.specialists import top_down
from ...losses.unmixing import unmixing_loss
from ...losses.volume import mean_volume_loss
from .settings import FitSettings

BATCH_PICTURES, BATCH_SPOTS = 12, 32
JUDGED_PICTURES, JUDGED_SPOTS = 200, 64  # on which the starts are compared
LEARNING_RATE = 0.2
LENGTHS = (5.0, 11.0)  # of the tokens, at the first step and the last: soft maps let a part move far
FIRST_SHARPNESS = 0.25  # of the stages, as a share of their last: under more noise a token tries several groups
BALANCE = 0.02
LEAD = 2.5  # the root mean square by which a coarse part's logit differs from the others' mean


class Spots(NamedTuple):
    """The part codes of places on each picture's object, as `[pictures, spots, C]`."""

    smooth: Tensor  # averaged as the head averages them. The tokens score these
    plain: Tensor  # each patch's own. Eq. 3 rebuilds these, or the blurred rim would count as a part

    def sample(self, pictures: int, spots: int) -> "Spots":
        rows = torch.randperm(len(self.smooth))[:pictures, None]
        columns = torch.randint(self.smooth.shape[1], (len(rows), spots))
        return Spots(self.smooth[rows, columns], self.plain[rows, columns])


class PartTree(NamedTuple):
    """One specialist's tokens and merges, without the background."""

    tokens: Tensor  # [M, C]
    assignments: list[Tensor]  # one-hot [tokens after, tokens before], for each stage

    @property
    def counts(self) -> list[int]:
        return [len(self.tokens), *map(len, self.assignments)]

    def labels(self, codes: Tensor) -> list[Tensor]:
        """The parts `[n]` of the codes `[n, C]` at each level, finest first."""
        levels = [_finest_maps((self.tokens @ codes.T)[None], [each[None] for each in self.assignments])[0]]
        for assignment in self.assignments:
            levels.append(assignment @ levels[-1])
        return [maps.argmax(dim=0) for maps in levels]


def _finest_maps(scores: Tensor, assignments: Sequence[Tensor]) -> Tensor:
    """The head's maps `[R, M, n]`, from the finest tokens' scores `[R, M, n]` of spots on the object."""
    with_object = F.pad(scores, (0, 0, 1, 0), value=50.0)
    return top_down(with_object, [with_background_group(assignment) for assignment in assignments])[:, 1:]


class Starts(nn.Module):
    """R sets of random tokens for one level, which train side by side in the small space of the part codes.

    Below the coarsest level, each token also learns which token of the tree `above` it merges into (Eq. 12-13).
    """

    def __init__(self, dim: int, count: int, above: PartTree | None, settings: FitSettings) -> None:
        super().__init__()
        self.above, self.settings = above, settings
        self.tokens = nn.Parameter(0.2 * torch.randn(settings.starts, count, dim))

    def trees(self, progress: float) -> tuple[Tensor, list[Tensor]]:
        """The tokens `[R, M, C]` and each stage's assignments `[R, after, before]`, at a share of the training."""
        directions = F.normalize(self.tokens, dim=2)
        tokens = LENGTHS[0] * (LENGTHS[1] / LENGTHS[0]) ** progress * directions
        if self.above is None:
            return tokens, []
        cosines = F.normalize(self.above.tokens, dim=1) @ directions.mT
        sharpness = COSINE_SHARPNESS * FIRST_SHARPNESS ** (1 - progress)
        assignment = assign(sharpness * cosines, tau=1.0, noisy=self.training, hard=True)
        # The head keeps only the finest tokens, and takes a group's as their mean. So siblings move to have that mean.
        tokens = tokens + assignment.mT @ (self.above.tokens - mean_members(assignment, tokens))
        return tokens, [assignment, *(each.expand(len(tokens), -1, -1) for each in self.above.assignments)]

    def forward(self, spots: Spots, progress: float) -> Tensor:
        """Each start's loss `[R]`: Eq. 3 at this level, and Eq. 4 if it is the coarsest."""
        settings, (tokens, assignments) = self.settings, self.trees(progress)
        scores = tokens @ F.normalize(spots.smooth, dim=2).flatten(0, 1).T
        maps = _finest_maps(scores, assignments).unflatten(2, spots.smooth.shape[:2]).transpose(1, 2)
        # A short code's direction is mostly noise: rims, perches and held things would get parts of their own.
        weights = spots.smooth.norm(dim=2)[:, None]
        factor = unmixing_loss(spots.plain, maps * weights, settings.own_share, gather=False)
        if assignments:  # a group without members has no map, so Eq. 3 cannot bring it back
            return settings.factor_weight * factor - BALANCE * (assignments[0].sum(dim=2) + 0.5).log().mean(dim=1)
        volume = torch.stack([mean_volume_loss(each, settings.volume_form) for each in tokens])
        return settings.factor_weight * factor + settings.volume_weight * volume


@torch.enable_grad()
def _train(starts: Starts, spots: Spots, steps: int) -> None:
    optimizer = torch.optim.Adam(starts.parameters(), LEARNING_RATE, betas=(0.8, 0.95), fused=True)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
        starts(spots.sample(BATCH_PICTURES, BATCH_SPOTS), step / steps).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def _learn_level(spots: Spots, count: int, above: PartTree | None, settings: FitSettings) -> PartTree:
    """The tree of the start that ends lowest, among those with the fewest empty groups."""
    starts = Starts(spots.smooth.shape[2], count, above, settings)
    _train(starts, spots, settings.steps)
    if not starts.tokens.isfinite().all():
        raise XtraError("The fit's tokens are no longer finite. Check the model's features, and the losses' weights.")
    tokens, assignments = starts.eval().trees(1.0)
    empty_groups = sum((assignment.sum(dim=2) == 0).sum(dim=1) for assignment in assignments)
    best = (starts(spots.sample(JUDGED_PICTURES, JUDGED_SPOTS), 1.0) + empty_groups).argmin()
    return PartTree(tokens[best], [assignment[best] for assignment in assignments])


@torch.no_grad()
def learn_tree(spots: Spots, counts: Sequence[int], settings: FitSettings) -> PartTree:
    """`counts` are the numbers of parts at each level, finest first.

    The levels are learnt from the coarsest down. Learnt together, the stages' noise keeps emptying the coarse groups.
    """
    coarsest = tree = _learn_level(spots, counts[-1], None, settings)
    for count in counts[-2::-1]:
        tree = _learn_level(spots, count, tree, settings)
    # Every specialist's maps are made as soft as the others', which changes no label.
    shared = coarsest.tokens.mean(dim=0)
    lead = (spots.smooth @ (coarsest.tokens - shared).T).square().mean().sqrt()
    return tree._replace(tokens=(tree.tokens - shared) * (LEAD / lead if lead > 1e-6 else 1.0))
