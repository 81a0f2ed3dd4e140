"""An epoch's batches, from any point in it, and their way to the device."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import torch
from timm.data import create_loader
from timm.utils import random_seed
from torch import Tensor
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    Dataset,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    default_collate,
    get_worker_info,
)

from ..errors import XtraError
from . import ranks
from .settings import LoopSettings


class _SeededBatches(Dataset):
    """In a worker each batch has a seed of its own, so it depends neither on the worker nor on the batches before."""

    def __init__(self, dataset: Any, batches: list[list[int]], collate: Callable[..., Any], seed: int) -> None:
        self.dataset, self.batches, self.collate, self.seed = dataset, batches, collate, seed

    def __getitem__(self, number: int) -> Any:
        if get_worker_info() is not None:
            random_seed((self.seed + number) % 2**32)
        indices = self.batches[number]
        if hasattr(self.dataset, "__getitems__"):
            return self.collate(self.dataset.__getitems__(indices))
        return self.collate([self.dataset[index] for index in indices])


class ShuffledLoader:
    """A loader that can start in the middle of an epoch without reading what comes before."""

    def __init__(self, dataset: Any, batch_size: int, collate: Callable[..., Any], workers: int, pin: bool) -> None:
        self.dataset, self.collate, self.workers, self.pin = dataset, collate, workers, pin
        self.sampler: Any = DistributedSampler(dataset) if ranks.world_size() > 1 else RandomSampler(dataset)
        self.batch_sampler = BatchSampler(self.sampler, batch_size, drop_last=True)

    def __len__(self) -> int:
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        return self.after(0)

    def after(self, count: int) -> Iterator[Any]:
        """The epoch without its first `count` batches. It draws from torch's generator just what a DataLoader would."""
        seed = int(torch.empty((), dtype=torch.int64).random_())
        batches = _SeededBatches(self.dataset, list(self.batch_sampler), self.collate, seed)
        options: dict[str, Any] = {"num_workers": self.workers, "pin_memory": self.pin, "generator": torch.Generator()}
        return iter(DataLoader(batches, batch_size=None, sampler=range(count, len(self)), collate_fn=_same, **options))


def _same(batch: Any) -> Any:
    return batch


def pass_size(settings: LoopSettings) -> int:
    """The number of pictures in one forward pass of one rank."""
    size, rest = divmod(settings.batch_size, ranks.world_size() * settings.grad_accum_steps)
    if rest:
        passes = f" with {settings.grad_accum_steps} passes each" if settings.grad_accum_steps > 1 else ""
        raise XtraError(f"A batch of {settings.batch_size} does not divide among {ranks.world_size()} rank(s){passes}.")
    return size


def make_loader(dataset: Any, settings: LoopSettings, collate: Callable[..., Any] | None = None) -> Any:
    """Batches of `pass_size`. A stream gets timm's loader, which replaces its `transform`: set that afterwards."""
    size, pin = pass_size(settings), torch.cuda.is_available()
    if isinstance(dataset, IterableDataset):
        return create_loader(
            dataset,
            (3, settings.size, settings.size),
            size,
            is_training=True,
            num_workers=settings.workers,
            collate_fn=collate,
            pin_memory=pin,
            use_prefetcher=False,
            persistent_workers=False,  # new workers take each epoch's seed, so a resumed run repeats an unbroken one
        )
    if len(dataset) < settings.batch_size:
        raise XtraError(f"{len(dataset)} pictures do not fill a batch of {settings.batch_size}. Lower --batch-size.")
    return ShuffledLoader(dataset, size, collate or default_collate, settings.workers, pin)


def batches_after(loader: Any, epoch: int, count: int) -> Iterator[Any]:
    """An epoch of any loader without its first `count` batches. Unless the loader is ours, those are read first."""
    for source in (getattr(loader, "sampler", None), getattr(loader, "dataset", None)):
        if source is not None and hasattr(source, "set_epoch"):
            source.set_epoch(epoch)
    if isinstance(loader, ShuffledLoader):
        return loader.after(count)
    batches = iter(loader)
    for _ in islice(batches, count):
        pass
    return batches


def _map(change: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _map(change, item) for key, item in value.items()}
    return [_map(change, item) for item in value] if isinstance(value, list | tuple) else change(value)


def on_device(batches: Iterator[Any], device: torch.device) -> Iterator[Any]:
    """The host runs ahead of a GPU, so a copy on a stream of its own overlaps the step before."""
    if device.type != "cuda":
        yield from (_map(lambda tensor: tensor.to(device), batch) for batch in batches)
        return
    copier, main = torch.cuda.Stream(device), torch.cuda.current_stream(device)
    for batch in batches:
        with torch.cuda.stream(copier):
            batch = _map(lambda tensor: tensor.to(device, non_blocking=True), batch)
        main.wait_stream(copier)
        _map(lambda tensor: tensor.record_stream(main), batch)
        yield batch
