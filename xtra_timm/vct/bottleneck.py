"""Costs on what concept tokens `[B, M, D]` carry through added noise. They are ours, not the VCT paper's.

In a small model the disentangling loss alone is as well met by tokens that each draw one region of the picture, and so
repeat one factor. These make a repeat cost something.
"""

import torch
from torch import Tensor

from ..losses.precision import no_autocast, widen


def spread_loss(concepts: Tensor) -> Tensor:
    """The mean over slots of their standard deviation across the batch: a group lasso, which empties spare slots."""
    return (widen(concepts).var(dim=0, correction=0).sum(dim=-1) + 1e-8).sqrt().mean()


def rate_loss(concepts: Tensor, noise: float) -> Tensor:
    """The sum over slots of their squared rates. The square makes two things cost less in two slots than in one.

    A slot's rate is 1/2 logdet(I + covariance / noise^2): the most it can say, in nats, through that noise.
    """
    with no_autocast(concepts):
        centred = widen(concepts).transpose(0, 1) / noise
        centred = centred - centred.mean(dim=1, keepdim=True)
        gram = centred @ centred.mT / len(concepts)  # [M, B, B], with the covariance's nonzero eigenvalues
        rates = torch.linalg.slogdet(gram + torch.eye(len(concepts), device=gram.device)).logabsdet / 2
        return rates.square().sum()


def dependence_loss(concepts: Tensor, noise: float) -> Tensor:
    """The sum over pairs of slots of their squared distance correlation, which is 0 only if they are independent.

    It is Székely and Rizzo's unbiased estimate (2014), so it may fall below 0, and it needs a batch of at least 4.
    A slot that varies by much less than `noise` counts as independent of all.
    """
    with no_autocast(concepts):
        count, slots = len(concepts), widen(concepts).transpose(0, 1)
        distances = ((slots[:, :, None] - slots[:, None]).square().sum(dim=-1) + 1e-8).sqrt()  # [M, B, B]
        rows = distances.sum(dim=2, keepdim=True) / (count - 2)
        centred = distances - rows - rows.mT + rows.sum(dim=1, keepdim=True) / (count - 1)
        centred = (centred * (1 - torch.eye(count, device=centred.device))).flatten(1)
        covariances = centred @ centred.T / (count * (count - 3))
        scales = (covariances.diagonal() + noise**2).sqrt()
        return (covariances / scales / scales[:, None]).triu(1).sum()
