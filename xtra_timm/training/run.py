"""A run's folder: its settings, its log and its checkpoints."""

import argparse
import dataclasses
import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image
from timm.utils import CheckpointSaver

from .._files import atomic_file, check_destination, check_replaceable, sync, write_text
from ..errors import XtraError, first_line
from ..models.checkpoints import FORMAT_VERSION, LAST, read_checkpoint

SETTINGS = "run.json"
LOG = "log.jsonl"
RESULTS = "results.json"
RESULTS_START = b'{\n  "format"'
JOBS_WITH_RESULTS = ("segment", "detect")
NUMBERED = re.compile(r"checkpoint-(0|[1-9][0-9]*)\.pth\.tar")
RESULTS_FORMAT = 1
OVERLAYS = "overlays"
SHEET = re.compile(OVERLAYS + r"/epoch-(0|[1-9][0-9]*)\.jpg")
SHEET_MARK = b"xtra"  # the JPEG's comment
TENSORBOARD = "tensorboard"
# What a resumed run may change: how it goes on, which is then reported, and how it is carried out.
MAY_STEER = ("lr", "min_lr", "clip_grad", "amp", "seed", "grad_accum_steps")
MAY_CHANGE = (
    *("epochs", "steps", "workers", "grad_checkpointing", "tf32", "compile", "max_skipped_steps"),
    *("log_interval", "tensorboard", "checkpoint_minutes", "keep_checkpoints"),
    *("probe", "probe_epochs", "probe_pictures"),
)


class SafeSaver(CheckpointSaver):
    """timm's saver deletes the last checkpoint before it renames the new one; this one always leaves a whole file."""

    def _replace(self, src: str, dst: str) -> None:
        sync(Path(src))
        os.replace(src, dst)

    def _save(self, save_path: str, *args: Any, **kwargs: Any) -> None:
        try:
            super()._save(save_path, *args, **kwargs)
        except BaseException as error:
            Path(save_path).unlink(missing_ok=True)
            if isinstance(error, RuntimeError | OSError):  # torch reports a full disk as either
                raise XtraError(f"Cannot write {save_path}; is the disk full? ({first_line(error)})") from error
            raise

    def save_last(self, epoch: int) -> None:
        """Replace the last checkpoint and add no numbered one. `epoch` is the last that has finished."""
        partial = os.path.join(self.checkpoint_dir, f"tmp{self.extension}")
        self._save(partial, epoch)
        self._replace(partial, os.path.join(self.checkpoint_dir, LAST))


def _as_recorded(settings: Any) -> dict[str, Any]:
    return json.loads(json.dumps(dataclasses.asdict(settings)))


def _json_object(content: bytes) -> dict[str, Any]:
    """Empty if the content is damaged, or is something else."""
    with suppress(ValueError):
        if isinstance(value := json.loads(content), dict):
            return value
    return {}


def _record_in(checkpoint: Path) -> dict[str, Any]:
    """Empty unless a run of ours wrote the checkpoint."""
    with suppress(XtraError):
        return getattr(read_checkpoint(checkpoint)["args"], "xtra", {})
    return {}


def _is_our_sheet(path: Path) -> bool:
    with suppress(OSError), Image.open(path) as picture:
        return picture.info.get("comment") == SHEET_MARK
    return False


def _earlier_record(folder: Path) -> dict[str, Any]:
    """The settings of the run in a folder. If run.json is damaged, the checkpoint still has them."""
    if not (folder / SETTINGS).is_file():
        return {}
    record = _json_object((folder / SETTINGS).read_bytes())
    record = record if {"format", "job"} <= record.keys() else _record_in(folder / LAST)
    if not record:
        raise XtraError(f"{folder / SETTINGS} is not from a run of xtra. Choose a new or empty folder.")
    return record


class Run:
    """Checks a folder at once, and changes it only in `begin`, when everything else has loaded.

    The caller holds the folder's lock. `released` says that the run began in the first release, whose objective and
    weight decay it keeps; `settings` are those to go on with.
    """

    def __init__(self, folder: Path, job: str, settings: Any, resume: bool = False, overwrite: bool = False) -> None:
        self.folder = folder
        check_destination(folder, True, SETTINGS)
        self.earlier = _earlier_record(folder)
        self.resuming = resume and self.last.is_file()
        if self.last.is_file() and not (resume or overwrite):
            raise XtraError(f"{folder} already holds a run. Pass --resume to continue it, or --overwrite.")
        if job in JOBS_WITH_RESULTS and not self._has_own_results():
            check_replaceable(folder, [RESULTS], ours=())
        first_format = self.earlier.get("first_format", 1) if self.resuming else FORMAT_VERSION
        self.released = first_format == 1
        self.settings = settings.as_released() if self.released else settings
        self.record: dict[str, Any] = {"format": FORMAT_VERSION, "first_format": first_format, "job": job}
        self.record |= _as_recorded(self.settings)
        self.changes = self._compare() if self.resuming else []

    def _compare(self) -> list[str]:
        """Refuse settings that the run cannot go on with, and describe the changes that steer it."""
        defaults = type(self.settings)()  # a run that is older than a setting ran as its default does
        stored = _as_recorded(defaults.as_released() if self.released else defaults) | self.earlier
        changed = {key: value for key, value in self.record.items() if stored.get(key, value) != value}
        for key, value in changed.items():
            if key not in (*MAY_STEER, *MAY_CHANGE, "format"):
                raise XtraError(f"Cannot resume {self.folder}: it has {key}={stored[key]!r}, not {value!r}.")
        return [f"{key} from {stored[key]} to {value}" for key, value in changed.items() if key in MAY_STEER]

    @property
    def last(self) -> Path:
        return self.folder / LAST

    def _has_own_results(self) -> bool:
        """Told by how it begins, since it may be cut short, and users keep `xtra eval --json` under that name."""
        if self.earlier.get("job") not in JOBS_WITH_RESULTS or not (self.folder / RESULTS).is_file():
            return False
        start = (self.folder / RESULTS).read_bytes().replace(b"\r", b"")[: len(RESULTS_START)]
        return RESULTS_START.startswith(start)

    def use_data(self, identity: str) -> None:
        """Record what the run trains on, and refuse to resume on anything else. The first release recorded nothing."""
        if self.resuming and self.earlier.get("data", identity) != identity:
            raise XtraError(
                f"Cannot resume {self.folder}: the data is not what it started with. Give that data, or start a "
                "new run."
            )
        self.record["data"] = identity

    def _stale(self, pattern: re.Pattern[str], epochs: range, is_ours: Callable[[Path], Any]) -> list[str]:
        """Our files for these epochs and later ones. A user's file under the name of one of these is refused."""
        paths = [*self.folder.glob("*"), *(self.folder / OVERLAYS).glob("*")]
        matches = (pattern.fullmatch(path.relative_to(self.folder).as_posix()) for path in paths)
        stale = {match[0]: int(match[1]) for match in matches if match and int(match[1]) >= epochs.start}
        ours = [name for name in stale if is_ours(self.folder / name)]
        check_replaceable(self.folder, [name for name, epoch in stale.items() if epoch in epochs], ours)
        return ours

    def begin(self, epochs: range, step: int = 0) -> None:
        """Record the settings, and drop what an earlier run wrote from `step`, in the first of `epochs`, on."""
        ours = self._stale(NUMBERED, epochs, _record_in) + self._stale(SHEET, epochs, _is_our_sheet)
        kept = []
        if not self.resuming:
            self.last.unlink(missing_ok=True)
        elif (self.folder / LOG).is_file():
            rows = map(_json_object, (self.folder / LOG).read_bytes().splitlines())
            kept = [row for row in rows if row.get("step", step) < step]
        for name in [*ours, RESULTS] if self._has_own_results() else ours:
            (self.folder / name).unlink()
        write_text(self.folder / SETTINGS, json.dumps(self.record, indent=2) + "\n")
        write_text(self.folder / LOG, "".join(json.dumps(row) + "\n" for row in kept))

    def save_results(self, scores: dict[str, Any]) -> None:
        write_text(self.folder / RESULTS, json.dumps({"format": RESULTS_FORMAT, **scores}, indent=2) + "\n")

    def save_sheet(self, epoch: int, sheet: Image.Image) -> None:
        with atomic_file(self.folder / OVERLAYS / f"epoch-{epoch}.jpg") as partial:
            sheet.save(partial, "JPEG", quality=90, comment=SHEET_MARK)

    def log(self, row: dict[str, Any]) -> None:
        with (self.folder / LOG).open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")

    def saver(self, task: Any, optimizer: Any, scaler: Any, description: dict[str, Any], keep: int) -> SafeSaver:
        args = argparse.Namespace(model=description["architecture"], xtra=self.record | {"built": description})
        saver = SafeSaver(
            task.get_trainable_module(),
            optimizer,
            args=args,
            amp_scaler=scaler,
            checkpoint_dir=str(self.folder),
            max_history=keep,
            task=task,
        )
        if self.resuming:
            saver.load_state_dict_from_checkpoint(str(self.last))
        return saver
