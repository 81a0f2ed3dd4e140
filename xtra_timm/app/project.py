"""A project's folder: the names of its parts, and a LabelMe file of marks for each picture."""

import json
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from ..annotations.labelme import MARKS, read_labelme
from ..annotations.records import Record, parse_json, plain_name
from ..annotations.shapes import BACKGROUND, VOID
from ..errors import XtraError
from ..io.discovery import Found, fold
from ..io.files import is_empty, relative_path, write_text
from ..io.manifest import file_hash
from ..io.pictures import read_header
from ..models.named import MAX_PARTS
from ..outputs.drafts import labelme_file, labelme_shape

FORMAT_VERSION = 1
SETTINGS, LABELS, MODEL = "project.json", "labels", "model"
HASH = "picture_sha256"  # LabelMe keeps a field that it does not know
ACCEPTED = "accepted"  # the description of a shape that holds the model's result
MAX_NAME, MAX_UNDO = 100, 200
Content = dict[str, Any]


def _drawn(content: Content) -> list[Content]:
    return [shape for shape in content["shapes"] if shape.get("description") != ACCEPTED]


def _dense(points: np.ndarray) -> np.ndarray:
    """A path `[N, 2]` with further points between its own."""
    steps = np.linspace(0, len(points) - 1, 20 * len(points))
    return np.stack([np.interp(steps, range(len(points)), axis) for axis in points.T], axis=1)


class Project:
    """Each change is made to the file as it then is, and is on the disk before it returns. Threads may share it."""

    def __init__(self, folder: Path, pictures: Sequence[Found]) -> None:
        self.folder, self.pictures, self.lock = folder, pictures, threading.RLock()
        self.revision = 0
        self._undo: deque[tuple[int, Content]] = deque(maxlen=MAX_UNDO)
        if not (folder / SETTINGS).is_file() and folder.exists() and not is_empty(folder):
            raise XtraError(
                f"{folder} holds other files, and is no project of `xtra label`. Choose a new or empty one."
            )
        self.names = [BACKGROUND, *self._stored_names()]
        records = {index: record for index in range(len(pictures)) if (record := self.record(index))}
        self.marked = set(records)
        for index in records:
            self._check_picture(index)
        for name in sorted({name for record in records.values() for name in record.names}):
            if name != VOID and fold(name) not in map(fold, self.names):  # it was drawn in LabelMe
                self.names.append(name)
        self._save_names()

    def _check_picture(self, index: int) -> None:
        """Cameras repeat their file names, so another folder's pictures could pass for the marked ones."""
        picture = self.pictures[index].path
        if (now := file_hash(picture)) and self.content(index).get(HASH, now) != now:
            raise XtraError(
                f"{picture} is not the picture that {self.path(index)} was drawn on. Give each folder a project of "
                f"its own. If you only retouched the picture, delete {HASH!r} from that file."
            )

    def _stored_names(self) -> list[str]:
        if not (path := self.folder / SETTINGS).is_file():
            return []
        stored = parse_json(path)
        with suppress(KeyError, TypeError):
            if stored["format"] > FORMAT_VERSION:
                raise XtraError(f"{self.folder} was written by a newer xtra-timm. Upgrade, or choose another folder.")
            return list(map(str, stored["parts"]))
        raise XtraError(f"{path} is not a project of `xtra label`. Choose another folder.")

    def _save_names(self) -> None:
        write_text(self.folder / SETTINGS, json.dumps({"format": FORMAT_VERSION, "parts": self.names[1:]}))
        self.revision += 1

    def path(self, index: int) -> Path:
        return self.folder / LABELS / f"{self.pictures[index].relative}.json"

    def content(self, index: int) -> Content:
        if (path := self.path(index)).is_file():
            return parse_json(path)
        picture = self.pictures[index].path
        way = f"{relative_path(picture.parent, path.parent)}/{picture.name}"
        return labelme_file([], way, read_header(picture).size) | {HASH: file_hash(picture)}

    def record(self, index: int) -> Record | None:
        """As `xtra fit --labels` reads it. None if nothing is marked."""
        records = read_labelme([self.path(index)]).records if self.path(index).is_file() else []
        return next((record for record in records if not record.is_blank), None)

    def state(self, index: int) -> str:
        if index not in self.marked:
            return "unmarked"
        content = self.content(index)
        return "empty" if not content["shapes"] else "marked" if content["shapes"] == _drawn(content) else ACCEPTED

    def _write(self, index: int, content: Content) -> None:
        write_text(self.path(index), json.dumps(content))
        self.marked = self.marked | {index} if self.record(index) else self.marked - {index}
        self.revision += 1

    def _change(self, index: int, shapes: Callable[[Content], list[Content]], is_empty: bool = False) -> None:
        with self.lock:
            before = self.content(index)
            if not before["shapes"]:  # the picture may have been replaced since it was last marked
                before[HASH] = file_hash(self.pictures[index].path)
            after = before | {"shapes": shapes(before), "flags": (before.get("flags") or {}) | {BACKGROUND: is_empty}}
            if after != before:
                self._write(index, after)
                self._undo.append((index, before))

    def size(self, index: int) -> np.ndarray:
        """That which the file's points refer to."""
        content, size = self.content(index), read_header(self.pictures[index].path).size
        return np.array([content.get("imageWidth") or size[0], content.get("imageHeight") or size[1]])

    def add_mark(self, index: int, name: str, places: Sequence[Sequence[float]]) -> None:
        """A point or a line, in fractions of the picture's sides. It takes back an acceptance."""
        with self.lock:
            if name not in self.names:
                raise XtraError(f"There is no part {name!r}. It may have been renamed in another tab.")
            points = (np.array(places) * self.size(index)).round(1).tolist()
            mark = labelme_shape(name, points, "point" if len(points) == 1 else "linestrip")
            self._change(index, lambda content: [*_drawn(content), mark])

    def erase(self, index: int, places: Sequence[Sequence[float]], reach: float) -> None:
        """Remove the marks within `reach` of a path. That is a fraction of the picture's width."""
        size = self.size(index)
        path = KDTree(_dense(np.array(places) * size))

        def is_hit(shape: Content) -> bool:
            return (
                shape.get("shape_type") in MARKS
                and path.query(_dense(np.array(shape["points"])))[0].min() < reach * size[0]
            )

        with self.lock:
            if any(map(is_hit, self.content(index)["shapes"])):
                self._change(index, lambda content: [shape for shape in _drawn(content) if not is_hit(shape)])

    def accept(self, index: int, outlines: Sequence[tuple[str, np.ndarray]]) -> None:
        """Keep named polygons `[N, 2]`, in fractions of the sides, as the picture's label. All else is background."""
        size, frame = self.size(index), np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        polygons = [
            labelme_shape(name, (path * size).round(2).tolist()) for name, path in [(BACKGROUND, frame), *outlines]
        ]
        self._change(index, lambda content: [shape | {"description": ACCEPTED} for shape in polygons] + _drawn(content))

    def set_empty(self, index: int) -> None:
        self._change(index, lambda content: [], is_empty=True)

    def can_undo(self, index: int) -> bool:
        with self.lock:
            return any(changed == index for changed, _ in self._undo)

    def undo(self, index: int) -> None:
        """The last change to this picture."""
        with self.lock:
            if places := [place for place, (changed, _) in enumerate(self._undo) if changed == index]:
                self._write(index, self._undo[places[-1]][1])
                del self._undo[places[-1]]

    def name_part(self, name: str, old: str | None = None) -> str:
        """Add a part, or rename one. Returns its name as it is kept."""
        name = plain_name(name)
        with self.lock:
            if not name or len(name) > MAX_NAME or len(self.names) + (old is None) > MAX_PARTS:
                raise XtraError(f"There are at most {MAX_PARTS - 1} parts, with names of 1 to {MAX_NAME} characters.")
            if name == VOID or fold(name) in [fold(other) for other in self.names if other != old]:
                raise XtraError(f"The name {name!r} is taken.")
            if old is None:
                self.names = [*self.names, name]
            elif old not in self.names[1:]:
                raise XtraError(f"There is no part {old!r}.")
            else:
                for index in sorted(self.marked):
                    self._write(index, _renamed(self.content(index), old, name))
                self._undo = deque(((index, _renamed(was, old, name)) for index, was in self._undo), MAX_UNDO)
                self.names = [name if other == old else other for other in self.names]
            self._save_names()
            return name


def _renamed(content: Content, old: str, new: str) -> Content:
    shapes = [
        shape | {"label": new} if fold(plain_name(str(shape["label"]))) == fold(old) else shape
        for shape in content["shapes"]
    ]
    return content | {"shapes": shapes}
