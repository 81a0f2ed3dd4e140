"""What the page for landmarks can ask for. The model learns when its guesses are wanted, which takes some seconds."""

import random
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..annotations.landmarks import LabelledPoints, specimens_in, usable
from ..errors import UnreadablePicture, XtraError
from ..export.folder import check_model_folder, save_model
from ..io.files import locked
from ..io.pictures import load_picture, read_header
from ..landmarks.placer import Placer, Pose
from ..landmarks.views import as_pairs
from ..layers.landmarks import DOUBTFUL
from ..parts.encode import Encoder
from ..teach.landmarks import teach_head, with_landmarks
from .marks import specimen_of
from .pictures import damage_of
from .project import MODEL, Project
from .saving import digest_of_marks
from .session import OFFERED, Session, Sources


class LandmarkSession(Session):
    page = "landmarks.html"

    def __init__(self, project: Project, sources: Sources, encoder: Encoder) -> None:
        super().__init__(project, sources)
        self.encoder, self._learning = encoder, threading.Lock()
        self._taught: tuple[Any, Placer | None] = None, None  # with what it was taught from

    def _placer(self) -> tuple[str, Placer | None]:
        """The digest of the marks as they are now, and what they teach. None until two points lie apart."""
        with self._learning:
            with self.project.lock:
                self.project.refresh()
                names, files = self.project.names[1:], self.project.usable()
            if self._taught[0] != (key := (digest_of_marks(self.project, files), names)):
                pictures = {}
                for index, file in files.items():
                    if file.record and not damage_of(path := self._path(index)):
                        pictures[path] = usable(specimens_in(file.record, names, read_header(path).size))
                labels = LabelledPoints(names, {path: own for path, own in pictures.items() if len(own)})
                head, encoder = teach_head(self.encoder, labels) if labels.pictures else None, self.encoder
                self._taught = key, Placer(head, encoder.unit_patches, encoder.preprocess.patch) if head else None
            return key[0], self._taught[1]

    def _poses(self, placer: Placer, index: int) -> tuple[Sequence[Pose], tuple[int, int]]:
        picture = load_picture(self._path(index))
        return placer.search(picture, [placer.whole_view(picture.size)]), picture.size

    def _mark(self, shape: dict[str, Any], name: str | None, places: list[Any]) -> dict[str, Any]:
        return {"name": name, "specimen": specimen_of(shape), "place": places[0]}

    def parts(self, index: int, small: bool) -> dict[str, Any]:
        """The model's guesses, in the form of `marks`."""
        if (placer := self._placer()[1]) is None:
            return {"marks": []}
        poses, size = self._poses(placer, index)
        marks = [
            {"name": name, "specimen": number, "place": place.tolist(), "confidence": sure, "doubtful": sure < DOUBTFUL}
            for number, pose in enumerate(poses, start=1)
            for name, place, sure in zip(placer.head.names, as_pairs(pose.points) / size, pose.confidence.tolist())
        ]
        return {"marks": marks}

    def offer(self, current: int) -> int | None:
        """Of a few unmarked pictures, the one of whose points the model is least sure."""
        placer, marked = self._placer()[1], self.project.marked
        waiting = [
            index for index in self.in_offered_order(random.Random(len(marked))) if index not in (*marked, current)
        ]
        scores = {}
        for index in [index for index in waiting if self._path(index) in self.sources.doubted][:OFFERED] or waiting:
            try:
                poses = self._poses(placer, index)[0] if placer else []
            except UnreadablePicture:
                continue
            scores[index] = np.mean([pose.confidence for pose in poses]) if poses else 0
            if len(scores) == OFFERED:
                break
        return min(scores, key=scores.__getitem__, default=None)

    def _save(self) -> None:
        marks, placer = self._placer()
        if placer is None:
            raise XtraError("No picture has two points that lie apart.")
        folder: Path = self.project.folder / MODEL
        provenance = {"made_by": "xtra label --landmarks", "backbone": self.sources.model, "settings": {"marks": marks}}
        with locked(folder):
            check_model_folder(folder, overwrite=True)
            save_model(with_landmarks(self.encoder.model, placer.head), folder, overwrite=True, provenance=provenance)
