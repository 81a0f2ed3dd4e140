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


def with_background_group(assignment: Tensor) -> Tensor:
    """From `[B, G, M]` to `[B, 1 + G, 1 + M]`, where a first token has a first group to itself."""
    first = F.pad(torch.ones_like(assignment[:, :1, :1]), [0, assignment.shape[2]])
    return torch.cat([first, F.pad(assignment, [1, 0])], dim=1)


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

    def forward(self, x: Tensor, background: bool = False) -> Aggregated:
        """Merge the tokens `[B, M, D]`. With `background`, the first token has the first group to itself."""
        logits = self.logits(x)
        if background:
            weights = with_background_group(
                assign(logits[:, 1:, 1:], self.tau, self.noisy and self.training, self.hard)
            )
        else:
            weights = assign(logits, self.tau, self.noisy and self.training, self.hard)
        return Aggregated(self.groups + self.proj(self.v(mean_members(weights, x))), weights)
