"""Keeping a model fed: threads that work ahead of it, and batches of one shape."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")
WAITING_BATCHES = 4  # so many batches' worth of items may wait for others of their shape
_worker = threading.local()


@contextmanager
def worker_pool(count: int, cores_each: int = 1) -> Iterator[Executor]:
    """Work that has begun is finished even after an error, unless it calls `stop_if_abandoned`."""
    threads, abandoned = torch.get_num_threads(), threading.Event()

    def start() -> None:
        _worker.abandoned = abandoned
        torch.get_num_threads()  # a thread's first call resets its count
        torch.set_num_threads(cores_each)

    pool = ThreadPoolExecutor(count, initializer=start)
    try:
        yield pool
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def stop_if_abandoned() -> None:
    """For long work in a worker, which Ctrl-C does not reach."""
    if hasattr(_worker, "abandoned") and _worker.abandoned.is_set():
        raise CancelledError


def ahead(pool: Executor, work: Callable[[Item], Result], items: Iterable[Item], limit: int) -> Iterator[Result]:
    """As `pool.map`, but at most `limit` items ahead of the caller, so that memory stays bounded."""
    started: deque[Future[Result]] = deque()
    for item in items:
        started.append(pool.submit(work, item))
        if len(started) > limit:
            yield started.popleft().result()
    while started:
        yield started.popleft().result()


def by_shape(items: Iterable[Item], shape_of: Callable[[Item], Hashable], size: int) -> Iterator[list[Item]]:
    """Every item once, in batches of one shape and at most `size`. If too many wait, the fullest batch leaves early."""
    waiting: dict[Hashable, list[Item]] = defaultdict(list)
    for item in items:
        waiting[shape_of(item)].append(item)
        fullest = max(waiting, key=lambda shape: len(waiting[shape]))
        if len(waiting[fullest]) == size or sum(map(len, waiting.values())) >= WAITING_BATCHES * size:
            yield waiting.pop(fullest)
    yield from waiting.values()
