"""The visible files of one picture. They are made from its hidden result, and follow its name."""

import os
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..io.files import relative_path
from ..io.manifest import Entry
from ..io.pictures import load_picture
from ..parts.colours import preview
from ..parts.legend import Legend
from ..parts.result import Parts
from . import crops, drafts, gallery
from .catalogue import ARRAYS, LABELS, OBJECTS, OVERLAY, Catalogue, FileNote, PictureRecord, meaning_of
from .folder import ResultFolder
from .saved import SavedParts, note_on, pack_parts


class Wanted(NamedTuple):
    role: str
    prefix: str
    suffix: str
    write: Callable[[Path], object]
    way: str | None = None  # from the file to its picture, if it holds that


def _around(pattern: str) -> tuple[str, str]:
    prefix, suffix = pattern.split("{}")
    return prefix, suffix


class PictureFiles:
    """Nothing is read until a file needs it. Several threads may each work on a picture.

    `legends` is shared among the pictures, and keeps the legend of each meaning.
    """

    def __init__(
        self, folder: ResultFolder, record: PictureRecord, extras: Collection[str], legends: dict[str, Legend]
    ) -> None:
        self.folder, self.manifest, self.record = folder, folder.manifest, record
        self.extras, self.legends = extras, legends
        self.fresh: Parts | None = None

    @cached_property
    def result(self) -> SavedParts:
        return self.folder.result_of(self.record)

    @cached_property
    def picture(self) -> Image.Image:
        return load_picture(self.record.path)

    @cached_property
    def shrunk(self) -> Image.Image:
        return preview(self.picture)

    def save(self, parts: Parts, picture: Image.Image, made: dict[str, Any]) -> None:
        """A new result, and its files."""
        assert isinstance(parts.picture, Image.Image)
        self.fresh, self.picture, self.shrunk = parts, picture, parts.picture
        content = pack_parts(parts, picture, self.record.sha256)
        if not self.manifest.is_intact(self.record.result_name):  # nobody edits it, so it is damaged
            (self.manifest.folder / self.record.result_name).unlink(missing_ok=True)
        with self.manifest.writing(self.record.result_name, "result", made, note_on(content)) as path:
            path.write_bytes(content)
        self.update()

    def _write_overlay(self, path: Path) -> None:
        parts = self.fresh or self.result
        parts.picture = self.shrunk
        parts.overlay().save(path, "JPEG", quality=90)

    def _write_arrays(self, path: Path) -> None:
        assert self.fresh is not None
        with path.open("wb") as file:
            np.savez(file, format=1, maps=self.fresh.maps, factors=self.fresh.factors)

    def _write_part(self, index: int, path: Path) -> None:
        mask = self.result.labels == self.result.legend.values[index]
        crops.cut_out(self.picture, mask).save(path, "PNG", compress_level=3)

    def _write_object(self, number: int, path: Path) -> None:
        crops.cut_out(self.picture, self.result.object_labels == number).save(path, "PNG", compress_level=3)

    def _crops(self) -> Iterator[Wanted]:
        entry = self.manifest.entries[self.record.result_name]
        if (meaning := meaning_of(entry.made_from)) not in self.legends:
            self.legends[meaning] = self.result.legend
        folders = crops.folder_names(self.legends[meaning])
        for index in entry.note["parts"]:
            yield Wanted("crops", f"{crops.FOLDER}/{folders[index]}/", ".crop.png", partial(self._write_part, index))
        for number in entry.note["objects"]:
            yield Wanted("crops", f"{crops.OBJECTS}/", f".{number}.crop.png", partial(self._write_object, number))

    def _drafts(self) -> Iterator[Wanted]:
        record = self.record
        if "yolo" in self.extras:
            yield Wanted("yolo", *_around(drafts.YOLO), lambda path: drafts.write_yolo(path, self.result))
            # The objects belong to those very lines. Beside a user's corrections, both files go by another name.
            (prefix, suffix), name = _around(drafts.YOLO_OBJECTS), drafts.YOLO.format(record.stem)
            mark = self.manifest.entries[name].path.removeprefix(name.removesuffix(".txt")).removesuffix(".txt")
            yield Wanted("yolo", prefix, mark + suffix, lambda path: drafts.write_yolo_objects(path, self.result))
        if "labelme" in self.extras:
            beside = (self.manifest.folder / drafts.LABELME.format(record.stem)).parent
            way = f"{relative_path(record.root, beside)}/{record.relative}"
            way = os.path.basename(way) if os.path.isabs(way) else way  # as it is on another drive
            yield Wanted(
                "labelme", *_around(drafts.LABELME), lambda to: drafts.write_labelme(to, self.result, way), way
            )

    def _wanted(self) -> Iterator[Wanted]:
        yield Wanted("labels", "", LABELS, lambda path: path.write_bytes(self.result.png("labels")))
        yield Wanted("objects", "", OBJECTS, lambda path: path.write_bytes(self.result.png("objects")))
        yield Wanted("overlay", "", OVERLAY, self._write_overlay)
        yield Wanted("photo", *_around(gallery.PHOTO), lambda path: gallery.write_photo(path, self.shrunk))
        yield Wanted("script", *_around(gallery.SCRIPT), lambda path: gallery.write_script(path, self.result))
        if "arrays" in self.extras and self.fresh is not None:
            yield Wanted("arrays", "", ARRAYS, self._write_arrays)
        yield from self._drafts()
        if "crops" in self.extras:
            yield from self._crops()

    def _stale(self) -> Iterator[tuple[Wanted, FileNote, dict[str, str]]]:
        for file in self._wanted():
            note = FileNote(self.record.key, file.prefix, file.suffix)
            made_from = sources_of(self.folder, self.record) | ({"way": file.way} if file.way else {})
            if not self.manifest.is_current(note.around(self.record.stem), made_from):
                yield file, note, made_from

    def are_current(self) -> bool:
        return next(self._stale(), None) is None

    def update(self) -> None:
        for file, note, made_from in self._stale():
            with self.manifest.writing(note.around(self.record.stem), file.role, made_from, note) as path:
                file.write(path)


def sources_of(folder: ResultFolder, record: PictureRecord) -> dict[str, str]:
    """What a picture's current files are made from."""
    return {"picture": record.sha256, "result": folder.hash_of(record)}


def is_edited(catalogue: Catalogue, name: str) -> bool:
    """Whether the user's file has the name of one of ours."""
    manifest = catalogue.manifest
    return (manifest.folder / name).is_file() and (manifest.entries[name].path != name or not manifest.is_intact(name))


def follow_names(catalogue: Catalogue) -> None:
    """Move each file whose picture has been given another name, and remove those of records that have gone."""
    manifest, waiting = catalogue.manifest, []

    def put(name: str, entry: Entry, content: bytes) -> None:
        with manifest.writing(name, entry.role, entry.made_from, entry.note) as path:
            path.write_bytes(content)

    for name, entry in catalogue.picture_files():
        note = FileNote(*entry.note)
        record = catalogue.records.get(note.key)
        if record is not None and (target := note.around(record.stem)) == name:
            continue
        # LabelMe's file would lead to whichever picture is now in the old place.
        if record is not None and entry.role != "labelme" and manifest.is_ours(name):
            move = partial(put, target, entry, manifest.path(name).read_bytes())
            waiting.append(move) if target in manifest.entries else move()
        manifest.remove(name)
    for move in waiting:  # two pictures may have swapped names
        move()


def remove_outdated(folder: ResultFolder, records: Collection[PictureRecord]) -> None:
    """The files that these pictures' new results have not replaced, such as the cut-out of a part that has gone."""
    manifest, hashes = folder.manifest, {record.key: folder.hash_of(record) for record in records}
    prefix, suffix = _around(drafts.YOLO_OBJECTS)
    for name, entry in folder.catalogue.picture_files():
        if entry.note[0] not in hashes:
            continue
        if entry.note[1] == prefix:  # a list of objects stays as long as its lines do, which may be the user's
            is_needed = (manifest.folder / drafts.YOLO.format(name[len(prefix) : -len(suffix)])).exists()
        else:
            is_needed = entry.made_from.get("result") == hashes[entry.note[0]]
        if not is_needed:
            manifest.remove(name)
