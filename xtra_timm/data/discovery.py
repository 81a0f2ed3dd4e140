"""Finding the pictures in files and folders."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import XtraError
from .pictures import looks_like_picture

EXTENSIONS = frozenset(
    (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".avif", ".bmp", ".gif")
    + (".heic", ".heif", ".ppm", ".pgm", ".jp2")
)
RESULT_SUFFIXES = (".labels.png", ".overlay.jpg")
CLUTTER = frozenset(("thumbs.db", "__macosx", "@eadir"))


class Found(NamedTuple):
    path: Path
    relative: Path  # below the folder that was named; for a file that was named, its own name


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in seen:  # a symlink loop, or a second way into one folder
        return
    seen.add(real)
    try:
        # Links come last, so that a folder reached both ways keeps its real name.
        entries = sorted(os.scandir(folder), key=lambda entry: (entry.is_symlink(), entry.name))
    except OSError as error:
        raise XtraError(f"Cannot list {folder}: {error.strerror}.") from error
    for entry in entries:
        name, path = entry.name.lower(), Path(entry.path)
        if name.startswith(".") or name in CLUTTER or name.endswith(RESULT_SUFFIXES):
            continue
        if os.path.isdir(path):
            yield from _walk(path, seen)
        elif os.path.isfile(path):
            if path.suffix.lower() in EXTENSIONS or looks_like_picture(path):
                yield path
        elif not os.path.exists(path) and path.suffix.lower() in EXTENSIONS:
            yield path  # a dead link, which the reader will report


def pictures_in(folder: Path) -> list[Path]:
    """Every picture below a folder, sorted. Hidden files and the results of `xtra parts` are passed over."""
    return sorted(_walk(folder, set()))


def find_pictures(inputs: Iterable[str | os.PathLike[str]]) -> list[Found]:
    """The pictures in the named files and folders, each once. A file that is named is always taken."""
    sources = [Path(name) for name in inputs]
    found: dict[str, Found] = {}
    for source in sources:
        if source.is_dir():
            entries = [Found(path, path.relative_to(source)) for path in pictures_in(source)]
        else:
            entries = [Found(source, Path(source.name))]
        for entry in entries:
            found.setdefault(os.path.join(os.path.realpath(entry.path.parent), entry.path.name), entry)
    if not any(source.exists() for source in sources):
        raise XtraError(f"No such file or folder: {', '.join(map(str, sources))}.")
    if not found:
        raise XtraError(f"There are no pictures in {', '.join(map(str, sources))}.")
    return list(found.values())
