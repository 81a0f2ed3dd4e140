"""Label-free measures of factor tokens. Each returns one value for each picture, or for each factor."""

import torch
import torch.nn.functional as F
from torch import Tensor


def orthogonality(factors: Tensor) -> Tensor:
    """The Frobenius distance `[B]` of the Gram matrix of `[B, K, D]` from the identity."""
    factors = factors.float()
    gram = (factors[:, :, None] * factors[:, None]).sum(dim=3)  # no matmul, so that autocast leaves it alone
    return (gram - torch.eye(gram.shape[1], device=gram.device)).norm(dim=(1, 2))


def residuals(patches: Tensor, factors: Tensor, maps: Tensor) -> tuple[Tensor, Tensor]:
    """Mean squared residuals `[B]` of the unit-length patches: from maps x factors, and from the mean patch."""
    target = F.normalize(patches.float(), dim=2)
    mixture = maps.flatten(2).transpose(1, 2).float() @ factors.float()
    baseline = target.mean(dim=1, keepdim=True)
    return (target - mixture).square().sum(dim=2).mean(dim=1), (target - baseline).square().sum(dim=2).mean(dim=1)


def usage(maps: Tensor) -> Tensor:
    """The share `[K]` of patches on which each factor is the strongest."""
    return F.one_hot(maps.argmax(dim=1).flatten(), maps.shape[1]).float().mean(dim=0)
