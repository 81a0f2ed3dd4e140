"""The distillation loss (XTRA, Eq. 8-9)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import XtraError
from .gather import from_all_ranks
from .precision import no_autocast, unit


def info_nce_loss(student: Tensor, teacher: Tensor, temperature: float = 0.1, gather: bool = False) -> Tensor:
    """The sum of both directions' contrastive losses on cosine similarity. Row i of each input is picture i.

    Args:
        student: `[B, D]`.
        teacher: `[B, D]`.
        temperature: Divides the similarities.
        gather: Take negatives from all ranks, whose batches must be of one size. Once DDP has averaged them, the
            gradients are those of one process on the whole batch.
    """
    if student.ndim != 2 or student.shape != teacher.shape:
        raise XtraError(f"InfoNCE needs two [B, D] inputs; got {list(student.shape)} and {list(teacher.shape)}.")
    if temperature <= 0:
        raise XtraError(f"The temperature must be positive; got {temperature}.")
    with no_autocast(student):
        own = every = torch.stack([unit(student), unit(teacher)], dim=1)
        target = torch.arange(len(own), device=own.device)
        if gather:
            every, target = from_all_ranks(own)
        forward = F.cross_entropy(own[:, 0] @ every[:, 1].T / temperature, target)
        return forward + F.cross_entropy(own[:, 1] @ every[:, 0].T / temperature, target)
