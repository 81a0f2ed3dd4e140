"""Objects' boxes and masks, as a detector or a labelling tool wrote them."""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from ..errors import XtraError
from ..io.discovery import Found
from ..io.masks import MASK_EXTENSIONS
from ..io.pictures import load_picture, open_header
from ..io.progress import say, warn
from . import yolo
from .drafts import find_drafts, results_folder
from .matching import pair_up
from .orientation import drawn_upright
from .records import LabelOptions, Record
from .sample import Sample
from .shapes import BACKGROUND, VOID, Shape
from .sources import LabelSource

NUMBERS = range(1, 256)  # that objects.png can hold
SEAM = 4  # in pixels: the widest gap that simplifying two neighbours' outlines can leave


def _numbered(record: Record) -> dict[int, list[Shape]]:
    """Each object's shapes, by its number. One that was added to a file of ours follows the others."""
    groups: dict[object, list[Shape]] = {}
    for index, shape in enumerate(record.shapes):
        if shape.form != "mark" and shape.name not in (BACKGROUND, VOID) and not shape.crowd:
            groups.setdefault((index,) if shape.group is None else shape.group, []).append(shape)
    kept: dict[object, int] = {
        key: key for key in groups if record.is_numbered and isinstance(key, int) and key in NUMBERS
    }
    last = max(kept.values(), default=0)
    unused = (number for number in range(1, last) if number not in kept)
    fresh = itertools.chain(NUMBERS[last:], unused, itertools.count(NUMBERS.stop))
    return {kept.get(key) or next(fresh): shapes for key, shapes in groups.items()}


def _close_seams(owners: np.ndarray) -> np.ndarray:
    """Where any shape is, from each pixel's shape `[h, w]`; with the thin holes that lie between two of them."""
    inside = owners > 0
    holes, count = ndimage.label(ndimage.binary_fill_holes(inside) & ~inside)
    rim = inside & ((beside := ndimage.maximum_filter(holes, 3)) > 0)
    neighbours = np.unique(np.stack([beside[rim], owners[rim]]), axis=1)
    is_seam = np.bincount(neighbours[0], minlength=count + 1) > 1
    is_seam[holes[ndimage.minimum_filter(holes, SEAM + 1) > 0]] = False
    return inside | is_seam[holes]


def _united(sample: Sample, shapes: Sequence[Shape]) -> np.ndarray:
    """The pixels `[H, W]` of one object's shapes. Polygons never meet exactly, as run lengths do."""
    owners = sample.shape_pixels(shapes[0]).astype(np.min_scalar_type(len(shapes)))
    for owner, shape in enumerate(shapes[1:], start=2):
        owners[sample.shape_pixels(shape) > 0] = owner
    mask = owners > 0
    if len(shapes) > 1 and any(shape.form != "bitmap" for shape in shapes):
        for place in ndimage.find_objects(mask.view(np.uint8)):
            mask[place] = _close_seams(owners[place])
    return mask


def _masks(sample: Sample, objects: dict[int, list[Shape]]) -> Iterator[tuple[int, np.ndarray, bool]]:
    for number, shapes in sorted(objects.items()):
        outlines = [shape for shape in shapes if shape.form != "box" and not shape.is_rectangle]
        mask = _united(sample, outlines or shapes)
        if mask.any():
            yield number, mask, bool(outlines)


class _Described(NamedTuple):
    file: Path
    sample: Sample
    objects: dict[int, list[Shape]]


class GivenObjects:
    """The objects of some pictures. The files may describe others too.

    Our unchanged drafts count for every picture that no file of the user's describes.
    """

    def __init__(self, path: Path, pictures: Sequence[Found], reading: LabelOptions | None) -> None:
        reading = reading or LabelOptions()
        source = LabelSource(path, pictures, replace(reading, keep_drafts=True))
        drafts, _ = find_drafts(source.files)
        if not reading.keep_drafts:  # results that merely lie in the named folder were not asked for
            source.files = [f for f in source.files if f not in drafts or not results_folder(f, below=source.folder)]
        format_name, files = source.find()
        if format_name == "masks":
            raise XtraError(f"{path} holds masks of classes, and --objects takes COCO's, YOLO's or LabelMe's files.")
        pairs = pair_up(source.read(format_name, files).records, source.locator, reading, drafts, of_others_too=True)
        if not pairs:
            raise XtraError(f"{path} describes none of these pictures.")
        self._described: dict[Path, _Described] = {}
        for pair, upright in zip(pairs, drawn_upright(pairs, reading)):
            record = yolo.with_objects(pair.record) if format_name == "yolo" else pair.record
            sample = Sample(pair.picture, upright=upright)
            self._described[pair.picture] = _Described(record.file, sample, _numbered(record))
        count = sum(len(described.objects) for described in self._described.values())
        say(f"Read {count} object(s) of {len(pairs)} picture(s) from {path}.")
        if crowds := sum(shape.crowd for pair in pairs for shape in pair.record.shapes):
            warn(f"Left out {crowds} crowd(s). Set iscrowd to 0 for any that is one object.")
        if absent := [found.path for found in pictures if found.path not in self._described]:
            warn(f"{len(absent)} picture(s), such as {absent[0]}, are not in {path}.")

    def file_of(self, picture: str | Path) -> Path | None:
        """The label file that speaks of a picture, if only to say that it has no objects."""
        described = self._described.get(Path(picture))
        return None if described is None else described.file

    def count(self, picture: str | Path) -> int:
        described = self._described.get(Path(picture))
        return 0 if described is None else len(described.objects)

    def masks(self, picture: str | Path) -> Iterator[tuple[int, np.ndarray, bool]]:
        """Each object's number, its pixels `[H, W]` when upright, and whether those are its outline and not its box."""
        if (described := self._described.get(Path(picture))) is not None:
            yield from _masks(described.sample, described.objects)


def objects_of_frame(path: Path, frame: Image.Image) -> list[tuple[int, np.ndarray, bool]]:
    """As `GivenObjects.masks`, from a mask with a value for each object, or from a label file's first picture."""
    if not path.is_file():
        raise XtraError(f"No such file: {path}.")
    if path.suffix.lower() in MASK_EXTENSIONS:
        load_picture(path)  # which says why a file cannot be read
        with open(path, "rb") as file:
            pixels = np.asarray(open_header(file))
        values, owners = np.unique(
            pixels.reshape(pixels.shape[0] * pixels.shape[1], -1)[:, :3], axis=0, return_inverse=True
        )
        size, owners = pixels.shape[1::-1], owners.reshape(pixels.shape[:2])
        if len(values) > len(NUMBERS) or values[0].any():
            raise XtraError(f"{path} is no mask. It needs 0 on the background, and one value for each object.")
        keeps = values.shape[1] == 1 and values.max() < NUMBERS[-1]
        found = [(int(values[i, 0]) if keeps else i, owners == i, True) for i in range(1, len(values))]
    else:
        if path.suffix.lower() == ".txt":
            records = yolo.read_yolo({path: path.name}, {path.parent: []}, LabelOptions()).records
        else:
            source = LabelSource(path, [], LabelOptions(keep_drafts=True))
            records = source.read(*source.find()).records
        record = min(records, key=lambda each: each.picture_names[-1], default=Record(path, []))
        with tempfile.TemporaryDirectory() as scratch:
            frame.save(copy := Path(scratch, "frame.bmp"))
            size, found = record.size or frame.size, list(_masks(Sample(copy, upright=True), _numbered(record)))
    if size != frame.size:
        raise XtraError(
            f"{path} is for {size[0]} x {size[1]} pixels, and the frames have {frame.width} x {frame.height}."
        )
    if not found:
        raise XtraError(f"{path} has no object in the first frame.")
    return found
