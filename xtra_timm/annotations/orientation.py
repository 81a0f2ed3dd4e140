"""Whether annotations were drawn on a photo's stored pixels, or on the photo as EXIF turns it upright."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import UnreadablePicture, XtraError
from ..io.pictures import Header, read_header
from ..io.progress import in_threads, warn

Size = tuple[int, int]  # width, height


def _header_if_readable(path: Path) -> Header | None:
    try:
        return read_header(path)
    except UnreadablePicture:
        return None  # whoever loads it will skip it or stop


def read_headers(paths: Sequence[Path]) -> list[Header | None]:
    return in_threads(_header_if_readable, paths, "Checking pictures")


def _shown_by_size(header: Header | None, size: Size | None, path: Path) -> bool | None:
    """Whether the annotation was drawn upright, or None if its size cannot tell."""
    if header is None or size is None:
        return None
    if size not in (header.size, header.stored_size):
        width, height = header.size
        raise XtraError(f"{path} is {width} x {height}, but its annotation is {size[0]} x {size[1]}.")
    return None if header.size == header.stored_size else size == header.size


def drawn_upright(paths: Sequence[Path], headers: Sequence[Header | None], sizes: Sequence[Size | None]) -> list[bool]:
    """For each photo, whether its annotation is already upright. One that fits the photo neither way is refused.

    Where the size cannot tell, a photo follows the others of its set, or else the stored pixels, with a warning.

    Args:
        paths: The photos.
        headers: From `read_headers`.
        sizes: Those of the annotations, where they have one.
    """
    shown = [_shown_by_size(*row) for row in zip(headers, sizes, paths)]
    usual = True in shown and False not in shown
    doubtful = [
        path
        for path, header, known in zip(paths, headers, shown)
        if known is None and header and header.orientation > 1
    ]
    if doubtful:
        taken = "the upright picture, as the others were" if usual else "the stored pixels"
        warn(
            f"{len(doubtful)} picture(s), such as {doubtful[0]}, have an EXIF orientation, and their size does not "
            f"show how they were annotated. Taken as drawn on {taken}. If that is wrong, save those pictures as they "
            "were annotated, without the orientation."
        )
    return [usual if known is None else known for known in shown]
