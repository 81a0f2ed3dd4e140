"""A run's folder: its settings, its log and its checkpoints."""

import argparse
import dataclasses
import json
import os
from pathlib import Path
from typing import Any

from timm.utils import CheckpointSaver

from .._files import check_destination, read_text, sync, write_text
from ..errors import XtraError, first_line
from ..models.checkpoints import FORMAT_VERSION, LAST

SETTINGS = "run.json"
LOG = "log.jsonl"
RESULTS = "results.json"
MAY_CHANGE = ("workers", "epochs", "steps", "log_interval", "grad_checkpointing", "keep_checkpoints")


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


def _as_recorded(settings: Any) -> dict[str, Any]:
    return json.loads(json.dumps(dataclasses.asdict(settings)))


class Run:
    """Checks a folder at once, and changes it only in `begin`, when everything else has loaded."""

    def __init__(self, folder: Path, job: str, settings: Any, resume: bool = False, overwrite: bool = False) -> None:
        self.folder = folder
        self.record = {"format": FORMAT_VERSION, "job": job, **_as_recorded(settings)}
        exists = (folder / SETTINGS).is_file()
        self.resuming = resume and exists and self.last.is_file()
        if exists and self.last.is_file() and not (resume or overwrite):
            raise XtraError(f"{folder} already holds a run. Pass --resume to continue it, or --overwrite.")
        check_destination(folder, True, SETTINGS)
        if self.resuming:
            # A run that is older than a setting ran as its default does.
            stored = _as_recorded(type(settings)()) | json.loads(read_text(folder / SETTINGS))
            for key, value in self.record.items():
                if key not in (*MAY_CHANGE, "format") and stored.get(key, value) != value:
                    raise XtraError(f"Cannot resume {folder}: it has {key}={stored[key]!r}, not {value!r}.")

    @property
    def last(self) -> Path:
        return self.folder / LAST

    def begin(self, first_epoch: int) -> None:
        """Record the settings, and drop what an earlier run wrote from `first_epoch` on."""
        kept = []
        if not self.resuming:
            for old in (self.last, *self.folder.glob("checkpoint-*.pth.tar")):
                old.unlink(missing_ok=True)
        elif (self.folder / LOG).is_file():
            lines = read_text(self.folder / LOG).splitlines(keepends=True)
            kept = [line for line in lines if line.endswith("\n") and json.loads(line)["epoch"] < first_epoch]
        (self.folder / RESULTS).unlink(missing_ok=True)
        write_text(self.folder / SETTINGS, json.dumps(self.record, indent=2) + "\n")
        write_text(self.folder / LOG, "".join(kept))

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
