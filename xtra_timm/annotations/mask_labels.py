"""What the values in a set's masks stand for: a class each, or void. One mask alone cannot tell."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import XtraError, some
from ..io.progress import warn
from .annotated import IGNORE
from .class_lists import BACKGROUND_NAMES, VOID_NAMES, distinct_names

MAX_CLASSES = 4096
WHITES = frozenset((255, 65535))


class MaskLabels(NamedTuple):
    names: list[str]  # by label
    labels: dict[int, int]  # by a mask's value; a value that is not here is void

    def apply(self, mask: np.ndarray) -> np.ndarray:
        """Labels `[H, W]` for a mask's values, with IGNORE for void."""
        values = np.array(sorted(self.labels))
        labels = np.array([self.labels[value] for value in values], np.int32)
        places = np.searchsorted(values, mask).clip(max=len(values) - 1)
        return np.where(values[places] == mask, labels[places], IGNORE)


def _black_and_white(seen: set[int], names: Mapping[int, str]) -> MaskLabels:
    white = max(seen)
    if len(names) > 2:
        raise XtraError(f"The masks hold only 0 and {white}, but the class list names {len(names)} classes.")
    if names.keys() == {0} and names[0].lower() not in BACKGROUND_NAMES:
        names = {1: names[0]}  # the list names only the object
    objects = [name for label, name in names.items() if label > 0]
    both = {0: names.get(0, "0"), 1: objects[0] if objects else str(white)}
    return MaskLabels(list(distinct_names(both).values()), dict.fromkeys(seen, 1) | {0: 0})


def _void_values(seen: set[int], names: Mapping[int, str]) -> set[int]:
    void = {value for value in seen if value < 0 or (value > 0 and names.get(value, "").lower() in VOID_NAMES)}
    whites = WHITES - names.keys()
    if not names and any(value > 255 for value in seen - WHITES):
        whites -= {255}  # one class among hundreds
    return void | (seen & whites)


def _report_doubts(found: Mapping[Path, frozenset[int]], classes: set[int], whites: set[int], named: bool) -> None:
    """Warn where the void may be a class, or a class the void."""
    with_white = {path: values for path, values in found.items() if values & whites}
    only_background = [path for path, values in with_white.items() if values & classes == {0}]
    if only_background and not any(values & classes - {0} for values in with_white.values()):
        warn(
            f"{len(only_background)} mask(s), such as {only_background[0]}, hold only 0 and {max(whites)}, while "
            f"others hold labels. {max(whites)} is ignored as void; if it is an object, save all masks in one way."
        )
    elif len(classes) == 1:
        warn(f"The masks have only one class, {min(classes)}, so any model that is trained on them scores 100.")
    elif not named and (max(classes) > len(classes) + 1 or max(classes) == 254):  # the latter as soft edges give
        left_out = f", and {some(sorted(whites))} is ignored as void" if whites else ""
        warn(
            f"The masks' values do not look like labels. {some(sorted(classes))} are scored as classes{left_out}. "
            "Pass --ignore-label for a void value, or name the classes' values in classes.txt."
        )


def assign_labels(found: Mapping[Path, frozenset[int]], names: Mapping[int, str], ignore: int | None) -> MaskLabels:
    """Give labels to a set's values. A value is its own label, but for white objects and values beyond `MAX_CLASSES`.

    Args:
        found: The values in each mask file.
        names: The class list, which may be empty.
        ignore: A value that the user calls void.
    """
    seen = set().union(*found.values()) - {ignore}
    objects = seen - {0}
    called_void = any(names.get(value, "").lower() in VOID_NAMES for value in objects)
    if objects and objects <= WHITES and not called_void:
        binary = _black_and_white(seen, names)
        return binary._replace(labels={value: label for value, label in binary.labels.items() if value != ignore})
    void = _void_values(seen, names)
    classes = seen - void
    if not classes:
        raise XtraError("Every pixel of the masks is ignored, so there is nothing to learn or score.")
    if names and max(classes) > max(names):
        path = next(path for path, values in found.items() if max(classes) in values)
        raise XtraError(
            f"{path} has label {max(classes)}, but the class names end at {max(names)}. "
            "Name it, or pass --ignore-label."
        )
    listed = sorted({0, *classes, *names})
    if len(listed) > MAX_CLASSES:
        raise XtraError(f"The masks have {len(listed)} classes, and the limit is {MAX_CLASSES}.")
    _report_doubts(found, classes, void & WHITES, bool(names))
    values = range(listed[-1] + 1) if listed[-1] < MAX_CLASSES else listed
    by_value = distinct_names({value: names.get(value, str(value)) for value in values})
    labels = {value: label for label, value in enumerate(values) if value in classes}
    return MaskLabels(list(by_value.values()), labels)
