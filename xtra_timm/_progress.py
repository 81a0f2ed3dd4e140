"""Progress on standard error."""

import os
import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], what: str, total: int | None = None) -> Iterator[Item]:
    """A bar for work that lasts. A log file gets a line now and then, and only the first rank reports."""
    interval = 0.2 if sys.stderr.isatty() else 15.0
    quiet = os.environ.get("RANK", "0") != "0"
    yield from tqdm(items, desc=what, total=total, delay=1.0, mininterval=interval, maxinterval=60, disable=quiet)


def say(message: str) -> None:
    """A line on standard error that does not break a bar. File names may hold bytes that are not text."""
    tqdm.write(message.encode(errors="backslashreplace").decode(), file=sys.stderr)
