"""What the reader of a format is told, and what it gives back."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
from PIL import Image
from pydantic import BaseModel, ValidationError

from ..errors import XtraError, first_line
from ..io.discovery import fold
from .shapes import BACKGROUND, VOID, Shape, Size

BACKGROUND_NAMES = frozenset((BACKGROUND, "_background_", "__background__", "bg"))
VOID_NAMES = frozenset((VOID, "ignore", "void", "unlabeled", "unlabelled"))
PICTURE_HASH = "picture_sha256"  # our field in LabelMe's and COCO's files
Model = TypeVar("Model", bound=BaseModel)


@dataclass(frozen=True, kw_only=True)
class LabelOptions:
    """What the user says where the files can be read in two ways. Each field is a flag of the same name."""

    ignore_label: int | None = None  # a mask's value, a COCO category's id or a YOLO class, to leave out
    only: Sequence[str] = ()  # a format's name, or patterns that the label files must match
    classes: str | None = None  # the class list, if it does not lie with the masks
    first_value: Literal[0, 1] | None = None  # the mask value of the first name in a list without numbers
    drawn_on: Literal["upright", "stored"] | None = None  # for photos that EXIF turns
    pair_by: Literal["name", "content"] | None = None  # trust a label file's name, or the name that it states
    stretched: bool = False  # the labels were drawn on resized copies of the whole pictures
    keep_blank: bool = False  # a picture whose label is empty shows nothing, and is not just unlabelled
    keep_drafts: bool = False  # files of `xtra parts` that nobody has changed count beside the user's own


@dataclass(frozen=True)
class Record:
    """What one file says of one picture. It has shapes, or else a mask."""

    file: Path
    picture_names: Sequence[str]  # the likeliest first
    size: Size | None = None  # that it was drawn at
    upright: bool | None = None  # whether it was drawn after the EXIF orientation, if the tool is known
    shapes: Sequence[Shape] = ()
    read_mask: Callable[[Mapping[str, int]], np.ndarray] | None = None  # from each name's label
    mask_names: Collection[str] = ()
    complete: bool = False  # what is not marked is background, even where no part is outlined
    either_size: bool = False  # the size is no sign of the orientation
    shown: Image.Image | None = None  # a small grey copy of the picture that the tool showed, if the file holds it
    sha256: str | None = None  # of the picture's file, which our own files know
    small_copy: Path | None = None  # of the picture, in a folder of results
    is_numbered: bool = False  # its shapes' groups are the numbers that we gave their objects

    @property
    def names(self) -> set[str]:
        rest = [BACKGROUND] if self.read_mask is None and self.rest_is_background else []
        return {*self.mask_names, *(shape.name for shape in self.shapes), *rest}

    @property
    def rest_is_background(self) -> bool:
        """With only points, lines and background, all that is not marked is unknown."""
        outlined = {shape.name for shape in self.shapes if shape.form != "mark"}
        return self.complete or not self.shapes or bool(outlined - {BACKGROUND, VOID})

    @property
    def is_blank(self) -> bool:
        return not self.shapes and not self.complete and self.names <= {BACKGROUND}


@dataclass(frozen=True)
class Contents:
    records: list[Record]
    names: list[str]  # in the files' order, and with those that no record uses
    values: dict[str, int] = field(default_factory=dict)  # that stand for the names in index masks
    lists: list[Path] = field(default_factory=list)  # the files that gave the names, if they are apart
    background: str = BACKGROUND  # what the files call label 0


def plain_name(name: str) -> str:
    """A name without stray spaces, and with one word each for the background and for what is left out."""
    name = " ".join(name.split())
    return BACKGROUND if fold(name) in BACKGROUND_NAMES else VOID if fold(name) in VOID_NAMES else name


def parse_json(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except OSError as error:
        raise XtraError(f"Cannot read {file}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise XtraError(f"{file} is not valid JSON: {first_line(error)}.") from error


def validated(kind: type[Model], content: Any, where: str) -> Model:
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        raise XtraError(f"{where}{'.'.join(map(str, problem['loc'][:3]))}: {problem['msg']}.") from None
