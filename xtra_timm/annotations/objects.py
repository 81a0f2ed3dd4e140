"""Objects' boxes and masks, as a detector or a labelling tool wrote them."""

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ..errors import XtraError
from ..io.discovery import Found
from ..io.manifest import digest, file_hash
from ..io.progress import say, warn
from .matching import pair_up
from .orientation import drawn_upright
from .records import Reading
from .sample import Sample
from .shapes import BACKGROUND, VOID, Shape
from .sources import Source


def digest_of_labels(path: Path, reading: Reading | None) -> str:
    """A name for what the files say, and for how they are read."""
    files = Source(path, [], reading or Reading()).files
    texts = [file for file in files if file.suffix.lower() in (".json", ".txt", ".yaml", ".yml")]
    return digest([repr(reading), [(file.name, file_hash(file)) for file in texts]])


def _grouped(shapes: Sequence[Shape]) -> list[list[Shape]]:
    """Each object's shapes. A crowd is no object."""
    groups: dict[object, list[Shape]] = {}
    for index, shape in enumerate(shapes):
        if shape.kind != "mark" and shape.name not in (BACKGROUND, VOID) and not shape.crowd:
            groups.setdefault(index if shape.group is None else (shape.group,), []).append(shape)
    return list(groups.values())


class GivenObjects:
    """The objects of some pictures. The files may describe others too."""

    def __init__(self, path: Path, pictures: Sequence[Found], reading: Reading | None) -> None:
        source = Source(path, pictures, reading := reading or Reading())
        format_name, files = source.find()
        if format_name == "masks":
            raise XtraError(f"{path} holds masks of classes, and --objects takes COCO's, YOLO's or LabelMe's files.")
        records = source.read(format_name, files).records
        records = [record for record in records if any(map(source.finder.candidates, record.picture_names))]
        pairs = pair_up(records, source.finder, reading)
        if not pairs:
            raise XtraError(f"{path} describes none of these pictures.")
        self._objects = {
            os.fspath(pair.picture): (Sample(pair.picture, upright=upright), _grouped(pair.record.shapes))
            for pair, upright in zip(pairs, drawn_upright(pairs, reading))
        }
        say(f"Read {sum(map(self.count, self._objects))} object(s) of {len(pairs)} picture(s) from {path}.")
        if absent := [found.path for found in pictures if os.fspath(found.path) not in self._objects]:
            warn(f"{len(absent)} picture(s), such as {absent[0]}, are not in {path}, and so have no objects.")

    def file_of(self, picture: str) -> Path | None:
        return Path("given") if os.fspath(Path(picture)) in self._objects else None

    def count(self, picture: str) -> int:
        return len(self._objects.get(os.fspath(Path(picture)), (None, []))[1])

    def masks(self, picture: str) -> Iterator[tuple[int, np.ndarray, bool]]:
        """Each object's pixels `[H, W]` in the upright picture, and whether those are its outline and not its box."""
        sample, groups = self._objects.get(os.fspath(Path(picture)), (None, []))
        for number, shapes in enumerate(groups, 1):
            assert sample is not None
            outlines = [shape for shape in shapes if shape.kind != "box" and not shape.is_rectangle]
            mask = functools.reduce(np.bitwise_or, map(sample.shape_pixels, outlines or shapes)).view(bool)
            if mask.any():
                yield number, mask, bool(outlines)
