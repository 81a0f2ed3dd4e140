"""Writing files and folders so that neither an interruption nor a second run loses anything."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import XtraError, first_line

PARTIAL_PREFIX = ".xtra-partial-"
LOCK_PREFIX = ".xtra-lock-"


def partial_path(folder: Path) -> Path:
    """A hidden name. It must lie near its target, so that the rename stays on one file system."""
    return folder / f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:12]}"


def sync(path: Path) -> None:
    """Put a file's bytes on the disk, so that a power cut cannot leave its new name on an empty file."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write to, which takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(path.parent)
    try:
        yield partial
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def read_text(path: Path) -> str:
    """Read a text table in any encoding that JSON may have, with any line ending."""
    try:
        with path.open("rb") as file:
            encoding = json.detect_encoding(file.read(4))
        return path.read_text(encoding)
    except OSError as error:
        raise XtraError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise XtraError(f"{path} is not UTF-8 text: {first_line(error)}.") from error


def is_empty(folder: Path) -> bool:
    """Whether it holds nothing but our own bookkeeping."""
    return all(entry.name.startswith(".xtra-") for entry in folder.iterdir())


def _nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if os.path.lexists(place))


def check_writable(folder: Path) -> None:
    """Refuse a path that cannot become an output folder."""
    nearest = _nearest_existing(Path(os.path.realpath(folder)))
    if not nearest.exists():
        raise XtraError(f"{nearest} is a link that leads back to itself; the output must be a folder.")
    if not nearest.is_dir():
        raise XtraError(f"{nearest} is a file; the output must be a folder.")
    if not os.access(nearest, os.W_OK):
        raise XtraError(f"Cannot write in {nearest}.")


def _lock_path(folder: Path) -> Path:
    """Beside the folder, so that a new one can still appear whole; inside it, where others share only the folder."""
    name = LOCK_PREFIX + hashlib.sha256(os.fsencode(os.path.normcase(folder.name))).hexdigest()[:12]
    if os.path.ismount(folder) or not os.access(_nearest_existing(folder.parent), os.W_OK):
        return folder / LOCK_PREFIX
    return folder.parent / name


@contextmanager
def locked(folder: Path, wait: bool = False) -> Iterator[None]:
    """Keep other runs out of an output folder, or refuse at once if one is there, unless told to `wait`.

    The folder need not exist, and is not made. A thread may lock it again. Under torchrun only one rank should call
    this. The system frees the lock of a process that dies.
    """
    check_writable(folder)
    path = _lock_path(Path(os.path.realpath(folder)))
    new_parents = [parent for parent in path.parents if not parent.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path, is_singleton=True)
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        raise XtraError(f"Another run is writing in {folder}. Wait for it, or choose another folder.") from None
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # a parent that now holds the results stays
                path.unlink()
                for parent in new_parents:
                    parent.rmdir()
        lock.release()


def relative_path(path: str | os.PathLike[str], folder: Path) -> str:
    """How a file in `folder` should name `path`, so that it holds no more of it than it must."""
    try:
        return Path(os.path.relpath(os.path.realpath(path), os.path.realpath(folder))).as_posix()
    except ValueError:  # they are on different drives
        return os.path.realpath(path)
