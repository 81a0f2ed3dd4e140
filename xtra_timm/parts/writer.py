"""Bringing results up to date. Threads decode, refine and write while the model runs."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .._progress import progress, say
from .._version import __version__
from ..data.pictures import load_picture
from ..errors import UnreadablePicture, XtraError
from ..models.fingerprint import fingerprint
from ..models.loading import lasting_name
from . import crops
from .flow import ahead, worker_pool
from .ledger import Ledger
from .predictor import PartPredictor, Prepared, Reading
from .results import Result


class _Task(NamedTuple):
    result: Result
    record: dict[str, Any]


class Writer:
    """Writes one predictor's results. Afterwards `kept` counts those that were current, and `failed` has the unread."""

    def __init__(self, predictor: PartPredictor, model: str, folder: Path, extras: set[str], ledger: Ledger) -> None:
        self.predictor, self.folder, self.extras, self.ledger = predictor, folder, extras, ledger
        count = len(predictor.legend.names)
        if count > 256:
            raise XtraError(f"A palette PNG holds 256 labels, and this level has {count} factors.")
        weights, fast, arrays = fingerprint(predictor.model), predictor.fast, "arrays" in extras
        self.settings = f"{__version__} {weights} {tuple(predictor.preprocess)} {predictor.precision} factors={count}"
        self.settings += " fast" * fast
        self.ledger_settings = f"{self.settings} {arrays=}"
        self.facts = {"model": lasting_name(model), "weights": weights, "size": predictor.size, "factors": count}
        self.facts |= {"fast": fast}
        self.kept, self.failed = 0, set[Result]()

    def _load(self, result: Result) -> tuple[_Task, Prepared] | UnreadablePicture | None:
        """None for a result that is current."""
        try:
            if not self.ledger.vouches(result, self.ledger_settings):
                record = result.record(self.settings)
                if not result.is_current(record, "arrays" in self.extras):
                    return _Task(result, record), self.predictor.prepare(load_picture(result.source))
        except UnreadablePicture as error:
            if result.source.is_file() and os.access(result.source, os.R_OK):
                result.remove()  # it is of what the file held before
            return error
        self._write_crops(result)
        return None

    def _save(self, item: tuple[_Task, Prepared, Reading]) -> None:
        (result, record), prepared, reading = item
        prediction = self.predictor.finish(prepared, reading)
        result.save(prediction, self.predictor.level, record, self.facts, "arrays" in self.extras)
        self._write_crops(result)

    def _write_crops(self, result: Result) -> None:
        if "crops" in self.extras:
            crops.write_crops(result, self.folder)

    def update(self, results: Sequence[Result], workers: int) -> None:
        with worker_pool(workers) as pool:
            limit = workers + self.predictor.batch_size

            def stale() -> Iterator[tuple[_Task, Prepared]]:
                for result, loaded in zip(progress(results, "Parts"), ahead(pool, self._load, results, limit)):
                    if loaded is None:
                        self.kept += 1
                    elif isinstance(loaded, UnreadablePicture):
                        say(str(loaded))
                        self.failed.add(result)
                    else:
                        yield loaded

            for _ in ahead(pool, self._save, self.predictor.read_all(stale()), limit):
                pass
