"""The job of `xtra parts`: every picture's result, then the gallery. Under torchrun the ranks share the pictures."""

import os
from collections.abc import Collection, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from .._files import PARTIAL_PREFIX
from .._progress import say
from .._version import __version__
from ..data.discovery import find_pictures
from ..data.pictures import load_picture
from ..errors import UnreadablePicture, XtraError, require
from ..models.device import resolve_device
from ..models.loading import ModelSource, is_registered, open_model
from ..training.ranks import locked_by_first
from . import crops, gallery, tables
from .ledger import Ledger, signature
from .pages import check_ours, is_ours
from .predictor import PartPredictor
from .results import Result, plan_results
from .search import forget_index
from .writer import Writer

EXTRAS = ("arrays", "csv", "coco", "crops")
TABLES = {"csv": tables.CSV, "coco": tables.COCO}


def _check_output(folder: Path, extras: Collection[str]) -> set[str]:
    """The extras to write: those asked for, and tables that an earlier run left, which would otherwise go stale."""
    check_ours(folder / gallery.PAGE)
    wanted = set(extras)
    for extra, name in TABLES.items():
        if extra in extras:
            check_ours(folder / name, tables.MARKS[name])
        elif is_ours(folder / name, tables.MARKS[name]):
            wanted.add(extra)
    if "coco" in wanted:
        require("pycocotools.mask", "eval")
    if "crops" in wanted and (folder / crops.FOLDER).is_file():
        raise XtraError(f"{folder / crops.FOLDER} is a file, and the cut-outs need that name.")
    return wanted


def _rank_device(device: str | None) -> torch.device:
    resolved = resolve_device(device)
    if resolved.type == "cuda" and resolved.index is None and "LOCAL_RANK" in os.environ:
        return resolve_device(f"cuda:{os.environ['LOCAL_RANK']}")
    return resolved


def _default_workers(device: torch.device) -> int:
    """On a CPU the model is the slow step, and each worker may hold a large picture."""
    cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(1, min(cores, 2 if device.type == "cpu" else 8))


def _quickly_opened(model: str) -> ModelSource:
    """Spares a shipped model its random start. timm records that argument, so such a model must not reach a user."""
    return open_model(model, weight_init="skip").model if model.startswith("xtra_") and is_registered(model) else model


def _still_unreadable(paths: Sequence[Path]) -> list[str] | None:
    """Why each picture cannot be read; None if one now can."""
    reasons = []
    for path in paths:
        try:
            load_picture(path)
        except UnreadablePicture as error:
            reasons.append(str(error))
        else:
            return None
    return reasons


def _report(folder: Path, done: int, kept: int, failed: int) -> int:
    summary = f"{done} picture(s)" + f", {kept} already done" * (kept > 0) + f"; {failed} unreadable" * (failed > 0)
    say(summary + (f". Open {folder / gallery.PAGE}" if done else ""))
    return failed


def _finish(folder: Path, done: Sequence[Result], writer: Writer, model: str) -> list[Path]:
    """Write the files that cover all the results. Returns them, and the cut-outs."""
    for parent in {folder, *(result.stem.parent for result in done), *(folder / crops.FOLDER).glob("**/")}:
        for leftover in parent.glob(PARTIAL_PREFIX + "*"):  # from a run that was killed
            if leftover.is_file():
                leftover.unlink(missing_ok=True)
    crops.remove_stale_crops(folder)
    predictor = writer.predictor
    if "csv" in writer.extras:
        tables.write_csv(folder, done)
    if "coco" in writer.extras:
        tables.write_coco(folder, done, predictor.legend)
    title = f"{len(done)} pictures, {model}, size {predictor.size}" + ", fast" * predictor.fast
    page = gallery.write_gallery(folder, done, title, named=predictor.model.part_names is not None)
    return [page, *(folder / name for name in TABLES.values()), *(folder / crops.FOLDER).rglob("*" + crops.SUFFIX)]


def write_parts(
    inputs: Sequence[str],
    folder: Path,
    *,
    model: str,
    device: str | None,
    batch_size: int | None,
    workers: int | None,
    extras: Collection[str],
    **settings: Any,
) -> int:
    """Returns the number of pictures that could not be read.

    `extras` are among `EXTRAS`, and `settings` are the other arguments of `PartPredictor`.
    """
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    with locked_by_first(folder):
        wanted = _check_output(folder, extras)
        place = _rank_device(device or ("cpu" if settings.get("precision") == "int8" else None))
        request = settings | {"version": __version__, "on": place.type, "extras": sorted(wanted)}
        ledger = Ledger(inputs, folder, request, model)
        # Ranks on several machines might disagree about the ledger, and then wait for each other.
        if ranks == 1 and ledger.covers() and (reasons := _still_unreadable(ledger.unreadable)) is not None:
            for reason in reasons:
                say(reason)
            return _report(folder, ledger.done, ledger.done, len(reasons))

        pictures = find_pictures(inputs)
        results, signatures = plan_results(pictures, folder), [signature(found.path) for found in pictures]
        predictor = PartPredictor(_quickly_opened(model), device=place, batch_size=batch_size, **settings)
        writer = Writer(predictor, model, folder, wanted, ledger)
        if ranks > 1:
            dist.init_process_group("gloo", timeout=timedelta(days=7))  # a rank may wait long for the others
            dist.barrier()  # every rank names the results before any is written
        if rank == 0:
            forget_index(folder)
        writer.update(results[rank::ranks], workers or _default_workers(place))
        failed = torch.tensor([result in writer.failed for result in results], dtype=torch.uint8)
        if ranks > 1:
            dist.all_reduce(failed)
            dist.destroy_process_group()
        if rank > 0:
            return 0  # a failure here would make torchrun stop the first rank before it writes the gallery

        done = {result: before for result, before, bad in zip(results, signatures, failed.tolist()) if not bad}
        if done:
            ledger.write(pictures, writer.ledger_settings, done, _finish(folder, list(done), writer, model))
        return _report(folder, len(done), writer.kept if ranks == 1 else 0, len(results) - len(done))
