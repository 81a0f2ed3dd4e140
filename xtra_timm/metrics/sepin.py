"""SEPIN: the information, in nats, that each dimension adds to all the others.

The inputs are features `[n, D]` of two views of the same n pictures.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

BATCH = 256
TEMPERATURE = 0.1


def _standardize(x: Tensor) -> Tensor:
    """Without this, an offset and a scale alone change the score many times over."""
    x = x.double()
    return (x - x.mean(dim=0)) / x.std(dim=0).clamp(min=1e-12)


def _contrast(dots: Tensor, squares_a: Tensor, squares_b: Tensor) -> Tensor:
    """Symmetric InfoNCE on cosines, from dot products `[..., n, n]` and squared lengths `[..., n]`."""
    lengths = (squares_a[..., :, None] * squares_b[..., None, :]).clamp(min=1e-24).sqrt()
    logits = dots / lengths / TEMPERATURE
    both = F.log_softmax(logits, dim=-1) + F.log_softmax(logits, dim=-2)
    return -both.diagonal(dim1=-2, dim2=-1).mean(dim=-1) / 2


def info_nce_gains(first: Tensor, second: Tensor) -> tuple[Tensor, float]:
    """How much the InfoNCE loss rises without each dimension `[D]`, and the loss with them all.

    Batches are of 256 pictures, in the order given; a last, short batch counts only if it is the only one.
    """
    batches = list(zip(_standardize(first).split(BATCH), _standardize(second).split(BATCH)))
    batches = batches[: max(1, len(first) // BATCH)]
    without, full = torch.zeros(first.shape[1], dtype=torch.float64), 0.0
    for a, b in batches:
        dots, squares_a, squares_b = a @ b.T, a.square().sum(dim=1), b.square().sum(dim=1)
        full += float(_contrast(dots, squares_a, squares_b))
        without += torch.cat(
            [
                _contrast(dots - u[:, :, None] * v[:, None, :], squares_a - u.square(), squares_b - v.square())
                for u, v in zip(a.T.split(8), b.T.split(8))
            ]
        )
    return (without - full) / len(batches), full / len(batches)


def gaussian_gains(first: Tensor, second: Tensor, ridge: float = 1e-6) -> Tensor:
    """How much the views' Gaussian mutual information falls without each dimension `[D]`.

    Dropping dimensions changes a log-determinant by that of their block of the inverse, so one inverse serves all.
    """
    dim = first.shape[1]
    joint = torch.cov(torch.cat([_standardize(first), _standardize(second)], dim=1).T)
    joint += ridge * torch.eye(2 * dim)
    inverse = joint.inverse()
    blocks = inverse.diagonal()[:dim] * inverse.diagonal()[dim:] - inverse.diagonal(dim).square()
    alone = joint[:dim, :dim].inverse().diagonal() * joint[dim:, dim:].inverse().diagonal()
    return 0.5 * (blocks / alone).log()


def sepin_at(gains: Tensor) -> dict[str, float]:
    """The mean of the k largest gains, for the paper's values of k."""
    ranked = gains.sort(descending=True).values
    return {str(k): float(ranked[:k].mean()) for k in (1, 10, 100) if k < len(ranked)} | {"all": float(ranked.mean())}
