"""Whether a record fits its picture, and was drawn on the stored pixels or on the picture as EXIF turns it upright."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import UnreadablePicture, XtraError
from ..io.pictures import Header, read_header
from ..io.progress import in_threads
from .matching import USE_THE_EXPORT, Pair
from .records import LabelOptions


def _header_if_readable(path: Path) -> Header | None:
    try:
        return read_header(path)
    except UnreadablePicture:
        return None  # whoever loads it will skip it or stop


def read_headers(paths: Sequence[Path]) -> list[Header | None]:
    return in_threads(_header_if_readable, paths, "Checking pictures")


def _shown_upright(pair: Pair, header: Header, reading: LabelOptions) -> bool | None:
    """By the record's size, or else by its tool or the flag; None if nothing tells."""
    record, sizes = pair.record, (header.size, header.stored_size)
    if record.size is not None and record.size not in sizes and not (pair.is_whole or reading.stretched):
        raise XtraError(
            f"{pair.picture} is {header.size[0]} x {header.size[1]}, but its annotation is {record.size[0]} x "
            f"{record.size[1]}. {USE_THE_EXPORT}; or, if they were only resized, pass --stretched."
        )
    if header.orientation == 1 or record.either_size or pair.is_copy:
        return True
    if record.size in sizes and header.size != header.stored_size:
        return record.size == header.size
    if reading.drawn_on is None or (record.upright and record.size):  # YOLO's files may come from any tool
        return record.upright
    return reading.drawn_on == "upright"


def drawn_upright(pairs: Sequence[Pair], reading: LabelOptions) -> list[bool]:
    """For each pair, whether its record needs no turning. Where nothing tells, the set's other turned photos do."""
    headers = read_headers([pair.picture for pair in pairs])
    shown = [header is None or _shown_upright(pair, header, reading) for pair, header in zip(pairs, headers)]
    usual = {known for known, header in zip(shown, headers) if header and header.orientation > 1} - {None}
    answers = [True in usual if known is None else known for known in shown]
    for (record, picture, *_), header, known, upright in zip(pairs, headers, shown, answers):
        if known is None and len(usual) != 1:
            raise XtraError(
                f"{picture} has an EXIF orientation, and {record.file} does not show whether it was drawn before or "
                "after that turn. Pass --drawn-on upright if your tool showed it upright, or else --drawn-on stored."
            )
        size = header and (header.size if upright else header.stored_size)
        if size and any(shape.lies_outside(size) for shape in record.shapes):
            raise XtraError(f"{record.file} has a shape that lies mostly outside {picture}. Was the picture resized?")
    return answers
