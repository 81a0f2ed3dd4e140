"""What the page for parts can ask for: what a lesson makes of the marks."""

import random
import threading
from typing import Any

import numpy as np

from ..annotations.records import Record
from ..errors import UnreadablePicture, XtraError
from ..outputs.pages import in_base64
from ..outputs.polygons import polygon_of
from ..outputs.saved import grey_png
from ..parts.legend import Legend
from ..parts.regions import find_regions
from ..teach.lesson import Lesson
from .project import Project
from .saving import save_project_model
from .session import OFFERED, THUMBNAIL, Session, Sources


class PartSession(Session):
    page = "label.html"

    def __init__(self, project: Project, sources: Sources, lesson: Lesson, size: int) -> None:
        super().__init__(project, sources)
        self.lesson, self.size = lesson, size
        self._known: dict[int, Record] = {}  # what the lesson has learnt
        self._learning = threading.Lock()
        self._offered: list[int] = []
        self._ranked: tuple[Any, list[int]] = None, []  # with what it was ranked from

    def _is_readable(self, index: int) -> bool:
        try:
            self.lesson.look(self._path(index))
            self.unreadable.pop(index, None)
        except UnreadablePicture as error:
            self.unreadable[index] = str(error)
        return index not in self.unreadable

    def read_ahead(self) -> None:
        """Keep some unmarked pictures ready to be offered, until `stop`. It is for a thread of its own."""
        waiting = self.in_offered_order(random.Random(0))[::-1]
        while self._wanted.wait():
            self._wanted.clear()
            if self._stopped:
                return
            self._offered = [index for index in self._offered if index not in self.project.marked]
            if waiting and len(self._offered) < OFFERED and self.saving.get("state") != "working":
                if (index := waiting.pop()) not in self.project.marked and self._is_readable(index):
                    self._offered = [*self._offered, index]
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

    def overview(self) -> dict[str, Any]:
        offered = [index for index in self._offered if index not in self.project.marked]
        if self._ranked[0] != (key := (self.lesson.pictures, offered)):  # the page asks every second or so
            readable = {self._path(index): index for index in offered if self._is_readable(index)}
            self._ranked = key, [readable[path] for path in self.lesson.most_worth(readable)]
        return super().overview() | {"offered": self._ranked[1]}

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

    def _save(self) -> None:
        device = self.lesson.model.factor_token.device
        save_project_model(self.project, self.sources.pictures, self.sources.model, self.size, device)
