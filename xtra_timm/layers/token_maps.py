"""The head in which factor token k makes map k."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .mixing import smoothed


class Adapter(nn.Module):
    """A small residual MLP that the tokens pass before a block. It lets them learn while the block is frozen."""

    def __init__(self, dim: int, hidden: int = 64, **dd: Any) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(dim, **dd)
        self.fc1, self.fc2 = nn.Linear(dim, min(dim, hidden), **dd), nn.Linear(min(dim, hidden), dim, **dd)

    def init_weights(self) -> None:
        self.norm.reset_parameters()
        self.fc1.reset_parameters()
        nn.init.zeros_(self.fc2.weight)
        nn.init.zeros_(self.fc2.bias)

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens + self.fc2(F.gelu(self.fc1(self.norm(tokens))))


def share_out(maps: Tensor, assignment: Tensor, lead: Tensor) -> Tensor:
    """Divide each group's map `[B, G, N]` among its members, by a softmax of their `lead` `[B, M, N]`."""
    members = assignment.detach().float()  # a token outside a group would get an unbounded gradient
    weights = (7 * torch.tanh(lead / 7)).exp()  # bounded, so that sums fit in half precision
    return weights * (members.transpose(1, 2) @ (maps / (members @ weights).float())).float()


class TokenMaps(nn.Module):
    """Each token becomes a query and each patch a key. Their product, smoothed, is the token's score for the patch.

    At the last level, token 0 says whether a patch is on the object, and the others compete for it. Each of their
    maps is then divided among the tokens that were merged into it, so that the levels nest.

    Args:
        dim: Width of the tokens and of the patches.
        counts: The number of tokens at each level, finest first.
        **dd: The device and dtype.
    """

    def __init__(self, dim: int, counts: Sequence[int], **dd: Any) -> None:
        super().__init__()
        self.counts, width, hidden = list(counts), min(dim, 128), min(2 * dim, 512)
        self.gain, self.scale = dim**0.5, width**-0.5
        self.linear = nn.Linear(dim, width, **dd)
        self.fc1, self.fc2 = nn.Linear(dim, hidden, **dd), nn.Linear(hidden, width, **dd)
        self.norm = nn.LayerNorm(dim, elementwise_affine=False, **dd)
        self.queries = nn.ModuleList(nn.Linear(dim, width, **dd) for _ in counts)

    def init_weights(self) -> None:
        layers: list[Any] = [self.linear, self.fc1, self.fc2, *self.queries]
        for layer in layers:
            layer.reset_parameters()
        nn.init.zeros_(self.fc2.weight)

    def scores(self, patches: Tensor, tokens: list[Tensor], crisp: bool) -> list[Tensor]:
        """`[B, tokens, N]` for each level."""
        unit = F.normalize(patches.flatten(1, 2), dim=2, eps=1e-6)
        keys = self.linear(self.gain * unit) + self.fc2(F.gelu(self.fc1(self.gain * unit)))
        queries = torch.cat([query(self.norm(tokens[i])) for i, query in enumerate(self.queries)], dim=1)
        few = unit[:, ::5].float()
        spread = (few @ few.transpose(1, 2)).float().std(dim=[1, 2], unbiased=False, keepdim=True).detach()
        sharpness = (2.2 / spread.clamp(min=0.05)).to(unit.dtype)  # about 10 in DINOv2, and alike for any backbone
        products = self.scale * keys @ queries.transpose(1, 2)
        planes = smoothed(products, unit, sharpness, patches.shape[1], patches.shape[2], crisp)
        return list(planes.flatten(2).split(self.counts, dim=1))

    def forward(self, patches: Tensor, tokens: list[Tensor], assignments: list[Tensor], crisp: bool) -> list[Tensor]:
        """Each level's maps `[B, K, h, w]`, for the patches `[B, h, w, D]`. `crisp`: see `smoothed`."""
        scores = self.scores(patches, tokens, crisp)
        parts = scores[len(assignments)][:, 1:]
        # The background wins where token 0's score is negative, however evenly the parts share the patch.
        logits = torch.cat([-scores[len(assignments)][:, :1], parts - parts.amax(dim=1, keepdim=True)], dim=1)
        levels = [logits.softmax(dim=1)]
        for step in range(len(assignments)):
            stage = len(assignments) - 1 - step
            levels.insert(0, share_out(levels[0], assignments[stage], scores[stage]))
        return [level.to(patches.dtype).unflatten(2, (patches.shape[1], patches.shape[2])) for level in levels]
