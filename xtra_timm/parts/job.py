"""The job of `xtra parts`: every picture's result, then the gallery. Under torchrun the ranks share the pictures."""

import os
from collections.abc import Collection, Sequence
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from .._files import PARTIAL_PREFIX
from .._progress import progress, say
from .._version import __version__
from ..data.discovery import find_pictures
from ..data.pictures import load_picture
from ..errors import UnreadablePicture, XtraError, require
from ..models.device import resolve_device
from ..models.fingerprint import fingerprint
from ..models.int8 import quantize
from ..models.loading import lasting_name
from ..training.ranks import locked_by_first
from . import crops, gallery, tables
from .pages import check_ours, is_ours
from .predictor import PartPredictor
from .results import Result, plan_results
from .search import forget_index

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


class _Writer:
    """Brings one result at a time up to date."""

    def __init__(self, predictor: PartPredictor, model: str, int8: bool, folder: Path, extras: set[str]) -> None:
        self.predictor, self.folder, self.extras = predictor, folder, extras
        count, preprocess = len(predictor.legend.names), predictor.preprocess
        if count > 256:
            raise XtraError(f"A palette PNG holds 256 labels, and this level has {count} factors.")
        weights = fingerprint(predictor.model)
        self.settings = f"{__version__} {weights} {tuple(preprocess)} int8={int8} factors={count}"
        self.facts = {"model": lasting_name(model), "weights": weights, "size": preprocess.size, "factors": count}
        if int8:
            quantize(predictor.model)

    def update(self, result: Result) -> bool:
        """Whether the model had to run."""
        arrays, picture = "arrays" in self.extras, None
        try:
            record = result.record(self.settings)
            if not result.is_current(record, arrays):
                picture = load_picture(result.source)
                result.save(self.predictor.predict(picture), self.predictor.level, record, self.facts, arrays)
        except UnreadablePicture:
            if result.source.is_file() and os.access(result.source, os.R_OK):
                result.remove()  # it is of what the file held before
            raise
        if "crops" in self.extras:
            crops.write_crops(result, self.folder, picture)
        return picture is not None


def _finish(folder: Path, done: Sequence[Result], writer: _Writer, model: str) -> Path:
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
    title = f"{len(done)} pictures, {model}, size {predictor.preprocess.size}"
    return gallery.write_gallery(folder, done, title, named=predictor.model.part_names is not None)


def write_parts(
    inputs: Sequence[str],
    folder: Path,
    *,
    model: str,
    size: int,
    device: str | None,
    factors: int | None,
    int8: bool,
    extras: Collection[str],
) -> int:
    """Returns the number of pictures that could not be read. `extras` are among `EXTRAS`."""
    with locked_by_first(folder):
        wanted = _check_output(folder, extras)
        results = plan_results(find_pictures(inputs), folder)
        predictor = PartPredictor(model, size, _rank_device(device or ("cpu" if int8 else None)), factors=factors)
        writer = _Writer(predictor, model, int8, folder, wanted)
        rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        if ranks > 1:
            dist.init_process_group("gloo", timeout=timedelta(days=7))  # a rank may wait long for the others
            dist.barrier()  # every rank names the results before any is written
        if rank == 0:
            forget_index(folder)

        failed, kept = torch.zeros(len(results), dtype=torch.uint8), 0
        for i in progress(range(rank, len(results), ranks), "Parts"):
            try:
                kept += not writer.update(results[i])
            except UnreadablePicture as error:
                say(str(error))
                failed[i] = 1
        if ranks > 1:
            dist.all_reduce(failed)
            dist.destroy_process_group()
        if rank > 0:
            return 0  # a failure here would make torchrun stop the first rank before it writes the gallery

        done = [result for result, bad in zip(results, failed.tolist()) if not bad]
        summary = f"{len(done)} picture(s)" + (f", {kept} already done" if kept and ranks == 1 else "")
        summary += f"; {len(results) - len(done)} unreadable" if failed.any() else ""
        say(summary + (f". Open {_finish(folder, done, writer, model)}" if done else ""))
        return len(results) - len(done)
