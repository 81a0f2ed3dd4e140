"""Eq. 3 in the form that finds parts, and the loss that finds the object that they divide."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..layers.mixing import affinity
from .gather import from_all_ranks
from .precision import no_autocast, unit, widen

SMOOTHING = 10.0  # the sharpness with which the object's target is averaged over similar patches
PRIOR_SHARE = 0.3
CONFIDENCE, THRESHOLD = 5.0, 1.0  # the object is what scores well above its picture's mean


def pooled_factors(patches: Tensor, weights: Tensor) -> Tensor:
    """The sums `[B, K, D]` of the unit patches `[B, N, D]` under the weights `[B, K, N]`."""
    with no_autocast(patches):
        return widen(weights) @ unit(patches.detach())


def _log_residual(targets: Tensor, shares: Tensor, inside: Tensor, sums: Tensor) -> Tensor:
    """Through the factors' Gram matrix, so that no mixture `[B, N, D]` is ever formed."""
    factors = F.normalize(sums, dim=-1, eps=1e-3)
    counts = inside / inside.sum(dim=-1, keepdim=True).clamp(min=1e-6)
    agreement = (counts * (shares * (factors @ targets.mT)).sum(dim=-2)).sum(dim=-1)
    square = (counts * (shares * (factors @ factors.mT @ shares)).sum(dim=-2)).sum(dim=-1)
    residual = 1 - agreement.square() / square.clamp(min=1e-6)
    return 0.5 * residual.clamp(min=1e-6).log().mean(dim=-1)


def unmixing_loss(patches: Tensor, maps: Tensor, own_share: float, gather: bool = True) -> Tensor:
    """How badly the object's patches are rebuilt as mixtures of the factors (Eq. 3); the mean over the pictures.

    A factor is the direction of the sum of the patches under its map, so only the maps can lower this. A mixture of
    unit vectors is short, and so each picture's get one scale, by least squares.

    Args:
        patches: `[B, N, D]`. They get no gradient, or they would collapse.
        maps: Those of the parts `[B, K, N]`, without the background's. Their sum, the object, gets no gradient.
            Without `gather` they may be several models' `[R, B, K, N]`, and the result is then `[R]`.
        own_share: How much of the loss takes a picture's own factors, as the paper does. The rest takes those of the
            batch's other pictures, so that a factor must mean the same in each.
        gather: Whether those are the pictures of all ranks.
    """
    with no_autocast(patches):
        targets, total = unit(patches.detach()), widen(maps).sum(dim=-2, keepdim=True)
        shares, inside = maps / total.clamp(min=1e-6), total.detach()
        own = (shares * inside) @ targets
        batch = own.sum(dim=-3, keepdim=True)
        others = (from_all_ranks(batch)[0].sum(dim=0) if gather else batch) - own
        ways = [(share, sums) for share, sums in ((own_share, own), (1 - own_share, others)) if share]
        losses = [share * _log_residual(targets, shares, inside[..., 0, :], sums) for share, sums in ways]
        return torch.stack(losses).sum(dim=0)


def centre_prior(rows: int, columns: int, similar: Tensor) -> Tensor:
    """`[B, N]`, standardised: patches like those near the centre, and unlike those on the border."""
    y, x = (((torch.arange(count, device=similar.device) + 0.5) / count * 2 - 1).abs() for count in (rows, columns))
    off_border = (y < y.max() - 1e-3)[:, None] & (x < x.max() - 1e-3)
    priors = torch.stack([-torch.maximum(y[:, None], x), off_border.float()], dim=2).flatten(0, 1)
    spread = similar @ (similar @ priors.to(similar))
    deviation, mean = torch.std_mean(spread, dim=1, keepdim=True, correction=0)
    return ((spread - mean) / (deviation + 1e-6)).mean(dim=2)


def foreground_loss(patches: Tensor, probe: Tensor) -> Tensor:
    """A regression that tells the object from the background. Eq. 3 alone would divide the background too.

    Photographers centre the object. The target is partly that prior, and mostly the probe's own verdict, averaged
    over similar patches. What the pictures share survives, and each one's accidents do not.

    Args:
        patches: `[B, h, w, D]`. They get no gradient.
        probe: `[B, D]`, whose product with a unit patch should be 1 on the object and -1 off it. Keep it short, or it
            learns "near the centre" and not "object".
    """
    with no_autocast(patches):
        targets, probe = unit(patches.detach()).flatten(1, 2), widen(probe)
        scores = (targets @ probe[:, :, None])[:, :, 0]
        with torch.no_grad():
            similar = affinity(targets, targets.new_tensor(SMOOTHING))
            smooth = (similar @ (similar @ scores[:, :, None]))[:, :, 0]
            verdict = torch.tanh(CONFIDENCE * (smooth - smooth.mean(dim=1, keepdim=True)) - THRESHOLD)
            target = verdict.lerp(centre_prior(patches.shape[1], patches.shape[2], similar), PRIOR_SHARE)
        return F.mse_loss(scores, target)
