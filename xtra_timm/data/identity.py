"""A short name for a training set's content, wherever it lies, so that a run resumes on the same data."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from .tars import Member

Item = TypeVar("Item")
MAX_READ = 1000


def spread(items: Sequence[Item]) -> Sequence[Item]:
    """At most `MAX_READ` items, evenly spaced."""
    return items[:: len(items) // MAX_READ + 1]


def _size(file: Path | Member) -> int:
    with suppress(OSError):  # training skips a missing file
        return file.size if isinstance(file, Member) else file.stat().st_size
    return -1


def identity_of(files: Sequence[Path | Member], *facts: object) -> str:
    """From every file's size, the bytes of a sample of them, and the `repr` of any other facts."""
    digest = hashlib.sha256(repr(([_size(file) for file in files], facts)).encode())
    for file in spread(files):
        with suppress(OSError), file.open() if isinstance(file, Member) else file.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()[:16]
