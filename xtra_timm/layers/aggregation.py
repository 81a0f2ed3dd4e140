"""The aggregation block (XTRA, Eq. 12-14)."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from timm.layers import trunc_normal_
from timm.models import register_notrace_function
from torch import Tensor, nn

from ..errors import XtraError

ASSIGNMENTS = ("hard", "gumbel", "softmax")
COSINE_SHARPNESS = 40.0  # enough that a token's group is clear beside the Gumbel noise


class Aggregated(NamedTuple):
    tokens: Tensor  # [B, G, D]
    assignment: Tensor  # [B, G, M], summing to 1 over the G groups


@torch.fx.wrap
@register_notrace_function
def assign(logits: Tensor, tau: float, noisy: bool, hard: bool) -> Tensor:
    """Share each token among the groups: `[B, G, M]` logits to weights of the same shape."""
    dtype = logits.dtype
    # In half precision the Gumbel noise overflows.
    logits = logits.to(torch.promote_types(dtype, torch.float32))
    if noisy:
        logits = logits - torch.log(-torch.log(torch.rand_like(logits).clamp(1e-20, 1.0 - 1e-7)))
    weights = (logits / tau).softmax(dim=1)
    if hard:
        groups = torch.arange(logits.shape[1], device=logits.device)[:, None]
        one_hot = (groups == logits.argmax(dim=1, keepdim=True)).to(weights.dtype)
        weights = one_hot + (weights - weights.detach())
    return weights.to(dtype)


def mean_members(assignment: Tensor, tokens: Tensor) -> Tensor:
    """Each group's mean `[B, G, D]` of the tokens `[B, M, D]`, under the assignment `[B, G, M]`."""
    # Most pictures leave a group empty. Adding an epsilon instead would give it a huge gradient.
    return (assignment @ tokens) / assignment.sum(dim=2, keepdim=True).clamp(min=1.0)


class AggregationBlock(nn.Module):
    """Merge any number of tokens into `num_groups` tokens.

    Args:
        dim: Width D of the tokens.
        num_groups: Number G of tokens that come out.
        assignment: "hard" is one-hot with a straight-through Gumbel gradient, "gumbel" is Gumbel-softmax, and
            "softmax" has no noise. No mode adds noise in evaluation.
        tau: Temperature of the softmax.
        projections: Without them, a token suits a group by their cosine, and a merged token is its group's plus the
            mean of its members. Trained under Eq. 3, the projections soon send most tokens to a few groups.
    """

    def __init__(
        self,
        dim: int,
        num_groups: int,
        assignment: str = "hard",
        tau: float = 1.0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        projections: bool = True,
    ) -> None:
        super().__init__()
        if assignment not in ASSIGNMENTS:
            raise XtraError(f"assignment must be one of {', '.join(ASSIGNMENTS)}; got {assignment!r}.")
        if num_groups < 1 or tau <= 0:
            raise XtraError(f"num_groups and tau must be positive; got {num_groups} and {tau}.")
        dd: dict[str, Any] = {"device": device, "dtype": dtype}
        self.hard = assignment == "hard"
        self.noisy = assignment != "softmax"
        self.tau = float(tau)
        self.scale = dim**-0.5 if projections else COSINE_SHARPNESS / dim  # normed rows have a length of sqrt(dim)
        self.groups = nn.Parameter(torch.empty(1, num_groups, dim, **dd))
        self.norm_groups = nn.LayerNorm(dim, elementwise_affine=projections, **dd)
        self.norm_tokens = nn.LayerNorm(dim, elementwise_affine=projections, **dd)
        linear: Any = nn.Linear if projections else nn.Identity
        self.q, self.k, self.v, self.proj = (linear(dim, dim, bias=False, **dd) for _ in range(4))
        self.init_weights()

    def init_weights(self) -> None:
        trunc_normal_(self.groups, std=0.02)
        if isinstance(self.q, nn.Identity):
            return
        for weight in (self.q.weight, self.k.weight):
            trunc_normal_(weight, std=0.02)
        self.norm_groups.reset_parameters()
        self.norm_tokens.reset_parameters()
        # A merged token starts as the mean of its members, which the next pretrained block can read.
        nn.init.eye_(self.v.weight)
        nn.init.eye_(self.proj.weight)

    def logits(self, x: Tensor) -> Tensor:
        """How well each of the tokens `[B, M, D]` suits each group, `[B, G, M]`."""
        queries = self.q(self.norm_groups(self.groups)) * self.scale
        return queries @ self.k(self.norm_tokens(x)).transpose(1, 2)

    def assignment(self, x: Tensor, anchors: int = 0) -> Tensor:
        """`[B, G, M]`. Each of the first `anchors` tokens stays in the group of its number.

        With any, group 0 is the background's, and takes no other token. With G of them, no group can be left empty.
        """
        logits, noisy = self.logits(x), self.noisy and self.training
        if anchors == 0:
            return assign(logits, self.tau, noisy, self.hard)
        free = F.pad(assign(logits[:, 1:, anchors:], self.tau, noisy, self.hard), [0, 0, 1, 0])
        own = torch.diag_embed(torch.ones_like(free[:, :, 0]))[:, :, :anchors]
        return torch.cat([own, free], dim=2)

    def forward(self, x: Tensor, anchors: int = 0) -> Aggregated:
        """Merge the tokens `[B, M, D]` by their `assignment`."""
        weights = self.assignment(x, anchors)
        return Aggregated(self.groups + self.proj(self.v(mean_members(weights, x))), weights)
