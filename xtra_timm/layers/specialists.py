"""The head in which the factor tokens make the maps, and the stages' assignments make a tree of them."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import trunc_normal_
from torch import Tensor, nn

from .mixing import smoothed, with_background


class SpecialistHead(nn.Module):
    """Each specialist is a set of factor tokens for one kind of object. What the stream has read chooses among them.

    A token scores a patch by a dot product, and a merged token's score is the mean of its members'. The last level
    shares out each patch by those scores, and each part then shares its portion among its members. Token 0 scores the
    object against the background. Every temperature is part of the tokens' length, and so is saved with them.
    """

    def __init__(
        self,
        dim: int,
        num_tokens: int,
        num_specialists: int,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        dd: dict[str, Any] = {"device": device, "dtype": dtype}
        self.proj = nn.Linear(dim, num_specialists, **dd)  # the router
        self.prototypes = nn.Parameter(torch.empty(num_specialists, num_tokens, dim + 1, **dd))  # with a bias
        self.log_sharpness = nn.Parameter(torch.empty(1, **dd))
        self.init_weights()

    def init_weights(self) -> None:
        trunc_normal_(self.proj.weight, std=0.02)
        nn.init.zeros_(self.proj.bias)
        nn.init.normal_(self.prototypes)
        nn.init.zeros_(self.prototypes[:, :, -1])
        nn.init.constant_(self.log_sharpness, math.log(10.0))

    def route(self, stream: Tensor) -> Tensor:
        """The specialists' weights `[B, S]`, from the normed factor tokens `[B, M, D]` that leave the blocks."""
        return self.proj(stream.mean(dim=1)).softmax(dim=1)

    def specialise(self, stream: Tensor) -> Tensor:
        """This picture's finest tokens `[B, M, D + 1]`."""
        mixed = self.route(stream) @ self.prototypes.flatten(1)
        return mixed.unflatten(1, (self.prototypes.shape[1], self.prototypes.shape[2]))

    def forward(self, patches: Tensor, tokens: Tensor, assignments: list[Tensor], crisp: bool = False) -> list[Tensor]:
        """Each level's maps `[B, K, h, w]`, finest first, for the patches `[B, h, w, D]`. `crisp`: see `smoothed`."""
        rows, columns = patches.shape[1], patches.shape[2]
        unit = F.normalize(patches.flatten(1, 2), dim=2, eps=1e-6)
        finest = unit @ tokens[:, :, :-1].transpose(1, 2) + tokens[:, None, :, -1]
        scores = [smoothed(finest, unit, self.log_sharpness.exp(), rows, columns, crisp).flatten(2)]

        filled = [torch.ones_like(scores[0][:, :, :1])]  # a group may be left without members
        for assignment in assignments:
            members = assignment.float() * filled[-1].transpose(1, 2)
            sizes = members.sum(dim=2, keepdim=True)
            scores.append((members / sizes.clamp(min=1e-2) @ scores[-1]).float())
            filled.append((sizes > 1e-2).float())
        maps = with_background(scores[-1][:, :1], scores[-1][:, 1:] - 1e3 * (1 - filled[-1][:, 1:]))

        for step in range(len(assignments)):
            stage = len(assignments) - 1 - step
            maps = _share_out(maps, assignments[stage].float(), scores[stage], scores[stage + 1], filled[stage])
        levels = [maps.to(patches.dtype)]
        for assignment in assignments:
            levels.append(assignment @ levels[-1])
        return [level.unflatten(2, (rows, columns)) for level in levels]


def _share_out(maps: Tensor, assignment: Tensor, scores: Tensor, group_scores: Tensor, filled: Tensor) -> Tensor:
    """Divide each group's map `[B, G, N]` among its members, by a softmax of their scores `[B, M, N]`."""
    to_members = assignment.transpose(1, 2)
    lead = scores - to_members @ group_scores
    weights = (7 * torch.tanh(lead / 7)).exp() * filled  # bounded, so that sums fit in half precision
    return weights * (to_members @ (maps / (assignment @ weights).float().clamp(min=1e-4))).float()
