"""VCT's concept disentangling loss: after one concept is swapped, the tokenizer must tell which."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..losses.precision import no_autocast, widen

MIN_MOVE = 1e-3


def swap_one(concepts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Give each row of `[B, M, D]` another row's concept in one random slot.

    Returns the new concepts, the slots `[B]`, and whether each row moved `[B]`. In a batch of one, none does.
    """
    count, num_concepts, device = *concepts.shape[:2], concepts.device
    rows = torch.arange(count, device=device)
    slots = torch.randint(num_concepts, (count,), device=device)
    donors = (rows + torch.randint(1, max(count, 2), (count,), device=device)) % count
    swapped = concepts.clone()
    swapped[rows, slots] = concepts[donors, slots]
    return swapped, slots, widen(swapped - concepts)[rows, slots].norm(dim=-1) > MIN_MOVE


def disentangling_loss(before: Tensor, after: Tensor, slots: Tensor, moved: Tensor) -> Tensor:
    """Cross-entropy of how far each concept moved, as a unit vector, against the slot that was swapped.

    `before` and `after` are the concepts `[B, M, D]` of the two decoded pictures. The mean is over the rows that
    `moved`, and is 0 if none did. Otherwise its floor is log(1 + (M - 1) / e).
    """
    with no_autocast(before):
        distances = (widen(before) - widen(after)).norm(dim=-1)
        losses = F.cross_entropy(F.normalize(distances, dim=-1, eps=1e-6), slots, reduction="none")
        return (losses * moved).sum() / moved.sum().clamp(min=1)
