"""What either labelling page can ask for: a project's pictures and marks, and to save its model."""

import random
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..annotations.labelme import MARKS
from ..annotations.records import plain_name
from ..errors import UnreadablePicture, XtraError, first_line
from ..io.discovery import fold
from ..io.pictures import load_picture
from ..parts.colours import preview
from .pictures import damage_of
from .project import Project
from .saving import saved_state

OFFERED = 8  # unmarked pictures, among which the next is chosen
THUMBNAIL = 240


class Sources(NamedTuple):
    pictures: Path
    model: str  # that teaching starts from
    video: Path | None = None  # whose frames the pictures are
    doubted: Sequence[Path] = ()  # frames that tracking was unsure of


class Session:
    """Each method is one request, and any thread may call it."""

    page: str

    def __init__(self, project: Project, sources: Sources) -> None:
        self.project, self.sources = project, sources
        self.unreadable: dict[int, str] = {}
        self.saving: dict[str, Any] = {}  # while it works, or if it has failed
        self._wanted, self._stopped = threading.Event(), False

    def _path(self, index: int) -> Path:
        return self.project.pictures[index].path

    def in_offered_order(self, rng: random.Random) -> list[int]:
        """All the pictures: the doubted frames, and then the others at random."""
        indices = rng.sample(range(len(self.project.pictures)), len(self.project.pictures))
        return sorted(indices, key=lambda index: self._path(index) not in self.sources.doubted)

    def read_ahead(self) -> None:
        """Work that a thread of its own does until `stop`."""

    def stop(self) -> None:
        self._stopped = True
        self._wanted.set()

    def left_out(self) -> list[str]:
        """Why some marks do not teach."""
        unreadable = [damage_of(self._path(index)) for index in self.project.usable() if index in self.unreadable]
        return [*self.project.left_out(), *filter(None, unreadable)]

    def overview(self) -> dict[str, Any]:
        project = self.project
        with project.lock:
            project.refresh()
            revision, legend, marked = project.revision, project.legend, project.marked
        return {
            "revision": revision,
            "parts": [{"name": name, "colour": rgb.tobytes().hex()} for name, rgb in zip(legend.names, legend.colours)],
            "marked": sorted(marked),
            "unreadable": sorted(self.unreadable),
            "left_out": self.left_out(),
            "saving": self.saving or saved_state(project, self.sources.pictures, self.sources.video),
        }

    def photo(self, index: int, small: bool) -> Image.Image:
        shown = preview(load_picture(self._path(index)))
        if small:
            shown.thumbnail((THUMBNAIL, THUMBNAIL))
        return shown

    def _mark(self, shape: dict[str, Any], name: str | None, places: list[Any]) -> dict[str, Any]:
        return {"name": name, "places": places}

    def marks(self, index: int, tab: str = "") -> dict[str, Any]:
        """In fractions of the picture's sides. This needs no pass of the model."""
        if damage := damage_of(self._path(index)):
            self.unreadable[index] = damage
            raise UnreadablePicture(damage)
        project = self.project
        with project.lock:
            project.refresh()
            shapes, size = project.content(index)["shapes"], project.size(index)
            names = {fold(name): name for name in project.names}
            marks = [
                self._mark(
                    shape,
                    names.get(fold(plain_name(str(shape["label"])))),
                    (np.array(shape["points"], float) / size).tolist(),
                )
                for shape in shapes
                if shape.get("shape_type") in MARKS
            ]
            return {"marks": marks, "state": project.state(index), "undo": project.can_undo(index, tab)}

    def parts(self, index: int, small: bool) -> dict[str, Any]:
        """What the model makes of a picture."""
        raise NotImplementedError

    def _save(self) -> None:
        raise NotImplementedError

    def start_saving(self) -> None:
        with self.project.lock:
            if self.saving.get("state") != "working":
                self.saving = {"state": "working"}
                threading.Thread(target=self.save, daemon=True).start()

    def save(self) -> None:
        try:
            self._save()
        except Exception as error:  # whatever it is, the page must not wait for ever
            message = str(error) if isinstance(error, XtraError) else first_line(error)
            self.saving = {"state": "failed", "message": message}
        else:
            self.saving = {}
        self._wanted.set()
