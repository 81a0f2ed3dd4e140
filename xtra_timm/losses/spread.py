"""A cost on concept tokens that vary. It is ours, not the VCT paper's."""

from torch import Tensor

from ._precision import widen


def spread_loss(concepts: Tensor) -> Tensor:
    """The mean over slots of their standard deviation across the batch `[B, M, D]`: a group lasso on the slots.

    With noise on the concepts, a factor costs less in one slot than spread over several. The disentangling loss alone
    is as well met by tokens that each draw one region of the picture.
    """
    return (widen(concepts).var(dim=0, correction=0).sum(dim=-1) + 1e-8).sqrt().mean()
