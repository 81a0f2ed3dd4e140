"""The head of dinov2_v2 and dinov2_v3."""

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

    With `unmixing`, token k is the stream's own token k at a fixed length, and a part's score is a cosine. The
    finest tokens share out each patch, and a merged part is the sum of its members. The specialists then hold only how
    each kind's tokens differ from the others'.
    """

    def __init__(
        self,
        dim: int,
        num_tokens: int,
        num_specialists: int,
        unmixing: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        dd: dict[str, Any] = {"device": device, "dtype": dtype}
        self.unmixing = unmixing
        if unmixing:  # both forms have the same parameters, and this tells their checkpoints apart
            self.register_buffer("from_stream", torch.tensor(1, device=device))
        self.proj = nn.Linear(dim, num_specialists, **dd)  # the router
        self.prototypes = nn.Parameter(torch.empty(num_specialists, num_tokens, dim + 1, **dd))  # with a bias
        self.log_sharpness = nn.Parameter(torch.empty(1, **dd))
        self.init_weights()

    def init_weights(self) -> None:
        trunc_normal_(self.proj.weight, std=0.02)
        nn.init.zeros_(self.proj.bias)
        nn.init.normal_(self.prototypes, std=0.02 if self.unmixing else 1.0)
        nn.init.zeros_(self.prototypes[:, :, -1])
        nn.init.constant_(self.log_sharpness, math.log(10.0))

    def route(self, stream: Tensor) -> Tensor:
        """The specialists' weights `[B, S]`, from the normed factor tokens `[B, M, D]` that leave the blocks."""
        return self.proj(stream.mean(dim=1)).softmax(dim=1)

    def specialise(self, stream: Tensor) -> Tensor:
        """This picture's finest tokens `[B, M, D + 1]`."""
        mixed = self.route(stream) @ self.prototypes.flatten(1)
        stored = mixed.unflatten(1, (self.prototypes.shape[1], self.prototypes.shape[2]))
        if not self.unmixing:
            return stored
        # What the parts' tokens share is left free to keep the patches from reading them.
        parts = stream[:, 1:] - stream[:, 1:].mean(dim=1, keepdim=True)
        # Longer tokens would take the place in the frame for the object, and leave parts stuck where they began.
        own = torch.cat([30.0 * F.normalize(stream[:, :1], dim=2), 9.0 * F.normalize(parts, dim=2)], dim=1)
        return F.pad(own, [0, 1]) + stored - self.prototypes.mean(dim=0)

    def forward(self, patches: Tensor, tokens: Tensor, assignments: list[Tensor], crisp: bool = False) -> list[Tensor]:
        """Each level's maps `[B, K, h, w]`, finest first, for the patches `[B, h, w, D]`. `crisp`: see `smoothed`."""
        rows, columns = patches.shape[1], patches.shape[2]
        unit = F.normalize(patches.flatten(1, 2), dim=2, eps=1e-6)
        if self.unmixing:  # or Eq. 3 would have the patches read the tokens until they are all alike
            unit = unit.detach()
        finest = unit @ tokens[:, :, :-1].transpose(1, 2) + tokens[:, None, :, -1]
        scores = smoothed(finest, unit, self.log_sharpness.exp(), rows, columns, crisp).flatten(2)
        if self.unmixing:
            lengths = smoothed(unit, unit, self.log_sharpness.exp(), rows, columns, crisp).flatten(2).norm(p=2, dim=[1])
            inside, shares = scores[:, :1].sigmoid(), (scores[:, 1:] / lengths[:, None].clamp(min=1e-3)).softmax(dim=1)
            maps = torch.cat([1 - inside, inside * shares], dim=1)
        else:
            maps = top_down(scores, assignments)
        levels = [maps.to(patches.dtype)]
        for assignment in assignments:
            levels.append(assignment @ levels[-1])
        return [level.unflatten(2, (rows, columns)) for level in levels]


def _share_out(maps: Tensor, assignment: Tensor, lead: Tensor, filled: Tensor) -> Tensor:
    """Divide each group's map `[B, G, N]` among its `filled` members, by a softmax of their `lead` `[B, M, N]`."""
    weights = (7 * torch.tanh(lead / 7)).exp() * filled  # bounded, so that sums fit in half precision
    return weights * (assignment.transpose(1, 2) @ (maps / (assignment @ weights).float().clamp(min=1e-4))).float()


def top_down(finest: Tensor, assignments: list[Tensor]) -> Tensor:
    """The finest maps `[B, M, N]`, from their scores. The last level shares out each patch, and then each finer one."""
    scores, filled = [finest], [torch.ones_like(finest[:, :, :1])]  # a group may be left without members
    for assignment in assignments:
        members = assignment.float() * filled[-1].transpose(1, 2)
        sizes = members.sum(dim=2, keepdim=True)
        scores.append((members / sizes.clamp(min=1e-2) @ scores[-1]).float())
        filled.append((sizes > 1e-2).float())
    maps = with_background(scores[-1][:, :1], scores[-1][:, 1:] - 1e3 * (1 - filled[-1][:, 1:]))
    for step in range(len(assignments)):
        stage = len(assignments) - 1 - step
        lead = scores[stage] - assignments[stage].float().transpose(1, 2) @ scores[stage + 1]
        maps = _share_out(maps, assignments[stage].float(), lead, filled[stage])
    return maps
