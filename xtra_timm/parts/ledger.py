"""The sizes and times of the files that the last run read and wrote, so that a rerun need not open them."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .._files import write_text
from ..data.discovery import Found, candidates
from ..models.loading import lasting_name
from ..models.pretrained import weights_folder
from .results import Result

FILE = ".xtra-ledger"
FORMAT_VERSION = 1


def signature(path: str | os.PathLike[str]) -> str:
    """It changes whenever the file does. A missing file's is empty."""
    try:
        stat = os.stat(path)
    except OSError:
        return ""
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def _signatures(paths: Iterable[Path]) -> dict[str, str]:
    return {os.fspath(path): signature(path) for path in paths}


def _unchanged(signatures: dict[str, str]) -> bool:
    return all(signature(path) == known for path, known in signatures.items())


def model_signatures(model: str) -> dict[str, str] | None:
    """Of the files that a name stands for. None for a Hub repository, which may change without a sign here."""
    scheme, _, place = lasting_name(model).partition(":")
    if scheme == "hf-hub":
        return None
    own = [Path(place), *Path(place).glob("*")] if place else []
    return _signatures([weights_folder() / "manifest.json", *(path for path in own if not path.is_dir())])


class Ledger:
    """It only saves time: one that is missing, damaged or of another format vouches for nothing.

    Args:
        inputs: The pictures and folders that the user named.
        folder: The run's output folder.
        request: All else that the user asked for, as JSON values.
        model: The model's name.
    """

    def __init__(self, inputs: Sequence[str], folder: Path, request: dict[str, Any], model: str) -> None:
        self.path, self.model, names = folder / FILE, model_signatures(model), list(map(os.fspath, inputs))
        self.request = request | {"from": [os.getcwd(), *names], "to": os.fspath(folder), "model": lasting_name(model)}
        self.candidates = candidates(names)
        try:
            stored = json.loads(self.path.read_bytes())
            self.last = stored if stored["format"] == FORMAT_VERSION else {}
        except (OSError, ValueError, KeyError, TypeError):
            self.last = {}

    def covers(self) -> bool:
        """Whether the last run was this one, and none of its files has changed since."""
        last = self.last
        if self.model is None or last.get("request") != self.request or last["model"] != self.model:
            return False
        files = (last["shared"], *last["results"].values())
        return last["candidates"] == self.candidates and all(map(_unchanged, files))

    @property
    def done(self) -> int:
        """The number of the last run's results."""
        return len(self.last["results"])

    @property
    def unreadable(self) -> list[Path]:
        """The pictures that the last run could not read."""
        return [Path(path) for path in self.last["unreadable"]]

    def vouches(self, result: Result, settings: str) -> bool:
        """Whether the last run left this result current under the same settings, and its files are as they were."""
        files = self.last["results"].get(os.fspath(result.stem), {}) if self.last.get("settings") == settings else {}
        return os.fspath(result.source) in files and _unchanged(files)

    def write(self, pictures: Sequence[Found], settings: str, done: dict[Result, str], shared: Iterable[Path]) -> None:
        """Record a finished run.

        Args:
            pictures: All that it found.
            settings: As `vouches` takes them.
            done: Each current result, with its picture's signature from before it was read.
            shared: The files that belong to no one result.
        """
        results = {
            os.fspath(result.stem): {os.fspath(result.source): before} | _signatures(result.paths)
            for result, before in done.items()
        }
        read = {result.source for result in done}
        content = {
            "format": FORMAT_VERSION,
            "request": self.request,
            "model": self.model,
            "settings": settings,
            "candidates": self.candidates,
            "unreadable": [os.fspath(found.path) for found in pictures if found.path not in read],
            "results": results,
            "shared": _signatures([*shared, *set(map(Path, self.candidates)) - read]),  # a mask may become a photo
        }
        write_text(self.path, json.dumps(content))
