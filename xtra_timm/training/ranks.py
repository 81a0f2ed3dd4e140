"""Running on one process, or on several under torchrun."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from timm.utils.distributed import init_distributed_device_so
from torch import Tensor

from ..io.device import resolve_device
from ..io.files import locked


@contextmanager
def joined(device: str | torch.device | None) -> Iterator[torch.device]:
    """Join the process group, if torchrun made one, and yield this rank's device."""
    if "WORLD_SIZE" not in os.environ:  # timm would take the tasks of a SLURM job for ranks
        yield resolve_device(device)
        return
    world = init_distributed_device_so(str(resolve_device(device)))
    try:
        yield torch.device(world["device"])
    finally:
        if world["distributed"]:
            dist.destroy_process_group()


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def mean_over_ranks(values: Tensor) -> Tensor:
    if world_size() > 1:
        values = values.clone()
        dist.all_reduce(values)
    return values / world_size()


def from_all(value: Any) -> list[Any]:
    """Each rank's value, in their order."""
    values = [value] * world_size()
    if world_size() > 1:
        dist.all_gather_object(values, value)
    return values


def barrier() -> None:
    if world_size() > 1:
        dist.barrier()


def locked_by_first(folder: Path) -> AbstractContextManager[None]:
    """Lock a folder for all ranks, before they join. If the first is refused, torchrun stops the others."""
    return locked(folder) if os.environ.get("RANK", "0") == "0" else nullcontext()


@contextmanager
def joined_on_cpu() -> Iterator[None]:
    """Join torchrun's ranks for work that they share but do not exchange, so that one may wait long for the others."""
    several = int(os.environ.get("WORLD_SIZE", 1)) > 1
    if several:
        dist.init_process_group("gloo", timeout=timedelta(days=7))
    try:
        yield
    finally:
        if several:
            dist.destroy_process_group()
