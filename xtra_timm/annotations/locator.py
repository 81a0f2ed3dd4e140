"""Finding the picture that a label names, also when a tool has renamed it."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path, PurePath, PurePosixPath
from urllib.parse import unquote

from ..errors import XtraError
from ..io.discovery import EXTENSIONS, Found, fold
from .splits import split_words

ROBOFLOW = re.compile(r"(?P<stem>.+?)(_(jpe?g|png|bmp|webp|tiff?|heic|avif))?\.rf\.[0-9a-z]+", re.IGNORECASE)
LABEL_STUDIO = re.compile(r"(?!(19|20)\d{6})[0-9a-f]{8}(-|__)(?P<stem>.+)")  # a date is the user's own
CONTAINERS = re.compile(r"(jpeg)?images|labels|masks|annotations|segmentation\w+|yolo|labelme", re.IGNORECASE)
CUT_BYTES = 227  # the files of `xtra parts` keep at least so much of a long name
Fit = tuple[float, ...]


def as_path(name: str) -> PurePosixPath:
    return PurePosixPath(name.replace("\\", "/"))


def stem_of(name: str) -> str:
    named = as_path(name)
    return named.stem if named.suffix.lower() in (*EXTENSIONS, ".json", ".txt") else named.name


def _slug(stem: str) -> str:
    """What is left of a name when a tool has made it safe."""
    return re.sub(r"[\W_]+", "-", fold(unquote(stem))).strip("-")


def _folders(path: PurePath) -> list[str]:
    """Those above a file, from the nearest, less the ones that only say what kind of file it is."""
    return [fold(name) for name in reversed(path.parent.parts) if not CONTAINERS.fullmatch(name)]


def _shared_folders(first: PurePath, second: PurePath) -> int:
    return len(list(takewhile(lambda names: names[0] == names[1], zip(_folders(first), _folders(second)))))


class PictureLocator:
    """Labels come from other machines and other folders, so only the end of a path is trusted."""

    def __init__(self, pictures: Sequence[Found]) -> None:
        self._by_stem: dict[str, list[Found]] = defaultdict(list)
        self._by_slug: dict[str, list[Found]] = defaultdict(list)
        self._real = functools.cache(os.path.realpath)
        self._long = [found for found in pictures if len(os.fsencode(found.path.name)) > CUT_BYTES]
        for found in pictures:
            self._by_stem[fold(stem_of(found.path.name))].append(found)
            self._by_slug[_slug(found.path.stem)].append(found)

    def namesakes(self, name: str) -> list[Found]:
        stem = stem_of(name)
        return self._by_stem.get(fold(stem)) or self._by_stem.get(fold(unquote(stem)), [])

    def candidates(self, name: str) -> list[Found]:
        """The pictures of this name; or else those that a tool would have given this name."""
        if namesakes := self.namesakes(name):
            return namesakes
        start = re.sub(r"~\d+$", "", stem_of(name))
        if len(start.encode(errors="replace")) >= CUT_BYTES:
            return [found for found in self._long if fold(found.path.name).startswith(fold(start))]
        renamed = ROBOFLOW.fullmatch(stem_of(name)) or LABEL_STUDIO.fullmatch(stem_of(name))
        if renamed is None:
            return []
        return self._by_stem.get(fold(renamed["stem"])) or self._by_slug.get(_slug(renamed["stem"]), [])

    def _fit(self, found: Found, named: PurePosixPath, file: Path) -> Fit:
        """Each sign counts only between pictures that are equal by those before it."""
        splits = split_words(file.stem) or split_words("/".join(file.parts[-3:-1]))
        return (
            fold(found.path.name) == fold(named.name),
            self._real(found.path.parent) == self._real(file.parent / named.parent),
            _shared_folders(found.path.absolute(), named),
            file.stem.removeprefix("instances_") in found.relative.parent.parts,
            bool(splits & split_words(str(found.relative.parent))),
            _shared_folders(found.path.absolute(), file.absolute()),
            _folders(found.relative) == _folders(named),
            found.path.name == named.name,
        )

    def find(self, name: str, file: Path, candidates: Sequence[Found]) -> tuple[Path, Fit] | None:
        """The one candidate that the label file `file` means by this name, and how well it fits."""
        fits = {found.path: self._fit(found, as_path(name), file) for found in candidates}
        best = max(fits.values(), default=())
        paths = [path for path, fit in fits.items() if fit == best]
        if len(paths) > 1:
            raise XtraError(f"{file} labels {stem_of(name)}, which could be {paths[0]} or {paths[1]}.")
        return (paths[0], best) if paths else None
