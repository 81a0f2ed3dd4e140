"""The factor loss (XTRA, Eq. 3)."""

import torch.nn.functional as F
from torch import Tensor

from ..errors import XtraError
from .precision import no_autocast, unit, widen


def factor_loss(patches: Tensor, factors: Tensor, maps: Tensor, form: str = "log", eps: float = 1e-6) -> Tensor:
    """How badly each patch is rebuilt as a mixture of the factors; computed per picture, then averaged.

    Patches and factors are scaled to unit length. The patches are targets and get no gradient: the logarithm is
    unbounded, and would reward them for collapsing.

    Args:
        patches: `[B, N, D]`.
        factors: `[B, K, D]`.
        maps: Mixing weights, `[B, K, h, w]` or `[B, K, N]`.
        form: "log" is half the log of the mean squared residual. "smooth_l1" is Table 10's form, summed over D.
        eps: Bounds the logarithm.
    """
    if form not in ("log", "smooth_l1"):
        raise XtraError(f"The factor loss is 'log' or 'smooth_l1'; got {form!r}.")
    weights = maps.flatten(2).transpose(1, 2)
    if weights.shape != (*patches.shape[:2], factors.shape[1]):
        raise XtraError(
            f"Maps {list(maps.shape)} do not fit patches {list(patches.shape)} and factors {list(factors.shape)}."
        )
    with no_autocast(patches):
        target, mixture = unit(patches.detach()), widen(weights) @ unit(factors)
        if form == "smooth_l1":
            return F.smooth_l1_loss(mixture, target, reduction="none").sum(dim=2).mean()
        return 0.5 * ((mixture - target).square().sum(dim=2).mean(dim=1) + eps).log().mean()
