"""Progress on standard error."""

import os
import sys
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")


def progress(items: Iterable[Item], what: str, total: int | None = None) -> Generator[Item, None, None]:
    """A bar for work that lasts. A log file gets a line now and then, and only the first rank reports."""
    interval = 0.2 if sys.stderr.isatty() else 15.0
    quiet = os.environ.get("RANK", "0") != "0"
    yield from tqdm(items, desc=what, total=total, delay=1.0, mininterval=interval, maxinterval=60, disable=quiet)


def in_threads(work: Callable[[Item], Result], items: Sequence[Item], what: str) -> list[Result]:
    """The results in order, for work that reads or decodes files. The first error ends it."""
    pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
    try:
        return list(progress(pool.map(work, items), what, len(items)))
    finally:
        pool.shutdown(cancel_futures=True)


def warn(message: str) -> None:
    """A doubt about the input, which only the first rank reports."""
    if os.environ.get("RANK", "0") == "0":
        say(f"Warning: {message}")


def say(message: str) -> None:
    """A line on standard error that does not break a bar. File names may hold bytes that are not text."""
    tqdm.write(message.encode(errors="backslashreplace").decode(), file=sys.stderr)
