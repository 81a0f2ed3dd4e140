"""Losses that compare pictures take them from all ranks."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


class _Gather(torch.autograd.Function):
    """Join every rank's rows. A row's gradient is the sum of what all ranks' losses ask of it."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        pieces = [torch.empty_like(rows) for _ in range(dist.get_world_size())]
        dist.all_gather(pieces, rows.contiguous())
        return torch.cat(pieces)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        gradient = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(gradient)
        return gradient.chunk(dist.get_world_size())[dist.get_rank()]


def from_all_ranks(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Every rank's rows, of which each must have as many; and the places of this rank's among them."""
    places = torch.arange(len(rows), device=rows.device)
    if not (dist.is_available() and dist.is_initialized()):
        return rows, places
    return _Gather.apply(rows), places + dist.get_rank() * len(rows)
