"""Pictures inside tar files, read in any order and from any process."""

import io
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from timm.utils import natural_key

from ..errors import UnreadablePicture, XtraError, first_line
from ..io.discovery import EXTENSIONS
from ..io.progress import progress


class Member(NamedTuple):
    """Where a picture's bytes lie. No file stays open: forked workers would share its position."""

    archive: Path
    name: str
    offset: int
    size: int

    def open(self) -> io.BytesIO:
        try:
            with self.archive.open("rb") as file:
                file.seek(self.offset)
                return io.BytesIO(file.read(self.size))
        except OSError as error:
            raise UnreadablePicture(f"Cannot read {self.archive}: {error.strerror}.") from error


def _members(archive: tarfile.TarFile, path: Path, start: int = 0) -> Iterator[Member]:
    for entry in archive:
        name = PurePosixPath(entry.name)
        if not entry.isfile() or name.name.startswith("."):
            continue
        if name.suffix.lower() == ".tar":  # as in ImageNet's own archive
            with tarfile.open(fileobj=archive.extractfile(entry), mode="r:") as inner:
                yield from _members(inner, path, start + entry.offset_data)
        elif name.suffix.lower() in EXTENSIONS:
            yield Member(path, entry.name, start + entry.offset_data, entry.size)


def pictures_in_tars(paths: Sequence[Path]) -> list[Member]:
    """Every picture of the archives, in the order that timm's reader gives them."""
    members: list[Member] = []
    for path in progress(paths, "Listing archives"):
        try:
            with tarfile.open(path, "r:") as archive:
                members += _members(archive, path)
        except tarfile.TarError as error:
            raise XtraError(f"{path} is damaged, or is not an uncompressed tar file: {first_line(error)}.") from error
    if not members:
        raise XtraError(f"There are no pictures in {paths[0] if len(paths) == 1 else paths[0].parent}.")
    return sorted(members, key=lambda member: natural_key(member.name))


def tars_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.tar") if not path.name.startswith("."))
