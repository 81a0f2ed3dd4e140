"""Telling the photo that a label was drawn on from others of its name. Cameras repeat their file names.

Our own files know their photo's hash. Any other label is of the photo that lies where it points, if one does.
"""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from ..errors import UnreadablePicture, XtraError
from ..io.discovery import EXTENSIONS, Found, fold
from ..io.manifest import file_hash
from ..io.masks import looks_like_mask
from ..io.pictures import load_picture
from .locator import CONTAINERS, as_path, stem_of
from .records import Record

CELLS = 32  # along each side, at most, in which two pictures are compared
SAME_GREY = 10  # how far saving and resizing may change a cell
# Ultralytics saves each photo there under its own name, with the boxes drawn on it.
RENDERED = re.compile(r"(predict|track|exp)-?\d*")


class OtherPicture(XtraError):
    """A label is not of the picture that has its name. That is certain if its own photo was seen elsewhere."""

    def __init__(self, message: str, picture: Path, is_certain: bool) -> None:
        super().__init__(message)
        self.picture, self.is_certain = picture, is_certain


def small_grey(picture: Image.Image) -> Image.Image:
    size = min(picture.width, 4 * CELLS), min(picture.height, 4 * CELLS)
    return picture.convert("L").resize(size, Image.Resampling.BILINEAR)


def _small_grey_at(path: Path) -> Image.Image | None:
    with suppress(UnreadablePicture):
        return small_grey(load_picture(path))
    return None


def look_alike(first: Image.Image | None, second: Image.Image | None) -> bool:
    """Whether one `small_grey` shows the other's picture: saved again, at another size, or with stretched tones."""
    if first is None or second is None:
        return False
    cells = max(1, min(*first.size, *second.size) // 4)
    views = (np.asarray(each.resize((cells, cells), Image.Resampling.BILINEAR), float) for each in (first, second))
    flatter, richer = sorted((view - view.mean() for view in views), key=lambda view: view.std())
    return bool(np.abs(flatter * richer.std() / max(flatter.std(), 1e-6) - richer).max() <= SAME_GREY)


def _places(labels: Path, stated: PurePosixPath, split: str, pictures: Path) -> Iterator[Path]:
    """The folders that may hold a label's own photo, the surest first.

    Args:
        labels: The label file's folder.
        stated: The folder that the file gives for its photo.
        split: What a COCO file's name may say of that folder.
        pictures: The folder of the picture that has the photo's name.
    """
    yield labels / stated
    yield labels / "images" / stated
    container = next((each for each in (labels, *labels.parents)[:3] if CONTAINERS.fullmatch(each.name)), None)
    if container is not None:
        top, below = container.parent, labels.relative_to(container) / stated
        yield from (top / "images" / below, top / "JPEGImages" / below, top / "images" / split / below)
        if not RENDERED.fullmatch(top.name) and top.parent.parent.name != "runs":
            yield top / below
    folders = [name for name in stated.parts or labels.parts if name not in ("..", stated.anchor, labels.anchor)]
    for count in reversed(range(1, 1 + min(3, len(folders), len(pictures.parents)))):
        yield pictures.parents[count - 1].joinpath(*folders[-count:])
    yield pictures


def _pictures_by_stem(folder: Path) -> dict[str, list[Path]]:
    pictures = defaultdict(list)
    with suppress(OSError, ValueError):  # a file from another machine may state anything
        for name in sorted(os.listdir(folder)):
            stem, extension = os.path.splitext(name)
            if extension.lower() in EXTENSIONS:
                pictures[fold(stem)].append(folder / name)
    return pictures


class Namesakes:
    """It remembers what it has seen on the disk, so make one for each reading."""

    def __init__(self, trusts_names: bool) -> None:
        self._trusts_names = trusts_names
        self._small = functools.lru_cache(1024)(_small_grey_at)
        self._hash = functools.cache(file_hash)
        self._real = functools.cache(os.path.realpath)
        listing = functools.cache(_pictures_by_stem)
        self._listings = functools.cache(lambda *folders: list(filter(None, map(listing, _places(*folders)))))

    def _is_among(self, picture: Path, paths: Sequence[Path]) -> bool:
        return self._real(picture) in map(self._real, paths)

    def _pointed_at(self, record: Record, name: str, picture: Path) -> list[Path]:
        """The photos of this name in the first place that has any. Only JSON states a folder and an extension."""
        file, named = Path(os.path.abspath(record.file)), as_path(name)
        is_stated = named.suffix.lower() in EXTENSIONS
        is_json = file.suffix.lower() == ".json"
        stated = named.parent if is_json else PurePosixPath()
        split = file.stem.removeprefix("instances_") if file.stem.startswith("instances_") else ""
        for listing in self._listings(file.parent, stated, split, Path(os.path.abspath(picture.parent))):
            paths = [path for path in listing.get(fold(stem_of(name)), []) if path != file]
            paths = [path for path in paths if not is_stated or fold(path.name) == fold(named.name)]
            if not (is_stated and is_json) and not self._is_among(picture, paths):
                paths = [path for path in paths if not looks_like_mask(path, colours=record.read_mask is not None)]
            if paths:
                return paths
        return []

    def _misfit(self, record: Record, name: str, picture: Path) -> OtherPicture | None:
        if self._trusts_names or (record.sha256 is not None and self._hash(picture) in (record.sha256, None)):
            return None
        photos = self._pointed_at(record, name, picture)
        if record.sha256 is not None:
            photos = [photo for photo in photos if self._hash(photo) == record.sha256]
        elif not photos or self._is_among(picture, photos) or self._hash(picture) in map(self._hash, photos):
            return None
        copies = [*photos, *filter(None, [record.small_copy])]
        if any(look_alike(self._small(copy), self._small(picture)) for copy in copies):
            return None
        own = os.path.normpath(photos[0]) if photos else "another photo of that name"
        message = f"{record.file} labels {own}, and not {picture}. If it was only retouched, pass --pair-by name."
        return OtherPicture(message, picture, is_certain=bool(photos))

    def check(self, record: Record, name: str, picture: Path) -> None:
        """Raise `OtherPicture` if the record was drawn on another photo than this."""
        if misfit := self._misfit(record, name, picture):
            raise misfit

    def likeliest(self, record: Record, name: str, candidates: Sequence[Found]) -> Sequence[Found]:
        """Of several pictures with the name, those that the record may mean. If it means none, one for `check`."""
        if len(candidates) < 2:
            return candidates
        hashed = (each for each in candidates if record.sha256 and self._hash(each.path) == record.sha256)
        pointed_at = (
            each for each in candidates if self._is_among(each.path, self._pointed_at(record, name, each.path))
        )
        possible = (each for each in candidates if not self._misfit(record, name, each.path))
        return list(hashed) or list(pointed_at) or list(possible) or candidates[:1]
