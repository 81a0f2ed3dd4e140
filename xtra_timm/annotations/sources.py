"""Finding the label files in a folder, and handing them to the reader of their format."""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ..errors import XtraError
from ..io.discovery import CLUTTER, EXTENSIONS, MASK_WORDS, RESULT_SUFFIXES, Found
from ..io.files import read_text
from ..io.masks import MASK_EXTENSIONS, looks_like_mask, read_mask
from ..io.progress import say, warn
from . import masks, yolo
from .coco import read_coco
from .drafts import find_drafts, results_folder, with_origin
from .labelme import read_labelme
from .locator import PictureLocator
from .project import with_projects_values
from .records import Contents, LabelOptions, parse_json
from .splits import split_words

FORMATS = ("coco", "labelme", "yolo", "masks")
EXPECTED = "COCO's or LabelMe's JSON, YOLO's text files, or masks named after the pictures"
ROLE = re.compile(rf"([\W_]+({MASK_WORDS}|colou?r)[a-z]*)+$|^({MASK_WORDS})[a-z]*[\W_]+", re.IGNORECASE)
SAYS_MASK = re.compile(MASK_WORDS, re.IGNORECASE)
OTHER_TASKS = re.compile(r"captions|(person_)?keypoints|panoptic|stuff|image_info|labels_")  # beside instances*.json
# The folders of an export that hold no masks of parts, and those that hold neither them nor the photos.
PHOTO_FOLDERS = re.compile(r"images|JPEGImages")
VIEW_FOLDERS = re.compile(r"Segmentation(Object.*|.*Visualization)|Visualization")


class NoLabels(XtraError):
    """Nothing in a folder is a label."""


def _files_below(source: Path) -> Iterator[Path]:
    seen = set()
    for folder, folders, names in os.walk(source, followlinks=True):
        is_new = os.path.realpath(folder) not in seen
        seen.add(os.path.realpath(folder))
        wanted = [name for name in folders if is_new and name[0] != "." and name.lower() not in CLUTTER]
        folders[:] = [name for name in wanted if not VIEW_FOLDERS.fullmatch(name)]
        yield from (Path(folder, name) for name in names if is_new and name[0] != ".")


def _json_format(file: Path) -> str | None:
    text = read_text(file)
    if re.search(r'"shapes"\s*:\s*\[', text):
        return "labelme"
    if re.search(r'"(images|annotations)"\s*:\s*\[', text) and text.lstrip().startswith("{"):
        return "coco"
    parse_json(file)  # an empty or damaged file may have held labels
    return None


class LabelSource:
    """A label file, or a folder that holds some, with the pictures that they may belong to."""

    def __init__(self, path: Path, pictures: Sequence[Found], reading: LabelOptions) -> None:
        if not path.exists():
            raise XtraError(f"No such file or folder: {path}.")
        self.path, self.reading = path, reading
        self.folder = path if path.is_dir() else path.parent
        self.pictures = [found for found in pictures if not any(map(VIEW_FOLDERS.fullmatch, found.relative.parts))]
        self.locator = PictureLocator(self.pictures)
        self._photos = {found.path.resolve() for found in self.pictures}
        patterns = [word for word in reading.only if word not in FORMATS]
        files = sorted(_files_below(path)) if path.is_dir() else [path]
        files = [file for file in files if file.name.endswith(masks.OURS) or not file.name.endswith(RESULT_SUFFIXES)]
        self.files = [file for file in files if not patterns or any(map(file.match, patterns))]
        self._json_format = functools.cache(_json_format)

    def _picture_names(self, file: Path) -> list[str]:
        """As in a.png, a.jpg.png and a_mask.png for a.jpg. The ending .txt stands for any."""
        folder = PurePosixPath(*file.parent.relative_to(self.folder).parts)
        stems = dict.fromkeys(filter(None, [file.stem, ROLE.sub("", file.stem)]))
        names = [str(folder / (stem if Path(stem).suffix.lower() in EXTENSIONS else f"{stem}.txt")) for stem in stems]
        return [name for name in names if self.locator.candidates(name)]

    def _lists(self, folder: Path, names: Sequence[str]) -> list[Path]:
        """The nearest lists: in `folder`, on the way up to the source, or in the folder above that.

        A split's folder does not count as a step, so annotations/training/ finds the list beside annotations/.
        """
        if self.reading.classes is not None:
            return [Path(self.reading.classes)]
        in_split = bool(split_words("/".join(self.folder.absolute().parts[-2:])))
        steps = len(folder.relative_to(self.folder).parts) + 1 + in_split
        places = (Path(os.path.normpath(folder / ("../" * step))) for step in range(steps + 1))
        nearest = ([path for name in names for path in sorted(place.glob(name))] for place in places)
        return next(filter(None, ([*filter(yolo.may_list_classes, paths)] for paths in nearest)), [])

    def _in_photo_folder(self, file: Path) -> bool:
        return any(map(PHOTO_FOLDERS.fullmatch, file.parent.relative_to(self.folder).parts))

    def _is_mask(self, file: Path) -> bool:
        """One among the photos must be named after another; and say "mask", or be flat and lie beside it or apart."""
        if file.suffix.lower() not in MASK_EXTENSIONS or self._in_photo_folder(file):
            return False
        if file.resolve() not in self._photos:
            return True
        namesakes = [found for name in self._picture_names(file) for found in self.locator.candidates(name)]
        photos = [found.path for found in namesakes if not SAYS_MASK.search(str(found.relative))]
        if SAYS_MASK.search(str(file.relative_to(self.folder))):
            return any(photo.resolve() != file.resolve() for photo in photos)
        beside = (photo.parent == file.parent and photo != file for photo in photos)
        apart = (not photo.absolute().is_relative_to(self.folder.absolute()) for photo in photos)
        return (any(beside) or any(apart)) and looks_like_mask(file, colours=True)

    def _masks(self, files: Sequence[Path]) -> list[Path]:
        candidates = list(filter(self._is_mask, files))
        named = filter(self._picture_names, candidates)
        return candidates if any(looks_like_mask(file, colours=True) for file in named) else []

    def _yolo(self, files: Sequence[Path]) -> list[Path]:
        """Once one file has YOLO's rows, all that are named after a picture count, so that none is overlooked."""
        texts = [file for file in files if file.suffix.lower() == ".txt" and file.name not in masks.LISTS]
        with_rows = set(filter(yolo.has_rows, texts))
        if self.path not in with_rows and not any(map(self._picture_names, with_rows)):
            return []
        return [file for file in texts if file in with_rows or self._picture_names(file)]

    def _of_format(self, name: str, files: Sequence[Path]) -> list[Path]:
        if name in ("coco", "labelme"):
            jsons = [file for file in files if file.suffix.lower() == ".json"]
            if any(file.name.startswith("instances") for file in jsons):
                jsons = [file for file in jsons if not OTHER_TASKS.match(file.name)]
            return [file for file in jsons if self._json_format(file) == name]
        return self._yolo(files) if name == "yolo" else self._masks(files)

    def json_files(self) -> dict[str, list[Path]]:
        """By their format."""
        jsons = [file for file in self.files if file.suffix.lower() == ".json"]
        found = {name: [file for file in jsons if self._json_format(file) == name] for name in ("coco", "labelme")}
        return {name: files for name, files in found.items() if files}

    def find(self) -> tuple[str, list[Path]]:
        """The format and its files. The model's own drafts count only where the user has drawn nothing."""
        formats = [name for name in FORMATS if name in self.reading.only] or list(FORMATS)
        drafts, stand_ins = find_drafts(self.files)
        everything = [file for file in self.files if file not in stand_ins or file == self.path]
        drawn = [file for file in everything if file not in drafts]
        found = {name: files for name in formats if (files := self._of_format(name, drawn))}
        if len(found) > 1:
            kinds = " and ".join(f"{name} ({files[0]})" for name, files in found.items())
            choices = " or ".join(f"--only {name}" for name in found)
            raise XtraError(f"{self.path} holds labels in several formats: {kinds}. Choose with {choices}.")
        if found and not self.reading.keep_drafts:
            if drafts:
                say(f"Passed over unchanged drafts of `xtra parts`, such as {min(drafts)}. See --keep-drafts.")
            return found.popitem()
        for name in found or formats:
            if files := self._of_format(name, everything):
                results = results_folder(files[0], below=self.folder)
                if results and not self.reading.keep_drafts:
                    raise XtraError(f"The only labels in {self.path} are the drafts in {results}. See --keep-drafts.")
                return name, files
        for file in self.files:
            is_picture = file.suffix.lower() in EXTENSIONS and not self._in_photo_folder(file)
            if is_picture and file.resolve() not in self._photos and self._picture_names(file):
                read_mask(file)  # which says why it is no mask
                return "masks", [other for other in self.files if self._is_mask(other)] or [file]
        texts = [file for file in everything if file.suffix.lower() == ".txt" and self._picture_names(file)]
        if "yolo" in formats and texts and not any(read_text(file).strip() for file in texts):
            return "yolo", texts  # which is how YOLO says that there is nothing
        raise NoLabels(f"There are no labels for these pictures in {self.path}. Expected {EXPECTED}.")

    def read(self, format_name: str, files: Sequence[Path]) -> Contents:
        contents = self._read(format_name, files)
        return replace(contents, records=list(map(with_origin, contents.records)))

    def _read(self, format_name: str, files: Sequence[Path]) -> Contents:
        if format_name == "coco":
            return read_coco(files, self.reading)
        if format_name == "labelme":
            return with_projects_values(read_labelme(files), self.folder)
        list_names = yolo.LISTS if format_name == "yolo" else masks.LISTS
        lists = {folder: self._lists(folder, list_names) for folder in {file.parent for file in files}}
        if format_name == "yolo":
            stated = {file: (self._picture_names(file) or [file.name])[0] for file in files}
            return yolo.read_yolo(stated, lists, self.reading)
        own = {file.resolve() for file in files}
        self.locator = PictureLocator([found for found in self.pictures if found.path.resolve() not in own])
        named = {file: names[:1] for file in files if (names := self._picture_names(file))}
        if strays := [file for file in files if file not in named]:
            warn(f"{len(strays)} mask(s), such as {strays[0]}, are named after none of the pictures, and are left out.")
        return masks.read_masks(named, lists, self.reading)
