"""Giving each record its one picture, and telling which way up it was drawn."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path, PurePath, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
from PIL import Image

from ..errors import UnreadablePicture, XtraError
from ..io.discovery import EXTENSIONS, Found, fold
from ..io.files import read_text
from ..io.pictures import Header, load_picture, read_header
from ..io.progress import in_threads
from .records import Reading, Record
from .splits import split_words

ROBOFLOW = re.compile(r"(?P<stem>.+?)(_(jpe?g|png|bmp|webp|tiff?|heic|avif))?\.rf\.[0-9a-z]+", re.IGNORECASE)
LABEL_STUDIO = re.compile(r"[0-9a-f]{8}(-|__)(?P<stem>.+)")
# Steps in README.roboflow.txt that move a picture's content.
MOVES = re.compile(
    r"^\* .*(crop|til(e|ing)|flip|rotat|shear|mosaic|isolate|edges\)|\(fill)", re.IGNORECASE | re.MULTILINE
)
CONTAINERS = re.compile(r"(jpeg)?images|labels|masks|annotations|segmentation\w+|yolo|labelme", re.IGNORECASE)
ALIKE = 0.95
USE_THE_EXPORT = "Give the export's own pictures in place of yours"


class Pair(NamedTuple):
    record: Record
    picture: Path
    fit: tuple[float, ...]  # of two records that claim one picture, the greater has it
    is_whole: bool = False  # it is known to be drawn on the whole picture, at whatever size


def glimpse_of(picture: Image.Image) -> np.ndarray:
    return np.asarray(picture.convert("L").resize((16, 16), Image.Resampling.BILINEAR), float)


def _likeness(glimpse: np.ndarray, picture: Path) -> float:
    """The correlation with a picture; but 0 if that is more like it when mirrored or turned."""
    other = glimpse_of(load_picture(picture))
    if glimpse.std() < 0.5 or other.std() < 0.5:
        return float(np.abs(glimpse - other).mean() < 2)
    views = [np.rot90(view, turns) for view in (other, other.T) for turns in range(4)]
    plain, *turned = np.corrcoef([glimpse.ravel(), *(view.ravel() for view in views)])[0, 1:]
    return float(plain) if plain >= max(turned) - 1e-4 else 0.0


def _as_path(name: str) -> PurePosixPath:
    return PurePosixPath(name.replace("\\", "/"))


def _folders(path: PurePath) -> list[str]:
    """Those above a file, less the ones that only say what kind of file it is."""
    return [fold(name) for name in path.parent.parts if not CONTAINERS.fullmatch(name)]


def _stem(named: PurePosixPath) -> str:
    return named.stem if named.suffix.lower() in (*EXTENSIONS, ".json", ".txt") else named.name


def _slug(stem: str) -> str:
    """What is left of a name when a tool has made it safe."""
    return re.sub(r"[\W_]", "", fold(unquote(stem)))


class PictureFinder:
    """Labels come from other machines and other folders, so only the end of a path is trusted."""

    def __init__(self, pictures: Sequence[Found]) -> None:
        self.by_stem: dict[str, list[Found]] = defaultdict(list)
        self.by_slug: dict[str, list[Found]] = defaultdict(list)
        self._real = functools.cache(os.path.realpath)
        for found in pictures:
            self.by_stem[fold(_stem(PurePosixPath(found.path.name)))].append(found)
            self.by_slug[_slug(found.path.stem)].append(found)

    def candidates(self, name: str) -> list[Found]:
        """The pictures of this name; or else those that a tool would have given this name."""
        stem = _stem(_as_path(name))
        if found := self.by_stem.get(fold(stem)) or self.by_stem.get(fold(unquote(stem))):
            return found
        if renamed := ROBOFLOW.fullmatch(stem) or LABEL_STUDIO.fullmatch(stem):
            return self.by_stem.get(fold(renamed["stem"])) or self.by_slug.get(_slug(renamed["stem"]), [])
        return []

    def find(self, record: Record, name: str) -> Pair | None:
        named, file = _as_path(name), record.file
        splits = split_words(file.stem) or split_words("/".join(file.parts[-3:-1]))

        def fit(found: Found) -> tuple[float, ...]:
            """Each sign counts only between pictures that are equal by those before it."""
            steps = zip(reversed(_folders(found.path.absolute())), reversed(_folders(named)))
            return (
                fold(found.path.name) == fold(named.name),
                self._real(found.path.parent) == self._real(file.parent / named.parent),
                len(list(takewhile(lambda step: step[0] == step[1], steps))),
                file.stem.removeprefix("instances_") in found.relative.parent.parts,
                bool(splits & split_words(str(found.relative.parent))),
                _folders(found.relative) == _folders(named),
                found.path.name == named.name,
            )

        fits = sorted(((fit(found), found.path) for found in self.candidates(name)), reverse=True)
        if len(fits) > 1 and fits[0][0] == fits[1][0]:
            raise XtraError(f"{file} labels {name}, which could be {fits[1][1]} or {fits[0][1]}.")
        return Pair(record, fits[0][1], fits[0][0]) if fits else None


def _pair_labelme(record: Record, finder: PictureFinder, reading: Reading) -> Pair | None:
    """The file's own name and its imagePath may disagree. The picture that it holds, if any, decides."""
    own_name, *stated = record.picture_names
    by_content = finder.find(record, stated[0]) if stated else None
    namesakes = [found.path for found in finder.candidates(own_name)]
    beside = [path for path in namesakes if path.parent.resolve() == record.file.parent.resolve()]
    agree = by_content is not None and by_content.picture in (beside or namesakes)
    by_name = by_content if agree else finder.find(record, own_name)
    if reading.pair_by is not None:
        return by_name if reading.pair_by == "name" else by_content
    pairs = list({pair.picture: pair for pair in (by_name, by_content) if pair}.values())
    if pairs and record.glimpse is not None:
        likeness, place = max((_likeness(record.glimpse, pair.picture), -i) for i, pair in enumerate(pairs))
        if likeness < ALIKE:
            raise XtraError(
                f"{record.file} holds another picture than {pairs[0].picture}. If not, pass --pair-by name."
            )
        return pairs[-place]._replace(is_whole=True)
    if len(pairs) > 1:
        raise XtraError(
            f"{record.file} is named after {pairs[0].picture}, but its imagePath says {pairs[1].picture}. "
            "Pass --pair-by name for the first, or --pair-by content for the second."
        )
    return pairs[0] if pairs else None


def _pair_roboflow(pair: Pair, reading: Reading) -> Pair:
    """Roboflow's copy of a photo may be stretched, padded, cropped or mirrored. The copy or the export's notes tell."""
    record, stem = pair.record, _stem(_as_path(pair.record.picture_names[0]))
    places = [record.file.parent, record.file.absolute().parent.parent / "images"]
    copies = (place / f"{stem}{suffix}" for place in places for suffix in (".jpg", ".png", ".jpeg"))
    if copy := next(filter(Path.is_file, copies), None):
        likeness = _likeness(glimpse_of(load_picture(copy)), pair.picture)
        return pair._replace(fit=(likeness,), is_whole=likeness >= ALIKE)
    notes = (folder / "README.roboflow.txt" for folder in record.file.absolute().parents[:3])
    if note := next(filter(Path.is_file, notes), None):
        return pair._replace(fit=(), is_whole=not MOVES.search(read_text(note)))
    return pair._replace(fit=(), is_whole=reading.stretched or record.size == read_header(pair.picture).size)


def _is_roboflows_copy(pair: Pair) -> bool:
    stem = _stem(_as_path(pair.record.picture_names[0]))
    return ROBOFLOW.fullmatch(stem) is not None and fold(stem) != fold(pair.picture.stem)


def _pair(record: Record, finder: PictureFinder, reading: Reading) -> Pair | None:
    if record.picture_names[0] == record.file.name and record.file.suffix.lower() == ".json":
        return _pair_labelme(record, finder, reading)
    names = list(record.picture_names)
    if not finder.by_stem.get(fold(_stem(_as_path(names[0])))):
        names = names[1:] + names[:1]  # a name that the tool has kept is surer than one that we restore
    pair = next(filter(None, (finder.find(record, name) for name in names)), None)
    return _pair_roboflow(pair, reading) if pair and _is_roboflows_copy(pair) and not record.is_blank else pair


def _settle(claims: list[Pair], reading: Reading) -> Pair:
    """The one record of a picture. Roboflow's other copies of it are left out."""
    best, *others = sorted(
        claims, key=lambda pair: (not (pair.record.is_blank and _is_roboflows_copy(pair)), pair.fit)
    )[::-1]
    record, is_copy = best.record, _is_roboflows_copy(best)
    if is_copy and not record.is_blank and not best.is_whole:
        raise XtraError(
            f"{record.file} labels Roboflow's copy of {best.picture}, which may be padded, cropped or mirrored. "
            f"{USE_THE_EXPORT}; or, if it is only stretched and has no copy beside it, pass --stretched."
        )
    for other in others:
        is_repeat = other.record.picture_names == record.picture_names and other.record.file == record.file
        if is_repeat and (other.record.is_blank or record.is_blank):
            best = best if other.record.is_blank else other
        elif (is_copy and best.fit) or (other.record.is_blank and (other.fit < best.fit or record.is_blank)):
            continue
        else:
            first, second = (f"{pair.record.picture_names[0]} in {pair.record.file}" for pair in (best, other))
            remedy = USE_THE_EXPORT if is_copy else "Keep one label, or give the folder that holds both pictures"
            raise XtraError(f"{best.picture} is labelled twice: as {first}, and as {second}. {remedy}.")
    return best


def pair_up(records: Sequence[Record], finder: PictureFinder, reading: Reading) -> list[Pair]:
    """Each picture with its record, in the records' order. Only a blank record may lack its picture."""
    claims: dict[Path, list[Pair]] = defaultdict(list)
    for record in records:
        if pair := _pair(record, finder, reading):
            claims[pair.picture].append(pair)
        elif reading.keep_blank or not record.is_blank:
            name = record.picture_names[-1]
            raise XtraError(f"{record.file} labels {name}, which is not among the pictures. Add the export's own?")
    return [_settle(rivals, reading) for rivals in claims.values()]


def header_if_readable(path: Path) -> Header | None:
    try:
        return read_header(path)
    except UnreadablePicture:
        return None  # whoever loads it will skip it or stop


def _shown_upright(pair: Pair, header: Header | None, reading: Reading) -> bool | None:
    """Whether the record was drawn on the upright picture, or None if nothing shows that."""
    record = pair.record
    if header is None:
        return True
    if record.size not in (None, header.size, header.stored_size) and not (pair.is_whole or reading.stretched):
        assert record.size is not None
        raise XtraError(
            f"{pair.picture} is {header.size[0]} x {header.size[1]}, but its annotation is {record.size[0]} x "
            f"{record.size[1]}. {USE_THE_EXPORT}; or, if they were only resized, pass --stretched."
        )
    if header.orientation == 1 or record.either_size or _is_roboflows_copy(pair):
        return True
    if header.size != header.stored_size and record.size in (header.size, header.stored_size):
        return record.size == header.size
    return record.upright


def drawn_upright(pairs: Sequence[Pair], reading: Reading) -> list[bool]:
    """For each pair, whether its record needs no turning. One that does not fit its picture is refused.

    The size or the tool tells. Failing those the flag does, or else the set's other turned photos, if they agree.
    """
    headers = in_threads(header_if_readable, [pair.picture for pair in pairs], "Checking pictures")
    shown = [_shown_upright(pair, header, reading) for pair, header in zip(pairs, headers)]
    usual = {known for known, header in zip(shown, headers) if header and header.orientation > 1} - {None}
    answers = []
    for (record, picture, *_), header, known in zip(pairs, headers, shown):
        if reading.drawn_on is not None and (known is None or record.size is None):
            known = reading.drawn_on == "upright"
        if known is None and len(usual) != 1:
            raise XtraError(
                f"{picture} has an EXIF orientation, and {record.file} does not show whether it was drawn before or "
                "after that turn. Pass --drawn-on upright if your tool showed it upright, or else --drawn-on stored."
            )
        answers.append(True in usual if known is None else known)
        if header and any(
            shape.lies_outside(header.size if answers[-1] else header.stored_size) for shape in record.shapes
        ):
            raise XtraError(f"{record.file} has a shape that lies mostly outside {picture}. Was the picture resized?")
    return answers
