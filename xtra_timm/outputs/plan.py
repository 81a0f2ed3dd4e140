"""What a run of `xtra parts` will do. All is decided in memory, so that a run that is refused changes nothing.

The records are then saved before any work, so that an interrupted run is finished by the next, whatever its flags.
"""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..annotations.objects import GivenObjects
from ..annotations.records import LabelOptions
from ..errors import TooManyObjects, UnreadablePicture, XtraError, some
from ..io.discovery import Found, fold
from ..io.pictures import load_picture
from ..io.progress import in_threads, say
from ..parts.window import check_count, window_around
from . import crops, drafts, gallery
from .catalogue import ARRAYS, HIDDEN, LABELS, PictureRecord, meaning_of
from .folder import TABLES, ResultFolder, extras_of
from .measurements import Distance, distances_among
from .picture_files import follow_names, is_edited, sources_of
from .predictors import Predictors, settings_of
from .saved import DAMAGE, pack_windows
from .stems import give_names, step_aside
from .stored import migrate

FOLDERS = {gallery.FOLDER: "", crops.FOLDER: "crops", crops.OBJECTS: "crops", "labelme": "labelme", "yolo": "yolo"}
CAUSES = {"weights": "another model", "factors": "another level", "vocabulary": "other names"}


@dataclass
class Request:
    """What the user typed. Whatever is not here stays as each picture's record has it."""

    fields: Mapping[str, Any] = field(default_factory=dict)  # of a record: "scale", or "objects" to drop given ones
    flags: Mapping[str, Any] = field(default_factory=dict)  # arguments of `PartPredictor`
    objects: Path | None = None  # label files that hold the objects' boxes or masks
    reading: LabelOptions | None = None  # how those are read
    extras: Collection[str] = ()  # among `EXTRAS`
    prune: bool = False  # remove the results that have lost their picture
    redo: bool = False  # run the model on the named pictures even if their results are current
    distances: Sequence[str] = ()  # such as "snout:tail", in place of those that the folder has


class Plan:
    """Raises `XtraError` if the run must not start.

    Attributes:
        named: The records of the pictures that the run names.
        stale: Those of them that go through the model.
        errors: For each named picture that is left as it is, why.
        lost: The results that have lost their picture.
        meaning: Of all the results after the run.
    """

    def __init__(self, folder: ResultFolder, pictures: Sequence[Found], request: Request, models: Predictors) -> None:
        self.folder, self.request, self.models = folder, request, models
        self.manifest, self.catalogue = folder.manifest, folder.catalogue
        self.extras = extras_of(self.manifest, request.extras)
        self._check_folders()
        earlier = set(self.catalogue.records)
        self.named, unread = self.catalogue.look_up(pictures, self._looks_same)
        self.errors: dict[PictureRecord, XtraError] = {each: UnreadablePicture(unread[each]) for each in unread}
        for record in self.named:
            inherited = record.flags if record.key in earlier else self.manifest.facts.get("flags", {})
            record.flags = {**inherited, **request.flags}
            vars(record).update(request.fields)
        named = set(self.named)
        self.others = [record for record in self.catalogue.records.values() if record not in named]
        self._gone = [record for record in self.others if self._is_gone(record)]
        self.lost = [record for record in self._gone if self.catalogue.made(record) is not None]
        if request.prune:
            self.others = sorted(set(self.others) - set(self._gone), key=lambda record: record.key)

        self._weights = models.weights if models.typed else self.manifest.facts.get("weights")
        self._given: dict[str, bytes] = {}
        if request.objects is not None:
            self._take_objects(request.objects, earlier)
        self.stale = [record for record in self.named if request.redo or not self._is_current(record)]
        self._fit_levels()
        models.choose_device(record.flags for record in self.stale)
        self.meaning = self._one_meaning()
        self._check_classes()
        self._distances = self._checked_distances()

    def _check_folders(self) -> None:
        for name, extra in FOLDERS.items():
            if extra in ("", *self.extras) and (path := self.manifest.folder / name).is_file():
                user = f"--{extra}" if extra else "the gallery"
                raise XtraError(f"{path} is a file, and {user} needs that name for a folder.")

    def _looks_same(self, record: PictureRecord) -> bool:
        if not self.folder.has_result(record):  # a picture that has been mended keeps what was asked for it
            return self.catalogue.place(record.path) in self.catalogue.problems
        picture = load_picture(record.path)
        with suppress(*DAMAGE):
            return self.folder.result_of(record).is_of(picture, may_turn=record.objects is None)
        return False

    def _is_gone(self, record: PictureRecord) -> bool:
        with suppress(UnreadablePicture):
            return not record.is_here() and (record.is_replaced or not self._looks_same(record))
        return True

    def _is_current(self, record: PictureRecord) -> bool:
        """The version of xtra-timm is recorded, and does not count."""
        made = self.folder.made(record)
        wanted = {"picture": record.sha256, "objects": record.objects, "weights": self._weights, **record.flags}
        if not self.folder.has_result(record) or not wanted.items() <= made.items():
            return False
        if "arrays" not in self.extras:  # only the model can give those
            return True
        is_hidden = record.result_name in self.manifest.entries
        sources = sources_of(self.folder, record) if is_hidden else {"picture": record.sha256}
        return self.manifest.is_current(record.stem + ARRAYS, sources)

    def _take_objects(self, path: Path, earlier: Collection[str]) -> None:
        """A picture that the files do not mention keeps the objects that it has. A new one has none."""
        pictures = [Found(Path(record.path), Path(record.relative)) for record in self.named]
        given, manifest = GivenObjects(path, pictures, self.request.reading), self.manifest
        names = manifest.names("coco", "polygons", "labelme", "yolo")
        untouched = {os.path.realpath(manifest.path(name)) for name in names if manifest.is_intact(name)}

        def take(record: PictureRecord) -> None:
            if (file := given.file_of(record.path)) is None and record.key in earlier:
                return
            if file is not None and os.path.realpath(file) in untouched and self._is_current(record):
                return
            try:
                check_count(given.count(record.path))
                windows = [window_around(mask, sure, number) for number, mask, sure in given.masks(record.path)]
            except (TooManyObjects, UnreadablePicture) as error:
                self.errors[record] = error
                return
            content = pack_windows(windows)
            record.objects = f"{HIDDEN}/{hashlib.sha256(content).hexdigest()[:32]}.given.npz"
            record.flags["detector"], self._given[record.objects] = None, content

        in_threads(take, self.named, "Objects")
        self.others += [record for record in self.named if record in self.errors]
        self.named = [record for record in self.named if record not in self.errors]

    def _fit_levels(self) -> None:
        """A level that was asked of an earlier model may be one that this model lacks."""
        for record in self.stale:
            if "factors" not in self.request.flags and record.flags.get("factors") not in self.models.model.level_sizes:
                record.flags.pop("factors", None)

    def will_be_made(self, record: PictureRecord) -> dict[str, Any]:
        settings = settings_of(self.models[record.flags]) | record.flags
        return settings | {"model": self.models.facts()["model"], "weights": self.models.weights}

    def _one_meaning(self) -> str | None:
        stale, problems = set(self.stale), self.catalogue.problems
        others = [record for record in self.others if self.catalogue.place(record.path) not in problems]
        made = {
            record: self.will_be_made(record) if record in stale else self.folder.made(record) for record in self.named
        }
        made |= {record: self.folder.made(record) for record in filter(self.folder.has_result, others)}
        if not made:
            return None
        first = made[self.stale[0]] if self.stale else next(iter(made.values()))
        if not (odd := [record for record in made if any(made[record].get(key) != first.get(key) for key in CAUSES)]):
            return meaning_of(first)
        cause = next(CAUSES[key] for key in CAUSES if made[odd[0]].get(key) != first.get(key))
        lost = len(set(odd) & set(self.lost))
        raise XtraError(
            f"{len(odd)} result(s) in {self.manifest.folder} have {cause}, so its tables would hold parts of two "
            f"meanings: {some([record.path for record in odd], 3)}. Name those pictures too, with the same --model, "
            "--factors and --names, or choose another folder."
            + f" {lost} of them cannot be found, and --prune would remove their results."
            * (lost > 0)
        )

    def _check_classes(self) -> None:
        """YOLO's lines hold only numbers, so the user's corrections mean what data.yaml says."""
        manifest, entry = self.manifest, self.manifest.entries.get(drafts.YOLO_NAMES)
        if entry is None or not self.stale or self.meaning is None or manifest.overwrite:
            return
        if entry.made_from == drafts.classes_of(self.models[self.stale[0].flags].legend.names, self.meaning):
            return
        lines = [name for name in manifest.names("yolo") if name.endswith(".txt") or name == drafts.YOLO_NAMES]
        if edited := [str(manifest.folder / name) for name in lines if is_edited(self.catalogue, name)]:
            raise XtraError(
                f"You have edited {some(edited, 3)}, and this run would give their class numbers another meaning. "
                f"Move {manifest.folder / 'yolo'} away, or choose another folder."
            )

    def _checked_distances(self) -> list[Distance]:
        typed, formats = self.request.distances, {"tps", "dlc"} & set(self.request.extras)
        names: Sequence[str] = []
        if self.named and (typed or formats):
            made = self.models[self.stale[0].flags] if self.stale else self.folder.result_of(self.named[0])
            if not (names := made.landmark_names) and formats:
                raise XtraError(f"--{min(formats)} needs a model with landmarks. See `xtra fit --landmarks`.")
        return distances_among(typed, names) or self.manifest.facts.get("distances", [])

    def _prune(self) -> None:
        """Their visible files go with `follow_names`."""
        for record in self._gone:
            del self.catalogue.records[record.key]
        say(f"Removed {len(self.lost)} result(s) that had lost their picture.")
        self.lost = []

    def _give_names(self) -> None:
        """A new picture in an earlier one's place has its name, unless the user has edited files of that name."""
        catalogue, records = self.catalogue, self.catalogue.records.values()
        waiting = [record for record in records if not record.name]
        places = {catalogue.place(record.path) for record in waiting}
        if replaced := [each for each in self.others if each.name and catalogue.place(each.path) in places]:
            edited = {entry.note[0] for name, entry in catalogue.picture_files() if is_edited(catalogue, name)}
            taken = {fold(record.stem) for record in records}
            for record in replaced:
                if not record.is_replaced and record.key not in edited:
                    step_aside(record, taken)
        give_names(waiting, {record.name: record.stem for record in records if record.name})

    def _give_up_damaged(self) -> None:
        """The tables are then the last trace of those results, so they become the user's."""
        entries = self.manifest.entries
        unusable = [each for each in self.others if self.catalogue.made(each) and not self.folder.has_result(each)]
        for record in unusable:
            if entries.pop(record.result_name, None) is None:
                del entries[record.stem + LABELS].made_from["made"]
        if unusable:
            for name in self.manifest.names(*TABLES):
                del entries[name]

    def commit(self) -> None:
        """Save what was decided."""
        manifest, catalogue = self.manifest, self.catalogue
        manifest.sweep()
        migrate(catalogue)
        for name, content in self._given.items():
            if not manifest.is_intact(name):
                with manifest.writing(name, "given") as path:
                    path.write_bytes(content)
        if self.request.prune:
            self._prune()
        self._give_up_damaged()
        self._give_names()
        if self.stale or self.models.typed:
            manifest.facts |= self.models.facts()
        flags = (self.stale or self.named)[0].flags if self.named else {}
        kept = {key: value for key, value in manifest.facts.get("flags", {}).items() if key in flags or not self.named}
        manifest.facts |= {"flags": kept | dict(self.request.flags), "pending": sorted(self.extras)}
        if self._distances:
            manifest.facts["distances"] = self._distances
        catalogue.save()

        follow_names(catalogue)
        in_use = {name for record in catalogue.records.values() for name in (record.result_name, record.objects)}
        for name in set(manifest.names("result", "given")) - in_use:
            manifest.remove(name)
        manifest.save()
