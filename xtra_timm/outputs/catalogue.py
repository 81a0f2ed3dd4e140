"""A folder's record of each picture: where it was, what it is called, and what was asked for it.

A record follows its picture's bytes. It is never dropped unless the user asks.
"""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import UnreadablePicture
from ..io.discovery import Found
from ..io.files import relative_path
from ..io.manifest import Entry, Manifest, digest, file_hash, signature
from ..io.pictures import content_hash
from ..io.progress import in_threads

LABELS, OBJECTS, OVERLAY, ARRAYS = ".labels.png", ".objects.png", ".overlay.jpg", ".npz"
HIDDEN = ".xtra-results"
PICTURE_ROLES = ("labels", "overlay", "objects", "arrays", "photo", "script", "crops", "labelme", "yolo")
Place = tuple[str, str]  # a file's real folder, and its name


def meaning_of(made: Mapping[str, Any]) -> str:
    """Results may share a table if this is the same: their model, its level, and the vocabulary that names it."""
    return digest([made.get(key) for key in ("weights", "factors", "vocabulary")])


@dataclass(eq=False)
class PictureRecord:
    root: str  # the real path of the folder that the user named, or of the one that holds a named file
    relative: str  # the picture, below that
    typed: str | None = None  # that folder as the user named it, unless that was an absolute path
    sha256: str = ""
    signature: str = ""  # from before the hash was taken
    key: str = ""  # never changes, and names the hidden result
    name: str = ""  # in tables and pages
    stem: str = ""  # its files' names, less their endings
    is_replaced: bool = False  # another picture has taken its place, and its name
    scale: float | None = None  # pixels in a millimetre
    objects: str | None = None  # the hidden file of those that were given
    flags: dict[str, Any] = field(default_factory=dict)  # for the predictor; only those that were typed

    @property
    def path(self) -> str:
        return os.path.join(self.root, self.relative)

    @property
    def result_name(self) -> str:
        return f"{HIDDEN}/{self.key}.npz"

    def is_here(self) -> bool:
        """Whether the file at its path has its bytes."""
        now = signature(self.path)
        if now and now != self.signature and file_hash(Path(self.path)) == self.sha256:
            self.signature = now
        return bool(now) and now == self.signature


class FileNote(NamedTuple):
    """The manifest's note on a picture's file: whose it is, and what stands round the stem in its name."""

    key: str
    prefix: str
    suffix: str

    def around(self, stem: str) -> str:
        return self.prefix + stem + self.suffix


# Whether the file at a record's path shows its picture, though in other bytes.
LooksSame = Callable[[PictureRecord], bool]


class Catalogue:
    """Changes stay in memory until `save`.

    Attributes:
        records: By their keys.
        problems: By its place, why a file has no result.
    """

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self._real = functools.cache(os.path.realpath)
        self.records: dict[str, PictureRecord] = {}
        for key, fields in manifest.facts.get("records", {}).items():
            record = self.records[key] = PictureRecord(key=key, **fields)
            record.root = self._real(manifest.folder / record.root)
            if record.typed is not None and not os.path.lexists(record.path):
                self._try_typed(record, record.typed)
        noted = manifest.facts.get("problems", {})
        self.problems = {self.place(os.path.join(manifest.folder, way)): noted[way] for way in noted}

    def _try_typed(self, record: PictureRecord, typed: str) -> None:
        """The folder of results may have moved, and the pictures not."""
        root, record.root = record.root, self._real(typed)
        if not record.is_here():
            record.root = root

    def note(self) -> None:
        """Put the records among the manifest's facts."""
        pointer = functools.cache(lambda folder: relative_path(folder, self.manifest.folder))
        records = {}
        for key, record in self.records.items():
            records[key] = vars(record) | {"root": pointer(record.root)}
            del records[key]["key"]
        problems = {f"{pointer(folder)}/{name}": text for (folder, name), text in self.problems.items()}
        self.manifest.facts |= {"records": records, "problems": problems}

    def save(self) -> None:
        self.note()
        self.manifest.save()

    def place(self, path: str) -> Place:
        folder, name = os.path.split(path)
        return self._real(folder), name

    def add(self, record: PictureRecord) -> PictureRecord:
        record.key = digest([record.sha256, record.relative])
        while record.key in self.records:
            record.key = digest([record.key, len(self.records)])
        self.records[record.key] = record
        return record

    def made(self, record: PictureRecord) -> dict[str, Any] | None:
        """What its result was made from, or None if it has none. Earlier releases had only the label file."""
        if (entry := self.manifest.entries.get(record.result_name)) is not None:
            return entry.made_from
        entry = self.manifest.entries.get(record.stem + LABELS)
        return entry.made_from.get("made") if entry is not None and entry.note[0] == record.key else None

    def picture_files(self) -> list[tuple[str, Entry]]:
        """The name and entry of every visible file that belongs to one picture. Its note is a `FileNote`."""
        entries = self.manifest.entries.items()
        return [(name, entry) for name, entry in entries if entry.role in PICTURE_ROLES and entry.note]

    def _as_it_is_now(self, found: Found, known: dict[Place, list[PictureRecord]]) -> PictureRecord:
        """With its hash, if a record vouches for that."""
        relative = found.relative.as_posix()
        typed = os.fspath(found.path)[: -len(relative)] or "."
        now = PictureRecord(self._real(typed), relative, None if os.path.isabs(typed) else typed)
        now.signature = signature(now.path)
        for record in known[self.place(now.path)]:
            if now.signature and record.signature == now.signature:
                now.sha256 = record.sha256
        return now

    def look_up(
        self, pictures: Sequence[Found], looks_same: LooksSame
    ) -> tuple[list[PictureRecord], dict[PictureRecord, str]]:
        """The record of each picture that a run names; and for each file that cannot be read, why.

        A picture takes the record that has its place and its bytes; or else one of its bytes whose file has left its
        place; or else one of its place that looks the same; or else a new one. One that needs a new name has none.
        """
        known: dict[Place, list[PictureRecord]] = defaultdict(list)
        for record in self.records.values():
            known[self.place(record.path)].append(record)
        files = [self._as_it_is_now(found, known) for found in pictures]
        errors: dict[PictureRecord, str] = {}

        def take_hash(now: PictureRecord) -> None:
            try:
                now.sha256 = content_hash(Path(now.path))
            except UnreadablePicture as error:
                errors[now] = str(error)

        in_threads(take_hash, [now for now in files if not now.sha256], "Reading")
        files = [now for now in files if now.sha256]
        matches: dict[PictureRecord, PictureRecord] = {}
        for now in files:
            for record in known[self.place(now.path)]:
                if record.sha256 == now.sha256:
                    matches[now] = record
        matches |= self._moved([now for now in files if now not in matches], set(matches.values()))

        taken, named = set(matches.values()), []
        for now in files:
            try:
                others = (each for each in known[self.place(now.path)] if each not in taken)
                before = matches.get(now) or next(filter(looks_same, others), None)
            except UnreadablePicture as error:
                errors[now] = str(error)
            else:
                named.append(self.add(now) if before is None else self._update(before, now))
        return named, errors

    def _moved(self, files: list[PictureRecord], taken: set[PictureRecord]) -> dict[PictureRecord, PictureRecord]:
        """Of several records with the same bytes, the one whose path ends alike. If that leaves a doubt, none."""
        hashes, matches = {now.sha256 for now in files}, {}
        lost = {each: None for each in self.records.values() if each.sha256 in hashes and each not in taken}
        lost = {record: None for record in lost if not record.is_here()}
        for depth in (4, 3, 2, 1, 0):
            twins = defaultdict(list)
            for record in lost:
                twins[record.sha256, Path(record.path).parts[::-1][:depth]].append(record)
            sure = {key: own for key, own in twins.items() if len({(r.scale, r.objects) for r in own}) == 1}
            for now in files:
                if now not in matches and (own := sure.get((now.sha256, Path(now.path).parts[::-1][:depth]))):
                    matches[now] = own.pop()
                    del lost[matches[now]]
        return matches

    def _update(self, record: PictureRecord, now: PictureRecord) -> PictureRecord:
        record.sha256, record.signature = now.sha256, now.signature
        if self.place(record.path) != self.place(now.path):
            if now.path.endswith(ending := os.sep + record.relative):  # its whole folder has moved
                record.root = now.path.removesuffix(ending)
                record.typed = now.typed if record.relative == now.relative else None
            else:
                record.root, record.relative, record.typed, record.name = now.root, now.relative, now.typed, ""
        if record.is_replaced:
            record.is_replaced, record.name = False, ""
        return record
