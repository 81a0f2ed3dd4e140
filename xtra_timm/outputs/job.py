"""The job of `xtra parts`. Ranks share the pictures, and so do the threads of each."""

import math
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

from ..annotations.objects import GivenObjects
from ..annotations.records import Reading as LabelReading
from ..errors import TooManyObjects, UnreadablePicture, XtraError, some
from ..io.discovery import Found, find_pictures
from ..io.flow import ahead, worker_pool
from ..io.manifest import Manifest, digest, file_hash
from ..io.pictures import content_hash, load_picture
from ..io.progress import progress, say, warn
from ..models.device import resolve_device
from ..models.loading import ModelSource, is_registered, lasting_name, open_model, public_name
from ..parts.encode import Prepared
from ..parts.predictor import PartPredictor, Reading
from ..parts.window import check_count, window_around
from ..training import ranks
from . import crops, gallery
from .folder import DRAFTS, KINDS, OBJECTS, ResultFolder, extras_of, report_kept, settings_of
from .sources import LABELS, Source, give_names
from .stored import is_same_model, open_results

MAX_WORKERS = 8  # by default, as each may hold a large picture
CAUSES = {"method": "the version of xtra-timm", "weights": "the model", "size": "the size", "factors": "the level"}
CAUSES |= {"objects": "--objects", "outline": "--outline", "names": "--names"}


def _rank_device(device: str | None) -> torch.device:
    resolved = resolve_device(device)
    if resolved.type == "cuda" and resolved.index is None and "LOCAL_RANK" in os.environ:
        return resolve_device(f"cuda:{os.environ['LOCAL_RANK']}")
    return resolved


def _default_workers(device: torch.device) -> int:
    """On a CPU, so many that they share torch's threads evenly."""
    if device.type == "cpu":
        return torch.get_num_threads() // math.ceil(torch.get_num_threads() / MAX_WORKERS)
    return max(1, min((os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), MAX_WORKERS))


def _without_random_start(model: str) -> ModelSource:
    """That saves a shipped model a second. timm records the argument, so such a model must not reach a user."""
    return open_model(model, weight_init="skip").model if model.startswith("xtra_") and is_registered(model) else model


def _prepare(predictor: PartPredictor, path: str, given: GivenObjects | None) -> Prepared:
    picture = load_picture(path)
    if given is None:
        return predictor.encoder.prepare(picture)
    check_count(given.count(path))
    return predictor.encoder.prepare(picture, [window_around(mask, sure, n) for n, mask, sure in given.masks(path)])


def _update(
    output: ResultFolder, predictor: PartPredictor, sources: Sequence[Source], given: GivenObjects | None, workers: int
) -> dict[str, str]:
    """Bring these pictures' files up to date. Returns "kept", "failed" or "refused" for each stem not made anew."""
    outcomes = {}

    def fail(source: Source, error: XtraError) -> None:
        is_refused = isinstance(error, TooManyObjects)
        say(f"{source.path}: " * is_refused + str(error))
        outcomes[source.stem] = "refused" if is_refused else "failed"

    def load(source: Source) -> Prepared | None:
        try:
            if not output.is_current(source):
                return _prepare(predictor, source.path, given)
            output.save_crops(source)
            outcomes[source.stem] = "kept"
        except (UnreadablePicture, TooManyObjects) as error:
            fail(source, error)
        return None

    def save(item: tuple[Source, Prepared, Reading]) -> None:
        source, prepared, reading = item
        output.save(source, prepared, predictor.finish(prepared, reading), predictor.level)
        output.save_crops(source)

    def through_model(loaded: Iterable[tuple[Source, Prepared | None]]) -> Iterator[tuple[Source, Prepared, Reading]]:
        stale = ((source, prepared) for source, prepared in loaded if prepared is not None)
        for source, prepared, scan in predictor.scan(stale):
            try:
                yield source, prepared, predictor.read(prepared, scan)
            except TooManyObjects as error:
                fail(source, error)

    def all_steps(source: Source) -> None:
        for item in through_model([(source, load(source))]):
            save(item)

    # A thread costs more than these few looks at the disk.
    outcomes |= {source.stem: "kept" for source in sources if output.is_current(source) and output.has_crops(source)}
    sources = [source for source in sources if source.stem not in outcomes]
    workers, limit = max(1, min(workers, len(sources))), workers + predictor.batch_size
    # Cores gain far more from a picture each than from sharing one. A GPU is fed by one thread, in batches.
    is_side_by_side = predictor.device.type == "cpu" and predictor.batch_size == 1
    cores_each = max(1, torch.get_num_threads() // workers) if is_side_by_side else 1
    with worker_pool(workers, cores_each) as pool, closing(progress(sources, "Parts")) as counted:
        if is_side_by_side:
            work: Iterable[Any] = zip(counted, ahead(pool, all_steps, sources, limit))
        else:
            loaded = zip(counted, ahead(pool, load, sources, limit))
            work = ahead(pool, save, through_model(loaded), limit)
        for _ in work:
            pass
    return outcomes


def _plan(
    output: ResultFolder, pictures: Sequence[Found], scale: float | None
) -> tuple[list[Source], list[Source], list[Source]]:
    """The pictures to bring up to date, those that cannot be reached, and the named ones that cannot be opened."""
    manifest = output.manifest
    named, here, away = output.sources.with_named(pictures)
    for source in named:
        source.scale = scale or source.scale
    away = [source for source in away if manifest.path(source.stem + LABELS).exists()]
    if output.sources.gone:
        say(f"{output.sources.gone} picture(s) are gone or have changed, so their results will be removed.")
    unopened = [source for source in named if not source.sha256]
    for source in unopened:
        try:
            content_hash(Path(source.path))
        except UnreadablePicture as error:
            say(str(error))
    earlier = [manifest.entries[source.stem + LABELS].made_from for source in here]
    if changed := [made for made in earlier if made != {"picture": made["picture"], **output.settings}]:
        differing = {key for key, value in output.settings.items() if changed[0].get(key) != value}
        cause = next((word for key, word in CAUSES.items() if key in differing), "a setting")
        say(f"{len(changed)} other picture(s) in {manifest.folder} will be done again, as {cause} differed.")
    sources = [source for source in named if source.sha256] + here
    give_names(sources, {source.name: source.stem for source in away})
    return sources, away, unopened


def _still_valid(output: ResultFolder, predictor: PartPredictor, away: Sequence[Source]) -> list[Source]:
    """Those results of unreachable pictures that are whole, and have the same parts as the others."""
    manifest, valid = output.manifest, []
    same_model = {output.settings["weights"]: True, None: False}
    for source in away:
        made_from = manifest.entries[source.stem + LABELS].made_from
        if (weights := made_from.get("weights")) not in same_model:
            same_model[weights] = is_same_model(predictor.model, weights)
        same_parts = same_model[weights] and all(
            made_from.get(key) == output.settings[key] for key in ("factors", "names")
        )
        names = [name for name in (source.stem + LABELS, source.stem + OBJECTS) if name in manifest.entries]
        if same_parts and all(manifest.is_current(name, made_from) for name in names):
            valid.append(source)
    if away:
        folders = some(sorted({source.root for source in away}), 3)
        warn(f"{len(away)} picture(s) in {folders} cannot be reached. Their results stay until you delete their files.")
    if len(valid) < len(away):
        warn(f"{len(away) - len(valid)} of those are edited or have other parts, and are left out of the tables.")
    return valid


def _check_extras(manifest: Manifest, extras: Collection[str]) -> None:
    if (manifest.folder / gallery.FOLDER).is_file():
        raise XtraError(f"{manifest.folder / gallery.FOLDER} is a file, and the gallery needs that name for a folder.")
    for name, kind in {crops.FOLDER: "crops", crops.OBJECTS: "crops", **{kind: kind for kind in DRAFTS}}.items():
        if kind in extras and (manifest.folder / name).is_file():
            raise XtraError(f"{manifest.folder / name} is a file, and --{kind} needs that name for a folder.")


def write_parts(
    inputs: Sequence[str],
    folder: Path,
    *,
    model: str,
    device: str | None,
    workers: int | None,
    extras: Collection[str],
    overwrite: bool,
    scale: float | None = None,
    objects: Path | None = None,
    reading: LabelReading | None = None,
    **options: Any,
) -> int:
    """Add pictures to a folder of results, and bring all of it up to date. Returns how many failed.

    `extras` are among `EXTRAS`. `scale` is that of the pictures named now, in pixels for a millimetre. `objects` holds
    their boxes or masks, which are read as `reading` says. `options` are the other arguments of `PartPredictor`.
    """
    with ranks.locked_by_first(folder), ranks.joined_on_cpu():
        pictures = find_pictures(inputs) if ranks.rank() == 0 else []  # before a model is downloaded for them
        place = _rank_device(device or ("cpu" if options.get("precision") == "int8" else None))
        predictor = PartPredictor(_without_random_start(model), device=place, **options)
        if (count := len(predictor.legend.names)) > 256:
            raise XtraError(f"A palette PNG holds 256 labels, and this level has {count} factors.")
        settings, plan, given = settings_of(predictor), None, None
        if objects is not None:
            texts = [
                file for file in (objects, *sorted(objects.rglob("*"))) if file.suffix in (".json", ".txt", ".csv")
            ]
            settings["objects"] = digest([repr(reading), [(file.name, file_hash(file)) for file in texts]])
        if ranks.rank() == 0:
            manifest = open_results(folder, overwrite)
            output = ResultFolder(manifest, settings, extras_of(manifest, extras))
            _check_extras(manifest, output.extras)
            sources, away, unopened = _plan(output, pictures, scale)
            if objects is not None:
                given = GivenObjects(objects, [Found(Path(s.path), Path(s.relative)) for s in sources], reading)
            manifest.facts = {"model": lasting_name(model, folder), "typed_model": public_name(model), **settings}
            manifest.save()
            manifest.sweep()
            plan = sources, settings, output.extras, given
        sources, settings, extras, given = ranks.from_all(plan)[0]
        if ranks.rank() > 0:
            output = ResultFolder(Manifest(folder, overwrite), settings, extras)
        own = sources[ranks.rank() :: ranks.world_size()]
        by_rank = ranks.from_all(_update(output, predictor, own, given, workers or _default_workers(place)))
        if ranks.rank() > 0:
            return 0  # a failure here would make torchrun stop the first rank before it writes the gallery

        manifest.replay()
        outcomes = {stem: outcome for outcomes in by_rank for stem, outcome in outcomes.items()}
        done = [source for source in sources if outcomes.get(source.stem, "kept") == "kept"]
        listed = [*done, *_still_valid(output, predictor, away)]
        title = f"{len(listed)} pictures, {public_name(model)}, size {predictor.size}" + ", fast" * predictor.fast
        reasons = {"failed": "cannot be read", "refused": "has too many objects"}
        unread = [f"{source.relative} {reasons['failed']}." for source in unopened]
        unread += [f"{s.name} {reasons[outcomes[s.stem]]}." for s in sources if outcomes.get(s.stem) in reasons]
        output.finish(done, away, listed, title, sorted(unread))
    report_kept(manifest, *KINDS)
    kept, failed, refused = map(list(outcomes.values()).count, ("kept", "failed", "refused"))
    failed += len(unopened)
    summary = f"{len(listed)} picture(s)" + f", {kept} already done" * (kept > 0)
    summary += f"; {failed} unreadable" * (failed > 0) + f"; {refused} refused" * (refused > 0)
    say(summary + f". Open {manifest.path(gallery.PAGE)}" * bool(listed))
    return failed + refused
