"""From a model's factors to a user's named parts."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .mixing import blur

CELLS = 4  # along a patch's side


class MergedFactors(nn.Module):
    """Gives each factor of one level to a named part. It has no weights.

    Args:
        level: The level's index, finest first.
        groups: The part that each of its factors goes to.
    """

    def __init__(self, level: int, groups: Sequence[int]) -> None:
        super().__init__()
        self.level, self.merges, self.count = level, list(groups), max(groups) + 1

    def forward(self, maps: list[Tensor], assignments: list[Tensor], tokens: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The parts' maps `[B, P, h, w]` and tokens `[B, P, D]`, from a tree's.

        A part takes the greatest of its factors' scores and not their sum, so that it wins where one of them won.
        """
        scores = maps[-1].flatten(2).float()
        for step in range(len(assignments) - self.level):
            stage = len(assignments) - 1 - step
            members, own = assignments[stage].float(), maps[stage].flatten(2).float()
            best_sibling = (members[:, :, :, None] * own[:, None]).amax(dim=2).clamp(min=1e-12)
            scores = own * (members[:, :, :, None] * (scores / best_sibling)[:, :, None]).sum(dim=1)
        parts = torch.arange(self.count, device=scores.device)[:, None]
        belongs = (torch.tensor(self.merges, device=scores.device) == parts).float()
        merged = (belongs[None, :, :, None] * scores[:, None]).amax(dim=2)
        merged = (merged / merged.sum(dim=1, keepdim=True)).unflatten(2, (maps[-1].shape[2], maps[-1].shape[3]))
        mean = (belongs / belongs.sum(dim=1, keepdim=True).clamp(min=1)).to(tokens[self.level].dtype)
        return merged.to(maps[-1].dtype), mean @ tokens[self.level]


class LabelledParts(nn.Module):
    """Labels patches by their likeness to stored patches of a few labelled pictures, the exemplars.

    Two estimates are added. The exemplars' votes are the safer with one or two pictures. A kernel regression is the
    better with more, and also says where in a patch each part lies. The factors' own background tips close calls.
    """

    exemplars: Tensor
    votes: Tensor
    coefficients: Tensor
    balance: Tensor
    vote_sharpness: Tensor
    kernel_sharpness: Tensor
    vote_weight: Tensor
    background_weight: Tensor

    def __init__(
        self,
        dim: int,
        num_exemplars: int,
        num_parts: int,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        dd: dict[str, Any] = {"device": device, "dtype": dtype}
        # Buffers and not parameters: they are solved for, and no loss of ours trains them.
        self.register_buffer("exemplars", torch.zeros(num_exemplars, dim, **dd))
        self.register_buffer("votes", torch.zeros(num_exemplars, num_parts, **dd))
        self.register_buffer("coefficients", torch.zeros(num_exemplars, num_parts * CELLS**2, **dd))
        self.register_buffer("balance", torch.ones(num_parts, **dd))  # lifts the rare parts; 0 for one never seen
        self.register_buffer("vote_sharpness", torch.tensor(30.0, **dd))
        self.register_buffer("kernel_sharpness", torch.tensor(3.0, **dd))
        self.register_buffer("vote_weight", torch.tensor(1.0, **dd))
        self.register_buffer("background_weight", torch.tensor(0.0, **dd))

    def forward(self, patches: Tensor, background: Tensor) -> Tensor:
        """Maps `[B, P, 4h, 4w]`, from the patches `[B, h, w, D]` and the factors' background `[B, 1, h, w]`."""
        cosines = (F.normalize(patches, dim=3, eps=1e-6) @ self.exemplars.T).float()
        votes = ((cosines * self.vote_sharpness).softmax(dim=3) @ self.votes.float()).permute(0, 3, 1, 2).float()
        kernel = ((cosines - 1) * self.kernel_sharpness).exp()
        cells = F.pixel_shuffle((kernel @ self.coefficients.float()).permute(0, 3, 1, 2).float(), 4)
        regressed = (blur(cells) + _enlarged(F.avg_pool2d(cells, 4))) / 2
        scores = _shares(regressed * self.balance[:, None, None]) + self.vote_weight * _shares(_enlarged(votes))
        prior = _enlarged(background.float()).clamp(0.02, 0.98)
        scores = torch.cat([scores[:, :1] * (prior / (1 - prior)) ** self.background_weight, scores[:, 1:]], dim=1)
        return scores / scores.sum(dim=1, keepdim=True)


def _enlarged(planes: Tensor) -> Tensor:
    return F.interpolate(planes, scale_factor=4.0, mode="bilinear")


def _shares(planes: Tensor) -> Tensor:
    planes = planes.clamp(min=1e-4)
    return planes / planes.sum(dim=1, keepdim=True)
