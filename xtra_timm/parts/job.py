"""The job of `xtra parts`: every picture's result, then the gallery. Under torchrun the ranks share the pictures."""

import os
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from .._files import PARTIAL_PREFIX
from .._progress import progress, say
from .._version import __version__
from ..data.discovery import find_pictures
from ..data.pictures import load_picture
from ..errors import UnreadablePicture, XtraError
from ..models.device import resolve_device
from ..models.fingerprint import fingerprint
from ..models.int8 import quantize
from .gallery import MARK, write_gallery
from .predictor import PartPredictor
from .results import Result, plan_results


def _check_output(folder: Path) -> None:
    page = folder / "index.html"
    if folder.exists() and not folder.is_dir():
        raise XtraError(f"{folder} is a file; the output must be a folder.")
    if page.exists():
        with page.open("rb") as file:
            if MARK not in file.read(1000):
                raise XtraError(f"{page} is not a gallery of ours, and would be lost. Choose another folder.")


def _rank_device(device: str | None) -> torch.device:
    resolved = resolve_device(device)
    if resolved.type == "cuda" and resolved.index is None and "LOCAL_RANK" in os.environ:
        return resolve_device(f"cuda:{os.environ['LOCAL_RANK']}")
    return resolved


def _write_result(result: Result, predictor: PartPredictor, settings: str, arrays: bool) -> bool:
    """Whether there was anything to do."""
    record = result.record(settings)
    if result.is_current(record, arrays):
        return False
    picture = load_picture(result.source)
    result.save(picture, predictor.predict(picture), record, arrays)
    return True


def write_parts(
    inputs: Sequence[str], folder: Path, *, model: str, size: int, device: str | None, arrays: bool, int8: bool
) -> int:
    """Returns the number of pictures that could not be read."""
    _check_output(folder)
    results = plan_results(find_pictures(inputs), folder)
    predictor = PartPredictor(model, size, _rank_device(device or ("cpu" if int8 else None)))
    if predictor.model.num_factors > 256:
        raise XtraError(f"A palette PNG holds 256 labels; the model has {predictor.model.num_factors} factors.")
    settings = f"{__version__} {fingerprint(predictor.model)} {tuple(predictor.preprocess)} int8={int8}"
    if int8:
        quantize(predictor.model)
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if ranks > 1:
        dist.init_process_group("gloo", timeout=timedelta(days=7))  # a rank may wait long for the others
        dist.barrier()  # every rank names the results before any is written

    failed = torch.zeros(len(results), dtype=torch.uint8)
    kept = 0
    for i in progress(range(rank, len(results), ranks), "Parts"):
        try:
            kept += not _write_result(results[i], predictor, settings, arrays)
        except UnreadablePicture as error:
            say(str(error))
            failed[i] = 1
    if ranks > 1:
        dist.all_reduce(failed)
        dist.destroy_process_group()
    if rank > 0:
        return 0  # a failure here would make torchrun stop the first rank before it writes the gallery

    done = [result for result, bad in zip(results, failed.tolist()) if not bad]
    for parent in {result.stem.parent for result in done}:
        for leftover in parent.glob(PARTIAL_PREFIX + "*"):  # from a run that was killed
            if leftover.is_file():
                leftover.unlink(missing_ok=True)
    summary = f"{len(done)} picture(s)" + (f", {kept} already done" if kept and ranks == 1 else "")
    summary += f"; {len(results) - len(done)} unreadable" if failed.any() else ""
    if done:
        title = f"{len(done)} pictures, {model}, size {size}"
        summary += f". Open {write_gallery(folder, progress(done, 'Gallery'), predictor.model.num_factors, title)}"
    say(summary)
    return len(results) - len(done)
