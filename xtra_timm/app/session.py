"""What the labelling page can ask for: a project's marks, and what a lesson makes of them."""

import random
import threading
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..annotations.labelme import MARKS
from ..annotations.records import Record, plain_name
from ..cache import cache_folder
from ..errors import UnreadablePicture, XtraError, first_line
from ..io.device import resolve_device
from ..io.discovery import find_all_pictures, fold
from ..io.pictures import load_picture
from ..models.loading import open_model
from ..outputs.pages import in_base64
from ..outputs.polygons import polygon_of
from ..outputs.saved import grey_png
from ..parts.colours import preview
from ..parts.legend import Legend
from ..parts.regions import find_regions
from ..teach.lesson import Lesson
from ..teach.merging import with_naming
from .pictures import damage_of
from .project import Project
from .saving import save_project_model, saved_state

OFFERED = 8  # unmarked pictures that are read ahead, and among which the next is chosen
THUMBNAIL = 240


class Session:
    """Each method is one request, and any thread may call it."""

    def __init__(self, project: Project, lesson: Lesson, pictures: Path, source: str, size: int) -> None:
        self.project, self.lesson, self.pictures, self.source, self.size = project, lesson, pictures, source, size
        self.unreadable: dict[int, str] = {}
        self.saving: dict[str, Any] = {}  # while it works, or if it has failed
        self._known: dict[int, Record] = {}  # what the lesson has learnt
        self._learning = threading.Lock()
        self._offered: list[int] = []
        self._ranked: tuple[Any, list[int]] = None, []  # with what it was ranked from
        self._wanted, self._stopped = threading.Event(), False

    def _path(self, index: int) -> Path:
        return self.project.pictures[index].path

    def _is_readable(self, index: int) -> bool:
        try:
            self.lesson.look(self._path(index))
            self.unreadable.pop(index, None)
        except UnreadablePicture as error:
            self.unreadable[index] = str(error)
        return index not in self.unreadable

    def read_ahead(self) -> None:
        """Keep some unmarked pictures ready to be offered, until `stop`. It is for a thread of its own."""
        waiting = list(range(len(self.project.pictures)))
        random.Random(0).shuffle(waiting)
        while self._wanted.wait():
            self._wanted.clear()
            if self._stopped:
                return
            self._offered = [index for index in self._offered if index not in self.project.marked]
            if waiting and len(self._offered) < OFFERED and self.saving.get("state") != "working":
                if (index := waiting.pop()) not in self.project.marked and self._is_readable(index):
                    self._offered = [*self._offered, index]
                self._wanted.set()

    def stop(self) -> None:
        self._stopped = True
        self._wanted.set()

    def _learn(self) -> int:
        """Bring the lesson up to the files. Returns their revision."""
        with self._learning:
            with self.project.lock:
                self.project.refresh()
                revision, names, files = self.project.revision, self.project.names, self.project.usable()
            self._known = {
                index: file.record
                for index, file in sorted(files.items())
                if file.record and (self._known.get(index) is file.record or self._is_readable(index))
            }
            self.lesson.learn(names, {self._path(index): record for index, record in self._known.items()})
            return revision

    def left_out(self) -> list[str]:
        """Why some marks do not teach."""
        unreadable = [damage_of(self._path(index)) for index in self.project.usable() if index in self.unreadable]
        return [*self.project.left_out(), *filter(None, unreadable)]

    def overview(self) -> dict[str, Any]:
        project = self.project
        with project.lock:
            project.refresh()
            revision, legend, marked = project.revision, project.legend, project.marked
        offered = [index for index in self._offered if index not in marked]
        if self._ranked[0] != (key := (self.lesson.pictures, offered)):  # the page asks every second or so
            readable = {self._path(index): index for index in offered if self._is_readable(index)}
            self._ranked = key, [readable[path] for path in self.lesson.most_worth(readable)]
        return {
            "revision": revision,
            "parts": [{"name": name, "colour": rgb.tobytes().hex()} for name, rgb in zip(legend.names, legend.colours)],
            "marked": sorted(marked),
            "offered": self._ranked[1],
            "unreadable": sorted(self.unreadable),
            "left_out": self.left_out(),
            "saving": self.saving or saved_state(project, self.pictures),
        }

    def photo(self, index: int, small: bool) -> Image.Image:
        shown = preview(load_picture(self._path(index)))
        if small:
            shown.thumbnail((THUMBNAIL, THUMBNAIL))
        return shown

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
                {
                    "name": names.get(fold(plain_name(str(shape["label"])))),
                    "places": (np.array(shape["points"], float) / size).tolist(),
                }
                for shape in shapes
                if shape.get("shape_type") in MARKS
            ]
            return {"marks": marks, "state": project.state(index), "undo": project.can_undo(index, tab)}

    def parts(self, index: int, small: bool) -> dict[str, Any]:
        """Its labels as a grey PNG. Unless `small`, also the factors, which show what one click would take."""
        if not self._is_readable(index):
            raise XtraError(self.unreadable[index])
        revision, path = self._learn(), self._path(index)
        self._wanted.set()
        labels = self.lesson.labels(path, THUMBNAIL) if small else self.lesson.labels(path)
        factors = None if small else in_base64(grey_png(self.lesson.look(path).factors))
        return {
            "revision": revision,
            "names": self.lesson.names,
            "labels": in_base64(grey_png(labels)),
            "factors": factors,
        }

    def accept(self, index: int, revision: int, tab: str = "") -> None:
        """Only the result that the user saw. To accept it twice changes nothing."""
        seen_at, legend = self._learn(), Legend(tuple(self.project.names), tuple(range(len(self.project.names))))
        labels = self.lesson.labels(self._path(index))
        if not labels.any():
            raise XtraError("This picture has no parts to accept. Mark some, or say that it shows nothing.")
        regions = find_regions(labels, np.sign(labels), np.ones((len(legend.names), 1, 1)), legend)
        regions.sort(key=lambda region: -region.area)  # LabelMe paints them in this order
        outlines = [(region.part, polygon_of(region, "polygon") / labels.shape[::-1]) for region in regions]
        with self.project.lock:
            self.project.refresh()
            if self.project.state(index) == "accepted":
                return
            if not revision == seen_at == self.project.revision:
                raise XtraError("The marks have changed meanwhile. Look at the result again before you accept it.")
            self.project.accept(index, outlines, tab)

    def start_saving(self) -> None:
        with self.project.lock:
            if self.saving.get("state") != "working":
                self.saving = {"state": "working"}
                threading.Thread(target=self.save, daemon=True).start()

    def save(self) -> None:
        try:
            device = self.lesson.model.factor_token.device
            save_project_model(self.project, self.pictures, self.source, self.size, device)
        except Exception as error:  # whatever it is, the page must not wait for ever
            message = str(error) if isinstance(error, XtraError) else first_line(error)
            self.saving = {"state": "failed", "message": message}
        else:
            self.saving = {}
        self._wanted.set()


def open_session(pictures: Path, folder: Path, *, model: str, size: int, device: str | None) -> Session:
    """The caller holds the folder's lock."""
    if pictures.is_file():
        raise XtraError(f"{pictures} is a file. Give the folder that holds the pictures.")
    found, vit = find_all_pictures(pictures), open_model(model).as_xtra()
    plain = vit if vit.part_names is None else with_naming(vit)
    lesson = Lesson(plain.to(resolve_device(device)).eval(), size, cache_folder())
    return Session(Project(folder, found), lesson, pictures, model, size)
