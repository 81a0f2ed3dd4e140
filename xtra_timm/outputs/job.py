"""The job of `xtra parts`. Ranks share the pictures, and so do the threads of each."""

import math
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from ..errors import TooManyObjects, UnreadablePicture, XtraError, some
from ..io.discovery import find_pictures
from ..io.flow import ahead, worker_pool
from ..io.manifest import Manifest, digest
from ..io.pictures import load_picture
from ..io.progress import in_threads, progress, say, warn
from ..parts.encode import Features
from ..parts.legend import Legend
from ..parts.predictor import PartPredictor
from ..parts.window import Window
from ..training import ranks
from . import gallery
from .catalogue import PictureRecord
from .folder import ROLES, ResultFolder, report_kept
from .picture_files import PictureFiles, remove_outdated
from .plan import Plan, Request
from .predictors import Predictors
from .saved import unpack_windows
from .stored import open_results

MAX_WORKERS = 8  # by default, as each may hold a large picture
UNREADABLE, REFUSED = "cannot be read", "has too many objects"
Loaded = tuple[PictureRecord, Image.Image, list[Window] | None]  # with the objects that were given


def _default_workers(device: torch.device) -> int:
    """On a CPU, so many that they share torch's threads evenly."""
    if device.type == "cpu":
        return torch.get_num_threads() // math.ceil(torch.get_num_threads() / MAX_WORKERS)
    return max(1, min((os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), MAX_WORKERS))


def _reported(record: PictureRecord, error: XtraError) -> str:
    is_refused = isinstance(error, TooManyObjects)
    say(f"{record.path}: " * is_refused + str(error))
    return REFUSED if is_refused else UNREADABLE


class Work:
    """One rank's share.

    Attributes:
        problems: By its record's key, why a picture has failed.
    """

    def __init__(self, folder: ResultFolder, extras: Collection[str]) -> None:
        self.folder, self.extras = folder, extras
        self.problems: dict[str, str] = {}
        self._legends: dict[str, Legend] = {}

    def _files(self, record: PictureRecord) -> PictureFiles:
        return PictureFiles(self.folder, record, self.extras, self._legends)

    def complete(self, records: Sequence[PictureRecord]) -> None:
        """Write the files that current results lack."""

        def update(record: PictureRecord) -> None:
            try:
                self._files(record).update()
            except UnreadablePicture as error:
                self.problems[record.key] = _reported(record, error)

        # A thread costs more than these few looks at the disk.
        in_threads(update, [record for record in records if not self._files(record).are_current()], "Files")

    def _load(self, record: PictureRecord) -> Loaded | None:
        manifest, given = self.folder.manifest, None
        try:
            if record.objects is not None:
                if not manifest.is_intact(record.objects):
                    raise UnreadablePicture(f"The objects given for {record.path} are lost. Give --objects again.")
                given = unpack_windows(manifest.path(record.objects).read_bytes())
            return record, load_picture(record.path), given
        except UnreadablePicture as error:
            self.problems[record.key] = _reported(record, error)
            return None

    def predict(
        self, predictor: PartPredictor, records: Sequence[PictureRecord], made: dict[str, Any], workers: int
    ) -> None:
        """`made` is what all these results are made from."""
        encoder = predictor.encoder

        def finish(loaded: Loaded, features: Features | None = None) -> None:
            record, picture, given = loaded
            try:
                parts = predictor.predict(picture, given, features)
            except TooManyObjects as error:
                self.problems[record.key] = _reported(record, error)
            else:
                self._files(record).save(parts, picture, made | {"picture": record.sha256, "objects": record.objects})

        def all_steps(record: PictureRecord) -> None:
            if loaded := self._load(record):
                finish(loaded)

        def for_a_batch(record: PictureRecord) -> Any:
            loaded = self._load(record)
            return loaded and (loaded, encoder.pixels(loaded[1]), loaded[1].size)

        workers, limit = max(1, min(workers, len(records))), workers + encoder.batch_size
        # Cores gain far more from a picture each than from sharing one. A GPU is fed by one thread, in batches.
        is_side_by_side = predictor.device.type == "cpu" and encoder.batch_size == 1
        cores_each = max(1, torch.get_num_threads() // workers) if is_side_by_side else 1
        with worker_pool(workers, cores_each) as pool, closing(progress(records, "Parts")) as counted:
            if is_side_by_side:
                work: Iterable[Any] = zip(counted, ahead(pool, all_steps, records, limit))
            else:
                inputs = (each for _, each in zip(counted, ahead(pool, for_a_batch, records, limit)) if each)
                work = ahead(pool, lambda each: finish(*each), encoder.in_batches(inputs), limit)
            for _ in work:
                pass


def _groups(plan: Plan) -> list[tuple[list[str], dict[str, Any]]]:
    """The keys of the records that share a predictor, and what their results will be made from."""
    groups = defaultdict(list)
    for record in plan.stale:
        groups[digest(record.flags)].append(record)
    return [([record.key for record in group], plan.will_be_made(group[0])) for group in groups.values()]


def _note_problems(plan: Plan, problems: dict[PictureRecord, str]) -> None:
    """For the gallery. A note lasts until its file is read, or has gone."""
    catalogue = plan.catalogue
    for record in plan.named:
        catalogue.problems.pop(catalogue.place(record.path), None)
    for record, problem in problems.items():
        catalogue.problems[catalogue.place(record.path)] = f"{record.name or record.relative} {problem}."
    catalogue.problems = {at: text for at, text in catalogue.problems.items() if os.path.lexists(os.path.join(*at))}


def _report(plan: Plan, listed: Sequence[PictureRecord], done: Sequence[PictureRecord]) -> None:
    manifest, catalogue = plan.manifest, plan.catalogue
    report_kept(manifest, *ROLES)
    if empty := [record.name for record in done if not manifest.entries[record.result_name].note["objects"]]:
        warn(f"No object was found in {len(empty)} picture(s): {some(empty, 20)}.")
    if "measures" in plan.extras and 0 < len(bare := [each.name for each in listed if not each.scale]) < len(listed):
        warn(f"{len(bare)} picture(s) have no --scale, so their rows are in pixels: {some(bare, 5)}.")
    absent = set(plan.others) - set(listed)
    if names := sorted(each.name for each in absent if catalogue.place(each.path) not in catalogue.problems):
        warn(f"{len(names)} picture(s) are not in the tables until you name them again: {some(names, 5)}.")
    if plan.lost:
        names = sorted(record.name for record in plan.lost)
        say(f"{len(names)} result(s) have lost their picture: {some(names, 5)}. They stay until you pass --prune.")


def _finish(plan: Plan, problems: dict[PictureRecord, str]) -> None:
    folder, manifest = plan.folder, plan.manifest
    done = [record for record in plan.named if record not in problems]
    _note_problems(plan, problems)
    remove_outdated(folder, done)
    listed = folder.with_results(plan.meaning)
    folder.describe(listed, plan.extras)
    del manifest.facts["pending"]
    plan.catalogue.save()
    _report(plan, listed, done)
    kept = len(set(done) - set(plan.stale))
    failed, refused = map(list(problems.values()).count, (UNREADABLE, REFUSED))
    summary = f"{len(listed)} picture(s)" + f", {kept} already done" * (kept > 0)
    summary += f"; {failed} unreadable" * (failed > 0) + f"; {refused} refused" * (refused > 0)
    say(summary + f". Open {manifest.path(gallery.PAGE)}" * bool(listed))


def write_parts(
    inputs: Sequence[str],
    out: Path,
    request: Request,
    *,
    model: str | None = None,
    device: str | None = None,
    batch_size: int | None = None,
    workers: int | None = None,
    overwrite: bool = False,
) -> int:
    """Bring the named pictures' results up to date, in a folder that may hold others. Returns how many failed."""
    with ranks.locked_by_first(out), ranks.joined_on_cpu():
        shared = None
        if ranks.rank() == 0:
            pictures = find_pictures(inputs) if inputs else []
            folder = ResultFolder(open_results(out, overwrite))
            models = Predictors(folder.manifest, model, device, batch_size)
            plan = Plan(folder, pictures, request, models)
            plan.commit()
            problems = {record: _reported(record, error) for record, error in plan.errors.items()}
            shared = _groups(plan), plan.extras, models.device
        groups, extras, device = ranks.from_all(shared)[0]
        if ranks.rank() > 0:
            folder = ResultFolder(Manifest(out, overwrite))
            models = Predictors(folder.manifest, model, device, batch_size)
        work, records = Work(folder, extras), folder.catalogue.records
        for keys, made in groups:
            if own := [records[key] for key in keys[ranks.rank() :: ranks.world_size()]]:
                predictor = models[own[0].flags]
                work.predict(predictor, own, made, workers or _default_workers(predictor.device))
        if ranks.rank() == 0:
            stale = set(plan.stale)
            work.complete([record for record in plan.named if record not in stale])
        by_rank = ranks.from_all(work.problems)
        if ranks.rank() > 0:
            return 0  # a failure here would make torchrun stop the first rank before it writes the gallery
        folder.manifest.replay()
        problems |= {records[key]: problem for each in by_rank for key, problem in each.items()}
        _finish(plan, problems)
    return len(problems)
