"""A project's folder: the names of its parts, and a LabelMe file of marks for each picture."""

import json
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..annotations.project import LABELS, SETTINGS, part_list_text, read_part_list, with_parts
from ..annotations.records import Record, parse_json, plain_name
from ..annotations.shapes import BACKGROUND, VOID
from ..errors import UnreadablePicture, XtraError
from ..io.discovery import Found, fold
from ..io.files import is_empty, write_text
from ..io.manifest import digest
from ..io.pictures import read_header
from ..models.named import MAX_PARTS
from ..outputs.drafts import labelme_file, labelme_shape
from ..parts.legend import Legend
from .files import ASIDE, MarksFile, change_together, read_marks, settle
from .marks import ACCEPTED, Content, as_accepted, erased, is_landmark, relabelled, split, undone, with_shapes
from .pictures import HASH, damage_of, hash_of, is_drawn_on, new_homes, stamp_of, way_to

MODEL, FRAMES, RESULTS = "model", "frames", "results"
MAX_NAME, MAX_UNDO = 100, 200
Places = Sequence[Sequence[float]]  # in fractions of the picture's sides


class Step(NamedTuple):
    """A change that the tab which made it can take back."""

    tab: str
    picture: int
    before: Content
    after: Content


def saved_config(folder: Path) -> dict[str, Any]:
    """That of a project's model. Empty if there is none."""
    with suppress(XtraError):
        if isinstance(config := parse_json(folder / MODEL / "config.json"), dict):
            return config
    return {}


def _stored_values(folder: Path) -> dict[str, int]:
    if not (folder / SETTINGS).is_file():
        return {}
    stored = read_part_list(folder)
    values = stored.values
    if stored.format == 1:  # its parts take the values, and so the colours, that its results have
        names = saved_config(folder).get("model_args", {}).get("part_names", [])
        values = {name: value for value, name in enumerate(names) if value}
    values = with_parts({name: value for name, value in values.items() if name in stored.parts}, stored.parts)
    return {name: values[name] for name in stored.parts if name in values}


class Project:
    """Each change is made to the file as it then is, and is on the disk before it returns. Threads may share it."""

    def __init__(self, folder: Path, pictures: Sequence[Found], landmarks: bool = False) -> None:
        self.landmarks = landmarks
        self.folder, self.pictures, self.lock = folder, pictures, threading.RLock()
        if not (folder / SETTINGS).is_file() and folder.exists() and not is_empty(folder):
            raise XtraError(
                f"{folder} holds other files, and is no project of `xtra label`. Choose a new or empty one."
            )
        settle(folder)
        self.values = _stored_values(folder)  # of the parts, in the page's order
        self._indices = {self.path(index): index for index in range(len(pictures))}
        self._steps: deque[Step] = deque(maxlen=MAX_UNDO)
        self._files = read_marks(folder, {})
        self._follow_pictures()
        write_text(folder / SETTINGS, part_list_text(self.values, self.landmarks))
        self.revision = 0
        self.refresh()
        self.revision = 1

    def _follow_pictures(self) -> None:
        """Move the marks of pictures that have been renamed."""
        pictures = {path: self.pictures[index].path for path, index in self._indices.items()}
        moves = new_homes(self._files, pictures)
        if not moves and not self.usable():
            self._refuse_namesakes()
        changes: dict[Path, Content | None] = dict.fromkeys(moves)
        for path, home in moves.items():
            if home not in moves and (held := self._files.get(home)) and held.record:
                changes[self.folder / LABELS / ASIDE / f"{digest(held.content)}.json"] = held.content
            changes[home] = self._files[path].content | {"imagePath": way_to(pictures[home], home)}
        if changes:
            change_together(self.folder, changes, part_list_text(self.values, self.landmarks))

    def _refuse_namesakes(self) -> None:
        """Cameras repeat their file names, so another folder's pictures could pass for the marked ones."""
        for index in sorted(self.marked):
            if not damage_of(picture := self.pictures[index].path):
                raise XtraError(
                    f"{picture} is not the picture that {self.path(index)} was drawn on. Give each folder a project "
                    f"of its own. If you only retouched the picture, delete {HASH!r} from that file."
                )

    def refresh(self) -> None:
        """Take in what has changed on the disk, as by LabelMe."""
        with self.lock:
            before, self._files = self._files, read_marks(self.folder, self._files)
            drawn = {name for file in self._files.values() if file.record for name in file.record.names}
            if (values := with_parts(self.values, sorted(drawn))) != self.values:
                self._save_parts(values)
            self.revision += before.keys() != self._files.keys() or any(
                before[path] is not file for path, file in self._files.items()
            )

    def _save_parts(self, values: dict[str, int]) -> None:
        write_text(self.folder / SETTINGS, part_list_text(values, self.landmarks))
        self.values = values
        self.revision += 1

    @property
    def names(self) -> list[str]:
        return [BACKGROUND, *self.values]

    @property
    def legend(self) -> Legend:
        values = self.values
        return Legend((BACKGROUND, *values), (0, *values.values()))

    @property
    def marked(self) -> set[int]:
        return {self._indices[path] for path, file in self._files.items() if file.record and path in self._indices}

    def usable(self) -> dict[int, MarksFile]:
        """The marks of the pictures that are there, and are as they were when they were marked."""
        files = {self._indices[path]: file for path, file in self._files.items() if path in self._indices}
        return {
            i: file for i, file in files.items() if file.record and is_drawn_on(file.content, self.pictures[i].path)
        }

    def left_out(self) -> list[str]:
        """For each of the other files that hold marks, or may, why it cannot teach."""
        reasons = []
        for path, file in self._files.items():
            picture = self.pictures[self._indices[path]].path if path in self._indices else None
            if file.damage:
                reasons.append(file.damage)
            elif file.record and (picture is None or hash_of(picture) is None):
                reasons.append(f"The picture of {path} has gone. If it was renamed, the next start finds it.")
            elif file.record and picture is not None and not is_drawn_on(file.content, picture):
                reasons.append(damage_of(picture) or f"{picture} has changed since it was marked.")
        return reasons

    def path(self, index: int) -> Path:
        return self.folder / LABELS / f"{self.pictures[index].relative}.json"

    def content(self, index: int) -> Content:
        if not (path := self.path(index)).is_file():
            picture = self.pictures[index].path
            return labelme_file([], way_to(picture, path), read_header(picture).size) | stamp_of(picture)
        if (file := MarksFile.read(path)).damage:
            raise XtraError(f"{file.damage} Mend that file, or delete it.")
        return file.content

    def record(self, index: int) -> Record | None:
        file = self._files.get(self.path(index))
        return file.record if file else None

    def state(self, index: int) -> str:
        if self.record(index) is None:
            return "unmarked"
        content = self.content(index)
        if not is_drawn_on(content, self.pictures[index].path):
            return "changed"
        return "empty" if not content["shapes"] else ACCEPTED if split(content)[0] else "marked"

    def size(self, index: int) -> np.ndarray:
        """That which the file's points refer to."""
        content, size = self.content(index), read_header(self.pictures[index].path).size
        stated = content.get("imageWidth"), content.get("imageHeight")
        return np.array(stated if content["shapes"] and all(stated) else size, int)

    def _write(self, index: int, content: Content) -> None:
        write_text(self.path(index), json.dumps(content))
        self._files = {path: file for path, file in self._files.items() if path != self.path(index)}
        self.refresh()

    def _record_step(self, step: Step) -> None:
        if step.after != step.before:
            self._write(step.picture, step.after)
            self._steps.append(step)

    def _change(self, index: int, tab: str, change: Callable[[Content, np.ndarray], Content]) -> None:
        """`change` is given the file's content, and the size that its points refer to."""
        picture = self.pictures[index].path
        if damage := damage_of(picture):
            raise UnreadablePicture(damage)
        with self.lock:
            self.refresh()
            if self.state(index) == "changed":
                raise XtraError(f"{picture} has changed since it was marked. First keep or drop those marks.")
            width, height = size = self.size(index)
            before = self.content(index) | stamp_of(picture) | {"imageWidth": int(width), "imageHeight": int(height)}
            self._record_step(Step(tab, index, before, change(before, size)))

    def _check_part(self, name: str) -> None:
        if name not in self.values:
            raise XtraError(f"There is no part {name!r}. It may have been changed in another tab.")

    def add_mark(self, index: int, name: str, places: Places, tab: str = "") -> None:
        """A point or a line. It takes back an acceptance."""

        def marked(content: Content, size: np.ndarray) -> Content:
            if name != BACKGROUND:
                self._check_part(name)
            points = (np.array(places) * size).round(1).tolist()
            mark = labelme_shape(name, points, "point" if len(points) == 1 else "linestrip")
            return with_shapes(content, [*split(content)[1], mark])

        self._change(index, tab, marked)

    def place(self, index: int, points: Sequence[tuple[str, int, Sequence[float] | None]], tab: str = "") -> None:
        """Put each name's landmark of a specimen at a place; or take it off, if that is None."""

        def placed(content: Content, size: np.ndarray) -> Content:
            shapes = content["shapes"]
            for name, specimen, place in points:
                self._check_part(name)
                shapes = [shape for shape in shapes if not is_landmark(shape, name, specimen)]
                if place is not None:
                    shapes.append(labelme_shape(name, [(size * place).round(2).tolist()], "point", specimen))
            return with_shapes(content, shapes)

        self._change(index, tab, placed)

    def erase(self, index: int, places: Places, reach: float, tab: str = "") -> None:
        """Remove the marks within `reach` of a path. That is a fraction of the picture's width."""
        self._change(index, tab, lambda content, size: erased(content, np.array(places) * size, reach * size[0]))

    def accept(self, index: int, outlines: Sequence[tuple[str, np.ndarray]], tab: str = "") -> None:
        """Keep named polygons `[N, 2]`, in fractions of the sides, as the picture's label. All else is background."""
        named = [(BACKGROUND, np.array([[0, 0], [1, 0], [1, 1], [0, 1]])), *outlines]

        def accepted(content: Content, size: np.ndarray) -> Content:
            polygons = [labelme_shape(name, (path * size).round(2).tolist()) for name, path in named]
            return with_shapes(content, as_accepted(polygons) + split(content)[1])

        self._change(index, tab, accepted)

    def set_empty(self, index: int, tab: str = "") -> None:
        self._change(index, tab, lambda content, _: with_shapes(content, [], flagged=True))

    def keep_marks(self, index: int) -> None:
        """Say that they still fit a picture that has changed."""
        if damage := damage_of(picture := self.pictures[index].path):
            raise UnreadablePicture(damage)
        with self.lock:
            self._write(index, self.content(index) | stamp_of(picture))

    def drop_marks(self, index: int, tab: str = "") -> None:
        with self.lock:
            before = self.content(index)
            self._record_step(Step(tab, index, before, with_shapes(before, [], flagged=False)))

    def _last_step(self, index: int, tab: str) -> int | None:
        return max((i for i, step in enumerate(self._steps) if (step.tab, step.picture) == (tab, index)), default=None)

    def can_undo(self, index: int, tab: str = "") -> bool:
        with self.lock:
            return self._last_step(index, tab) is not None

    def undo(self, index: int, tab: str = "") -> None:
        """This tab's last change to this picture, and nothing else."""
        with self.lock:
            if (last := self._last_step(index, tab)) is not None:
                step = self._steps[last]
                self._write(index, undone(self.content(index), step.before, step.after))
                del self._steps[last]

    def name_part(self, name: str, old: str | None = None) -> str:
        """Add a part, or rename one. Returns its name as it is kept."""
        name = plain_name(name)
        with self.lock:
            self.refresh()
            if not name or len(name) > MAX_NAME or len(self.names) + (old is None) > MAX_PARTS:
                raise XtraError(f"There are at most {MAX_PARTS - 1} parts, with names of 1 to {MAX_NAME} characters.")
            if name == VOID or fold(name) in [fold(other) for other in self.names if other != old]:
                raise XtraError(f"The name {name!r} is taken." + " To join two parts, use Merge." * (old is not None))
            if old is None:
                self._save_parts(with_parts(self.values, [name]))
            else:
                self._relabel(old, name)
            return name

    def merge_part(self, old: str, into: str) -> str:
        """Give a part's marks to another, whose name is returned."""
        with self.lock:
            self._check_part(into)
            if old == into:
                raise XtraError(f"Choose another part to merge {old!r} into.")
            self._relabel(old, into)
            return into

    def delete_part(self, name: str) -> None:
        """With its marks. Where it was outlined is background."""
        with self.lock:
            self._relabel(name, None)

    def _relabel(self, old: str, new: str | None) -> None:
        """In every file, whether or not its picture is there."""
        self.refresh()
        self._check_part(old)
        if damaged := [file.damage for file in self._files.values() if file.damage]:
            raise XtraError(f"Nothing was changed. {damaged[0]} Mend that file, or delete it.")
        is_renamed = new is not None and (new == old or new not in self.values)
        kept = {name: value for name, value in self.values.items() if name != old or is_renamed}
        values = {str(new) if name == old else name: value for name, value in kept.items()}
        contents = {path: relabelled(file.content, old, new) for path, file in self._files.items()}
        changes = {path: content for path, content in contents.items() if content != self._files[path].content}
        change_together(self.folder, changes, part_list_text(values, self.landmarks))
        steps = [
            step._replace(before=relabelled(step.before, old, new), after=relabelled(step.after, old, new))
            for step in self._steps
        ]
        self._steps = deque((step for step in steps if step.after != step.before), MAX_UNDO)
        self.values, self._files = values, {}
        self.revision += 1
        self.refresh()
