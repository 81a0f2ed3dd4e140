"""The minimum volume constraint (XTRA, Eq. 4 and Table 16)."""

import torch
from torch import Tensor

from ..errors import XtraError
from .precision import no_autocast, unit, widen

FORMS = ("orthogonality", "svd", "logdet")


def volume_loss(factors: Tensor, form: str = "orthogonality", normalize: bool = True, eps: float = 1e-4) -> Tensor:
    """The penalty J(F) on the factors `[B, K, D]`; computed per picture, then averaged.

    Args:
        factors: One row for each factor.
        form: "orthogonality" is Eq. 4, the squared distance of the Gram matrix from the identity. "svd" is the sum of
            squared singular values, which is the constant K on unit tokens. "logdet" is the log-determinant of the
            Gram matrix, the only true volume; minimising it draws the factors together.
        normalize: Scale the factors to unit length first.
        eps: Added to the Gram matrix's diagonal under "logdet", which keeps the gradient finite at collapse.
    """
    if form not in FORMS:
        raise XtraError(f"The volume loss is one of {', '.join(FORMS)}; got {form!r}.")
    with no_autocast(factors):
        factors = unit(factors) if normalize else widen(factors)
        if form == "svd":
            return factors.square().sum(dim=(-2, -1)).mean()  # the same sum, with no decomposition
        gram = factors @ factors.mT
        identity = torch.eye(gram.shape[-1], device=gram.device, dtype=gram.dtype)
        if form == "logdet":
            return torch.linalg.slogdet(gram + eps * identity).logabsdet.mean()
        return (gram - identity).square().sum(dim=(-2, -1)).mean()


def mean_volume_loss(factors: Tensor, form: str = "orthogonality") -> Tensor:
    """`volume_loss` as a mean over the pairs of factors `[..., K, D]`. As a sum it outweighs the unmixing loss."""
    return volume_loss(factors, form) / factors.shape[-2] ** 2
