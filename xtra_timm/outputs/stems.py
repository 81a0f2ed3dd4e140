"""What results are called: a picture's name in the tables, and the stem of its files."""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..io.discovery import RESULT_SUFFIXES, fold
from .catalogue import PictureRecord

MAX_STEM_BYTES = 230  # most file systems stop at 255


def _distinct_names(records: Sequence[PictureRecord], pinned: Iterable[str]) -> None:
    """Pictures that share a name each take the names of the folders above them, as far as they must."""
    in_use = set(map(fold, pinned))
    by_name: dict[str, list[PictureRecord]] = defaultdict(list)
    waiting = list(records)
    for record in waiting:
        record.name = record.relative
    while waiting:
        for record in waiting:
            by_name[fold(record.name)].append(record)
        touched, waiting = {fold(record.name) for record in waiting}, []
        for name in touched:
            group = by_name[name]
            folders_cannot_help = len({fold(record.path) for record in group}) == 1
            if name not in in_use and folders_cannot_help and len({record.name for record in group}) == len(group):
                continue
            by_name[name] = []
            for record in group:
                above = Path(record.path).parts[1:]
                longer = "/".join(above[-record.name.count("/") - 2 :])
                (by_name[name] if longer == record.name else waiting).append(record)
                record.name = longer


def give_names(records: Sequence[PictureRecord], pinned: Mapping[str, str]) -> None:
    """Set each picture's name and stem, whatever their order.

    Args:
        records: The pictures to name.
        pinned: The stem of each name that the folder's other pictures have.
    """
    _distinct_names(records, pinned)
    sharing = Counter(fold(os.path.splitext(record.name)[0]) for record in records)
    taken = set(map(fold, pinned.values()))
    # A picture may be named as our files are, and must not be replaced even with --overwrite.
    taken |= {fold(s.name).removesuffix(end) for s in records for end in RESULT_SUFFIXES if fold(s.name).endswith(end)}
    repeats = Counter[str]()
    for record in sorted(records, key=lambda record: record.name):
        short = os.path.splitext(record.name)[0]
        stem = record.name if sharing[fold(short)] > 1 or fold(short) in taken else short
        while len(os.fsencode(os.path.basename(stem))) > MAX_STEM_BYTES:
            stem = stem[:-1]
        record.stem = stem
        while fold(record.stem) in taken:
            repeats[fold(stem)] += 1
            record.stem = f"{stem}~{repeats[fold(stem)] + 1}"
        taken.add(fold(record.stem))
        if record.name in pinned:
            record.name = record.stem + os.path.splitext(record.name)[1]


def step_aside(record: PictureRecord, taken: set[str]) -> None:
    """Call it such as a~old.jpg, to leave a.jpg to the picture that has replaced it. `taken` has the folded stems."""
    marks = (f"~old{number if number > 1 else ''}" for number in itertools.count(1))
    mark = next(mark for mark in marks if fold(record.stem + mark) not in taken)
    record.name = mark.join(os.path.splitext(record.name))
    record.stem += mark
    record.is_replaced = True
    taken.add(fold(record.stem))
