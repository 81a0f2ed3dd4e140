"""Eq. 3 in the form that finds parts, and the loss that finds the object that they divide."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..layers.mixing import affinity, blur
from .precision import no_autocast, unit, widen

SMOOTHING = 10.0  # the sharpness with which the object's target is averaged over similar patches
PRIOR_SHARE = 0.3
OBJECT_GAIN = 12.0  # from the probe's range of -1 to 1, to logits
CONFIDENCE, THRESHOLD = 5.0, 1.0  # the object is what scores well above its picture's mean


def log_residual(targets: Tensor, shares: Tensor, weights: Tensor, factors: Tensor) -> Tensor:
    """Eq. 3: half the log of what the mixtures leave unexplained, as a mean over the pictures.

    A mixture of unit vectors is short, and so each picture's get one scale, by least squares. It works through the
    factors' Gram matrix, so that no mixture `[B, N, D]` is ever formed.

    Args:
        targets: `[B, N, D]`, of unit length.
        shares: `[B, K, N]`, the w of Eq. 1.
        weights: `[B, N]`: how much each patch counts.
        factors: `[B, K, D]`, of any length.
    """
    with no_autocast(targets):
        factors, shares = F.normalize(widen(factors), dim=-1, eps=1e-3), widen(shares)
        counts = weights / weights.sum(dim=-1, keepdim=True).clamp(min=1e-6)
        agreement = (counts * (shares * (factors @ targets.mT)).sum(dim=-2)).sum(dim=-1)
        square = (counts * (shares * (factors @ factors.mT @ shares)).sum(dim=-2)).sum(dim=-1)
        residual = 1 - agreement * agreement.abs() / square.clamp(min=1e-6)
        return 0.5 * residual.clamp(min=1e-6).log().mean()


def unmixing_loss(targets: Tensor, shares: Tensor, inside: Tensor, kin: Tensor, own_share: float) -> Tensor:
    """Eq. 3, where a factor is the sum of the targets under its map. So only the maps can lower it.

    Args:
        targets: `[B, N, C]`, of unit length.
        shares: The parts' shares `[B, K, N]` of each patch.
        inside: `[B, N]`: how surely each patch is on the object.
        kin: `[B, B]`: 1 for each picture and those most like it, and otherwise 0.
        own_share: How much of the loss takes a picture's own factors, as the paper does. The rest takes those of its
            kin, so that a factor must mean the same in each.
    """
    with no_autocast(targets):
        own = (shares * inside[:, None]) @ targets
        others = (kin @ own.flatten(1)).view_as(own) - own
        ways = [(share, sums) for share, sums in ((own_share, own), (1 - own_share, others)) if share]
        return torch.stack([share * log_residual(targets, shares, inside, sums) for share, sums in ways]).sum()


def presence_loss(shares: Tensor, inside: Tensor, kin: Tensor) -> Tensor:
    """0 while each part has a quarter of an equal share of a picture's kin. Eq. 3 cannot revive one that has none."""
    areas = kin @ (shares * inside[:, None]).sum(dim=2)
    used = 4 * shares.shape[1] * areas / areas.sum(dim=1, keepdim=True).clamp(min=1e-6)
    return -used.clamp(1e-6, 1).log().mean()


def centre_prior(rows: int, columns: int, similar: Tensor) -> Tensor:
    """`[B, N]`, standardised: patches like those near the centre, and unlike those on the border."""
    y, x = (((torch.arange(count, device=similar.device) + 0.5) / count * 2 - 1).abs() for count in (rows, columns))
    off_border = (y < y.max() - 1e-3)[:, None] & (x < x.max() - 1e-3)
    priors = torch.stack([-torch.maximum(y[:, None], x), off_border.float()], dim=2).flatten(0, 1)
    spread = similar @ (similar @ priors.to(similar))
    deviation, mean = torch.std_mean(spread, dim=1, keepdim=True, correction=0)
    return ((spread - mean) / (deviation + 1e-6)).mean(dim=2)


def foreground_loss(patches: Tensor, probe: Tensor) -> tuple[Tensor, Tensor]:
    """A regression that tells the object from the background. Eq. 3 alone would divide the background too.

    Photographers centre the object. The target is partly that prior, and mostly the probe's own verdict, averaged
    over similar patches. What the pictures share survives, and each one's accidents do not. Returns the loss, and
    how surely each patch `[B, N]` is on the object.

    Args:
        patches: `[B, h, w, D]`. They get no gradient.
        probe: `[D]`, whose product with a unit patch should be 1 on the object and -1 off it. Keep it short, or it
            learns "near the centre" and not "object".
    """
    with no_autocast(patches):
        targets, probe = unit(patches.detach()).flatten(1, 2), widen(probe)
        scores = targets @ probe
        with torch.no_grad():
            similar = affinity(targets, targets.new_tensor(SMOOTHING))
            once = similar @ scores[:, :, None]
            smooth = (similar @ once)[:, :, 0]
            verdict = torch.tanh(CONFIDENCE * (smooth - smooth.mean(dim=1, keepdim=True)) - THRESHOLD)
            target = verdict.lerp(centre_prior(patches.shape[1], patches.shape[2], similar), PRIOR_SHARE)
            planes = blur(once.view(-1, 1, *patches.shape[1:3]))
        return F.mse_loss(scores, target), (OBJECT_GAIN * planes.flatten(1)).sigmoid()
