"""Writing files and folders so that an interruption leaves either the old state or the new one."""

import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .errors import XtraError, first_line

PARTIAL_PREFIX = ".xtra-partial-"


def _partial(path: Path) -> Path:
    # Beside the target, so that the rename stays on one file system; short, so that long names still fit.
    return path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:12]}")


def sync(path: Path) -> None:
    """Put a file's bytes on the disk, so that a power cut cannot leave its new name on an empty file."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write to, which takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _partial(path)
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
    """Read text as editors save it: with or without a byte-order mark, with any line ending."""
    try:
        raw = path.read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise XtraError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise XtraError(f"{path} is not UTF-8 text: {first_line(error)}.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _is_empty(folder: Path) -> bool:
    return all(entry.name.startswith(PARTIAL_PREFIX) for entry in folder.iterdir())


def check_destination(folder: Path, overwrite: bool, marker: str) -> None:
    """Refuse a folder whose contents would be lost.

    Even with `overwrite`, only a folder that holds `marker` (so one that such a command wrote) may be replaced.
    """
    nearest = next(path for path in (folder, *folder.resolve().parents) if path.exists())
    if not nearest.is_dir():
        raise XtraError(f"{nearest} is a file; the output must be a folder.")
    if not os.access(nearest, os.W_OK):
        raise XtraError(f"Cannot write in {nearest}.")
    if not folder.exists() or _is_empty(folder):
        return
    if not (folder / marker).exists():
        raise XtraError(f"{folder} holds other files (there is no {marker} in it). Choose a new or empty folder.")
    if not overwrite:
        raise XtraError(f"{folder} already exists. Choose another folder, or pass --overwrite.")


@contextmanager
def atomic_folder(folder: Path, ours: Sequence[str]) -> Iterator[Path]:
    """Yield a hidden folder to fill, which takes the place of `folder` if the block succeeds.

    Whatever the old folder holds beyond the names in `ours` is carried over. An empty folder is filled and not
    replaced, as it may be a mount point or the working directory; the last name in `ours` arrives last.
    """
    folder = folder.resolve()
    fill = folder.is_dir() and _is_empty(folder)
    partial = _partial(folder / "inside" if fill else folder)
    partial.mkdir(parents=True)
    try:
        yield partial
        for file in partial.iterdir():
            sync(file)
        if fill:
            for name in ours:
                if (partial / name).exists():
                    (partial / name).rename(folder / name)
            return
        if not folder.exists():
            partial.rename(folder)
            return
        old = folder.with_name(f"{folder.name}.replaced-{uuid.uuid4().hex[:6]}")
        folder.rename(old)
        partial.rename(folder)
        for entry in list(old.iterdir()):
            if entry.name not in ours:
                entry.rename(folder / entry.name)
        shutil.rmtree(old)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
