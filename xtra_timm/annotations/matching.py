"""Giving each record its one picture, and each picture its one record."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..errors import XtraError
from ..io.discovery import fold
from ..io.files import read_text
from ..io.pictures import load_picture, read_header
from ..io.progress import warn
from .locator import ROBOFLOW, Fit, PictureLocator, stem_of
from .namesakes import Namesakes, OtherPicture, look_alike, small_grey
from .records import LabelOptions, Record

# Steps in README.roboflow.txt that move a picture's content.
MOVES = re.compile(r"^\* .*(crop|til(e|ing)|flip|rotat|shear|mosaic|isolate|edges\)|\(fill)", re.I | re.MULTILINE)
ALIKE = 0.95  # the likeness of a picture that was saved again with other tones
USE_THE_EXPORT = "Give the export's own pictures in place of yours"


class Pair(NamedTuple):
    record: Record
    picture: Path
    fit: Fit  # of two records that claim one picture, the greater has it
    is_whole: bool = False  # it is known to be drawn on the whole picture, at whatever size

    @property
    def is_copy(self) -> bool:
        """Whether the record is of Roboflow's copy, while the picture is the user's own."""
        stem = stem_of(self.record.picture_names[0])
        return ROBOFLOW.fullmatch(stem) is not None and fold(stem) != fold(self.picture.stem)


def _glimpse_of(picture: Image.Image) -> np.ndarray:
    return np.asarray(picture.convert("L").resize((16, 16), Image.Resampling.BILINEAR), float)


def _likeness(glimpse: np.ndarray, picture: Path) -> float:
    """The correlation with a picture; but 0 if that is more like it when mirrored or turned."""
    other = _glimpse_of(load_picture(picture))
    if glimpse.std() < 0.5 or other.std() < 0.5:
        return float(np.abs(glimpse - other).mean() < 2)
    views = [np.rot90(view, turns).ravel() for view in (other, other.T) for turns in range(4)]
    plain, *turned = np.corrcoef([glimpse.ravel(), *views])[0, 1:]
    return float(plain) if plain >= max(turned) - 1e-4 else 0.0


def _by_name(record: Record, name: str | None, locator: PictureLocator, namesakes: Namesakes) -> Pair | None:
    if name is None:
        return None
    found = locator.find(name, record.file, namesakes.likeliest(record, name, locator.candidates(name)))
    return None if found is None else Pair(record, *found)


def _pair_labelme(record: Record, locator: PictureLocator, namesakes: Namesakes, reading: LabelOptions) -> Pair | None:
    """The file's own name and its imagePath may disagree. The picture that it holds, if any, decides."""
    by_content = _by_name(record, next(iter(record.picture_names[1:]), None), locator, namesakes)
    same_name = [found.path for found in locator.candidates(record.file.name)]
    beside = [path for path in same_name if path.parent.resolve() == record.file.parent.resolve()]
    agree = by_content is not None and by_content.picture in (beside or same_name)
    by_name = by_content if agree else _by_name(record, record.file.name, locator, namesakes)
    if reading.pair_by is not None:
        return by_name if reading.pair_by == "name" else by_content
    pairs = [pair for pair in (by_name, None if agree else by_content) if pair]
    if pairs and record.shown is not None:
        for pair in pairs:
            if look_alike(record.shown, small_grey(load_picture(pair.picture))):
                return pair._replace(is_whole=True)
        namesakes.check(record, record.picture_names[-1], pairs[-1].picture)  # which may know whose it is
        raise XtraError(
            f"The picture inside {record.file} is not {pairs[0].picture}. If you only retouched it, pass --pair-by."
        )
    if len(pairs) > 1:
        raise XtraError(
            f"{record.file} is named after {pairs[0].picture}, but its imagePath says {pairs[1].picture}. "
            "Pass --pair-by name for the first, or --pair-by content for the second."
        )
    if pairs and not pairs[0].is_copy:
        namesakes.check(record, record.picture_names[-1], pairs[0].picture)
    return pairs[0] if pairs else None


def _check_copy(pair: Pair, reading: LabelOptions) -> Pair:
    """Roboflow's copy may be stretched, padded, cropped or mirrored. The copy itself tells, or the export's notes."""
    record, folders = pair.record, pair.record.file.absolute().parents
    names = [stem_of(record.picture_names[0]) + suffix for suffix in (".jpg", ".png", ".jpeg")]
    copies = (folder / place / name for folder in folders[:2] for place in (".", "images") for name in names)
    if copy := next((path for path in copies if path.is_file() and path != record.file.absolute()), None):
        likeness = _likeness(_glimpse_of(load_picture(copy)), pair.picture)
        return pair._replace(fit=(likeness,), is_whole=likeness >= ALIKE)
    notes = (folder / "README.roboflow.txt" for folder in folders[:3])
    if note := next(filter(Path.is_file, notes), None):
        return pair._replace(fit=(), is_whole=not MOVES.search(read_text(note)))
    return pair._replace(fit=(), is_whole=reading.stretched or record.size == read_header(pair.picture).size)


def _pair(record: Record, locator: PictureLocator, namesakes: Namesakes, reading: LabelOptions) -> Pair | None:
    if record.picture_names[0] == record.file.name and record.file.suffix.lower() == ".json":
        return _pair_labelme(record, locator, namesakes, reading)
    # A name that the tool has kept is surer than one that we restore.
    for name in sorted(record.picture_names, key=lambda name: not locator.namesakes(name)):
        if (pair := _by_name(record, name, locator, namesakes)) is None:
            continue
        if pair.is_copy:
            return pair if record.is_blank else _check_copy(pair, reading)
        namesakes.check(record, name, pair.picture)
        return pair
    return None


def _settle(claims: list[Pair]) -> Pair:
    """The one record of a picture. The others must be blank, or copies of it that were seen to fit less well."""
    drawn = [pair for pair in claims if not pair.record.is_blank]
    best = max(drawn or claims, key=lambda pair: pair.fit)
    for other in (pair for pair in claims if drawn and pair is not best):
        if other.record.is_blank:  # it still shows that the drawn one is of another picture, if it fits as well
            is_rival = other.fit >= best.fit and other.record.picture_names != best.record.picture_names
            is_rival &= not other.is_copy
        else:
            is_rival = not (best.is_copy and other.is_copy and best.fit)
        if is_rival:
            first, second = (f"{pair.record.picture_names[-1]} in {pair.record.file}" for pair in (best, other))
            remedy = USE_THE_EXPORT if other.is_copy else "Keep one label, or give the folder that holds both pictures"
            raise XtraError(f"{best.picture} is labelled twice: as {first}, and as {second}. {remedy}.")
    if drawn and best.is_copy and not best.is_whole:
        raise XtraError(
            f"{best.record.file} labels Roboflow's copy of {best.picture}, which may be padded, cropped or mirrored. "
            f"{USE_THE_EXPORT}; or, if you have none and it was only stretched, pass --stretched."
        )
    return best


def pair_up(
    records: Sequence[Record],
    locator: PictureLocator,
    reading: LabelOptions,
    drafts: Collection[Path] = (),
    of_others_too: bool = False,
) -> list[Pair]:
    """Each picture with its record, in the records' order.

    Args:
        records: Of any of the pictures.
        locator: It has the pictures.
        reading: The user's flags.
        drafts: Files whose records give way to any other.
        of_others_too: Any record may lack its picture, and not only a blank one that is left out.
    """
    claims: dict[Path, list[Pair]] = defaultdict(list)
    namesakes, misfits = Namesakes(trusts_names=reading.pair_by is not None), []
    for record in records:
        is_needed = not of_others_too and (reading.keep_blank or not record.is_blank)
        try:
            pair = _pair(record, locator, namesakes, reading)
        except OtherPicture as misfit:
            if is_needed:
                raise
            misfits += [misfit] * of_others_too
            continue
        if pair is not None:
            claims[pair.picture].append(pair)
        elif is_needed:
            raise XtraError(
                f"{record.file} labels {record.picture_names[-1]}, which is not among the pictures. "
                "Add it, or give the export's own pictures."
            )
    unclaimed = [misfit for misfit in misfits if misfit.picture not in claims]
    if refusal := next((misfit for misfit in unclaimed if not (claims and misfit.is_certain)), None):
        raise refusal
    if unclaimed:
        warn(f"{len(unclaimed)} label(s) of other photos are left out. {unclaimed[0]}")
    return [
        _settle([pair for pair in rivals if pair.record.file not in drafts] or rivals) for rivals in claims.values()
    ]
