"""Which picture a file of marks belongs to. The file holds the picture's hash, since names change and repeat."""

import functools
import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from ..errors import UnreadablePicture
from ..io.files import relative_path
from ..io.manifest import file_hash, signature
from ..io.pictures import load_picture
from .files import MarksFile
from .marks import Content

HASH, BYTES = "picture_sha256", "picture_bytes"  # the size spares reading every picture to find a renamed one


@functools.cache
def _hash(picture: Path, seen: str) -> str | None:
    return file_hash(picture)


@functools.cache
def _damage(picture: Path, seen: str) -> str:
    try:
        load_picture(picture)
    except UnreadablePicture as error:
        return str(error)
    return ""


def hash_of(picture: Path) -> str | None:
    return _hash(picture, signature(picture))


def damage_of(picture: Path) -> str:
    """Why it cannot be read to its last pixel. Empty if it can."""
    return _damage(picture, signature(picture))


def _bytes(picture: Path) -> int:
    return picture.stat().st_size if os.path.isfile(picture) else 0


def is_drawn_on(content: Content, picture: Path) -> bool:
    """A file without a hash is taken at its word."""
    return (now := hash_of(picture)) is not None and content.get(HASH, now) == now


def stamp_of(picture: Path) -> Content:
    return {HASH: hash_of(picture), BYTES: _bytes(picture)}


def way_to(picture: Path, file: Path) -> str:
    """The `imagePath` by which LabelMe finds a file's picture."""
    return f"{relative_path(picture.parent, file.parent)}/{picture.name}"


def new_homes(files: Mapping[Path, MarksFile], pictures: Mapping[Path, Path]) -> dict[Path, Path]:
    """Where the files belong whose pictures have been renamed or moved.

    Args:
        files: The project's, by their paths.
        pictures: Each by the path that its file of marks should have.
    """
    strays = {
        path: file.content
        for path, file in files.items()
        if file.record and not (path in pictures and is_drawn_on(file.content, pictures[path]))
    }
    if not strays:
        return {}
    taken = {path for path, file in files.items() if (file.record or file.damage) and path not in strays}
    sizes = [content.get(BYTES) for content in strays.values() if HASH in content]
    by_hash, by_stem = defaultdict(list), defaultdict(list)
    for home, picture in pictures.items():
        by_stem[home.with_name(f"{picture.stem}.json")].append(home)  # as LabelMe itself names a file
        if home not in taken and (None in sizes or _bytes(picture) in sizes):
            by_hash[hash_of(picture)].append(home)
    moves = {}
    for path, content in strays.items():
        homes = by_hash[str(content[HASH])] if HASH in content else by_stem[path] * (len(by_stem[path]) == 1)
        if free := [home for home in homes if home not in taken]:
            moves[path] = free[0]
            taken.add(free[0])
    return moves
