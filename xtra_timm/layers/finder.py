"""Which patches lie on an object, and which of them on the same one."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

USUAL_LOG_SIZE = -1.2


def patch_places(rows: int, columns: int) -> Tensor:
    """The patches' centres `[N, 2]` as y and x, from the middle of a frame whose area is 1."""
    y, x = (torch.arange(count) + 0.5 - count / 2 for count in (rows, columns))
    return torch.cartesian_prod(y, x) / math.sqrt(rows * columns)


class Guesses(NamedTuple):
    """What each patch says of its object."""

    objectness: Tensor  # [N], a logit
    identity: Tensor  # [N, E]
    centre: Tensor  # [N, 2], as in `patch_places`
    log_size: Tensor  # [N], of the root of the object's share of the frame

    def of(self, patches: Tensor) -> "Guesses":
        return Guesses(*(values[patches] for values in self))


class ObjectFinder(nn.Module):
    """Two patches are of one object if they agree on its identity, its centre and its size.

    The centres' distance counts in units of that size. So a beetle that fills the frame stays whole, while two small
    sheep that touch come apart.
    """

    mean: Tensor
    spread: Tensor
    class_token: Tensor

    def __init__(self, dim: int, width: int = 96, identity_dim: int = 48) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("spread", torch.ones(dim))
        self.register_buffer("class_token", torch.zeros(dim))  # of the backbone that it was trained on
        self.drop = nn.Dropout2d(0.1)
        self.identity = nn.Conv2d(dim, identity_dim, 1)
        self.stem = nn.Conv2d(dim, width, 1)
        self.context = nn.Conv2d(width, width, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, width, 3, padding=reach, dilation=reach, groups=width, padding_mode="replicate"),
                nn.GELU(),
                nn.Conv2d(width, width, 1),
            )
            for reach in (1, 2)
        )
        self.head = nn.Conv2d(width, 4, 1)
        self.pair_bias = nn.Parameter(torch.tensor(3.0))
        self.log_pair_weights = nn.Parameter(torch.tensor([0.7, 0.0]))  # of the centres and of the sizes
        self.identity.weight.data *= 0.15
        self.head.weight.data *= 0.1

    def forward(self, hidden: Tensor) -> Guesses:
        """From one picture's patches `[h, w, D]`, as they enter the last two blocks."""
        normed = (F.layer_norm(hidden, hidden.shape[2:]) - self.mean) / self.spread
        planes = self.drop(normed.permute(2, 0, 1)[None])
        x = F.gelu(self.stem(planes))
        x = x + self.context(x.mean(dim=(2, 3), keepdim=True))
        for block in self.blocks:
            x = x + block(x)
        out = self.head(x)[0].flatten(1).T
        log_size = out[:, 3] + USUAL_LOG_SIZE
        centre = patch_places(hidden.shape[0], hidden.shape[1]).to(out) + out[:, 1:3] * log_size.exp()[:, None]
        return Guesses(out[:, 0], self.identity(planes)[0].flatten(1).T, centre, log_size)

    def same_object(self, guesses: Guesses) -> Tensor:
        """Logits `[N, N]`."""
        _, identity, centre, log_size = guesses
        centre_weight, size_weight = self.log_pair_weights.exp()
        lengths = identity.square().sum(dim=1)
        unlike = lengths[:, None] + lengths - 2 * identity @ identity.T
        apart = torch.cdist(centre, centre) / ((log_size[:, None] + log_size) / 2).exp()
        return self.pair_bias - unlike - centre_weight * apart - size_weight * (log_size[:, None] - log_size).abs()
