"""A run's folder: its settings, its log and its checkpoints."""

import argparse
import dataclasses
import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from PIL import Image
from timm.utils import CheckpointSaver

from ..errors import XtraError, first_line
from ..io.files import check_writable, is_empty, sync, write_text
from ..io.manifest import Manifest
from ..models.checkpoints import FORMAT_VERSION, LAST, read_checkpoint
from ..models.recorded_args import with_paths_to
from ..models.stored import stamped_files

SETTINGS = "run.json"
LOG = "log.jsonl"
RESULTS = "results.json"
RESULTS_FORMAT = 1
OVERLAYS = "overlays"
OF_EPOCH = re.compile(r"checkpoint-(0|[1-9][0-9]*)\.pth\.tar|overlays/epoch-(0|[1-9][0-9]*)\.jpg")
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

    manifest: Manifest

    def _duplicate(self, src: str, dst: str) -> None:
        """A copy and not timm's hard link, through which copying an earlier one over the last would spoil it."""
        with self.manifest.writing(Path(dst).name, "epoch") as partial:
            shutil.copyfile(src, partial)
        self.manifest.save()

    def _cleanup_checkpoints(self, trim: int = 0) -> None:
        kept = max(0, self.max_history - trim)
        for path, _ in self.checkpoint_files[kept:]:
            if Path(path).name in self.manifest.entries:
                self.manifest.remove(Path(path).name)
        del self.checkpoint_files[kept:]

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


def _earlier_record(folder: Path) -> dict[str, Any]:
    """The settings of the run in a folder. If run.json is damaged, the checkpoint still has them."""
    if not (folder / SETTINGS).is_file():
        return {}
    record = _json_object((folder / SETTINGS).read_bytes())
    record = record if {"format", "job"} <= record.keys() else _record_in(folder / LAST)
    if not record:
        raise XtraError(f"{folder / SETTINGS} is not from a run of xtra. Choose a new or empty folder.")
    return record


def _run_manifest(folder: Path, results: Sequence[str]) -> Manifest:
    """It lists all but run.json, the log and the last checkpoint, which are the run itself and change as it goes."""
    manifest = Manifest(folder)
    if not manifest.facts:
        checkpoints = {path.name: None for path in folder.glob("checkpoint-*.pth.tar") if _record_in(path)}
        manifest.adopt("epoch", checkpoints | stamped_files(folder, f"{OVERLAYS}/epoch-*.jpg"))
        manifest.adopt("results", stamped_files(folder, *results))
    return manifest


class Run:
    """Checks a folder at once, and changes it only in `begin`, when everything else has loaded.

    The caller holds the folder's lock. `released` says that the run began in the first release, whose weight decay it
    keeps. `results` are the files that the job writes at its end.
    """

    def __init__(
        self,
        folder: Path,
        job: str,
        settings: Any,
        resume: bool = False,
        overwrite: bool = False,
        results: Sequence[str] = (),
    ) -> None:
        check_writable(folder)
        if folder.exists() and not is_empty(folder) and not (folder / SETTINGS).exists():
            raise XtraError(f"{folder} holds other files (there is no {SETTINGS} in it). Choose a new or empty folder.")
        self.folder, self.earlier = folder, _earlier_record(folder)
        self.manifest = _run_manifest(folder, results)
        self.resuming = resume and self.last.is_file()
        if self.last.is_file() and not (resume or overwrite):
            raise XtraError(f"{folder} already holds a run. Pass --resume to continue it, or --overwrite.")
        self.manifest.check_free(results)
        self.first_format = self.earlier.get("first_format", 1) if self.resuming else FORMAT_VERSION
        self.released = self.first_format == 1
        self.settings = settings
        self.record: dict[str, Any] = {"format": FORMAT_VERSION, "first_format": self.first_format, "job": job}
        self.record |= _as_recorded(self.settings)
        self.changes = self._compare() if self.resuming else []

    def _compare(self) -> list[str]:
        """Refuse settings that the run cannot go on with, and describe the changes that steer it."""
        defaults = type(self.settings)()  # a run that is older than a setting ran as its default does
        stored = _as_recorded(defaults) | self.earlier
        changed = {key: value for key, value in self.record.items() if stored.get(key, value) != value}
        for key, value in changed.items():
            if key not in (*MAY_STEER, *MAY_CHANGE, "format"):
                raise XtraError(f"Cannot resume {self.folder}: it has {key}={stored[key]!r}, not {value!r}.")
        return [f"{key} from {stored[key]} to {value}" for key, value in changed.items() if key in MAY_STEER]

    @property
    def last(self) -> Path:
        return self.folder / LAST

    def use_data(self, identity: str) -> None:
        """Record what the run trains on, and refuse to resume on anything else. The first release recorded nothing."""
        if self.resuming and self.earlier.get("data", identity) != identity:
            raise XtraError(
                f"Cannot resume {self.folder}: the data is not what it started with. Give that data, or start a "
                "new run."
            )
        self.record["data"] = identity

    def _stale(self, epochs: range) -> list[str]:
        """Our results, and our files of these epochs and later ones. A user's file under such a name is refused."""
        paths = [*self.folder.glob("*"), *(self.folder / OVERLAYS).glob("*")]
        matches = (OF_EPOCH.fullmatch(path.relative_to(self.folder).as_posix()) for path in paths)
        epoch_of = {match[0]: int(match[1] or match[2]) for match in matches if match}
        self.manifest.check_free([name for name, epoch in epoch_of.items() if epoch in epochs])
        stale = [name for name, epoch in epoch_of.items() if epoch >= epochs.start]
        return [name for name in self.manifest.entries if name in stale] + self.manifest.names("results")

    def begin(self, epochs: range, step: int = 0) -> None:
        """Record the settings, and drop what an earlier run wrote from `step`, in the first of `epochs`, on."""
        stale, kept = self._stale(epochs), []
        if not self.resuming:
            self.last.unlink(missing_ok=True)
        elif (self.folder / LOG).is_file():
            rows = map(_json_object, (self.folder / LOG).read_bytes().splitlines())
            kept = [row for row in rows if row.get("step", step) < step]
        write_text(self.folder / SETTINGS, json.dumps(self.record, indent=2) + "\n")
        write_text(self.folder / LOG, "".join(json.dumps(row) + "\n" for row in kept))
        for name in stale:
            self.manifest.remove(name)
        self.manifest.facts = {"job": self.record["job"]}
        self.manifest.save()
        self.manifest.sweep()

    @contextmanager
    def writing(self, name: str, kind: str = "results") -> Iterator[Path]:
        with self.manifest.writing(name, kind) as partial:
            yield partial
        self.manifest.save()

    def save_results(self, scores: dict[str, Any]) -> None:
        with self.writing(RESULTS) as partial:
            partial.write_text(json.dumps({"format": RESULTS_FORMAT, **scores}, indent=2) + "\n", encoding="utf-8")

    def save_sheet(self, epoch: int, sheet: Image.Image) -> None:
        with self.writing(f"{OVERLAYS}/epoch-{epoch}.jpg", "epoch") as partial:
            sheet.save(partial, "JPEG", quality=90)

    def log(self, row: dict[str, Any]) -> None:
        with (self.folder / LOG).open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")

    def saver(self, task: Any, optimizer: Any, scaler: Any, description: dict[str, Any], keep: int) -> SafeSaver:
        if paths := with_paths_to(self.folder, description.get("args", {})):
            description = description | {"args": description["args"] | paths}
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
        saver.manifest = self.manifest
        if self.resuming:
            saver.load_state_dict_from_checkpoint(str(self.last))
        return saver
