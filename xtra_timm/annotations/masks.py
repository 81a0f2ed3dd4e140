"""Masks as labels: what each value or colour stands for. One mask alone cannot tell."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import XtraError, some
from ..io.masks import CLEAR, GREY, SMALL_VALUES, harden, read_mask, solid_values, values_in
from ..io.pictures import read_header
from ..io.progress import in_threads
from .class_lists import ClassList, read_class_list
from .records import Contents, LabelOptions, Record, plain_name
from .shapes import BACKGROUND, VOID

LISTS = (
    "labelmap.txt",
    "label_colors.txt",
    "class_dict.csv",
    "_classes.csv",
    "classes.csv",
    "objectInfo150.txt",
    "classes.txt",
    "class_names.txt",
    "label_names.txt",
    "labels.txt",
)
OURS = ".labels.png"
WHITES = frozenset((255, 65535))
WHITE, VOC_VOID = 0xFFFFFF, 0xE0E0C0
MAX_CLASSES = 4096
MAX_THIN = 7  # values without a name that never fill 3 x 3 pixels, in one mask
NAME_THEM = "Give each name its value or colour in a class list (--classes)."


class _Survey(NamedTuple):
    path: Path
    form: str
    colours: dict[int, int]  # by value
    rim: int  # the commonest value along the picture's edge
    named: frozenset[int]  # as `harden` was told
    size: tuple[int, int]


def _survey(path: Path, class_list: ClassList | None) -> _Survey:
    mask, rows = read_mask(path), class_list.numbered(0) if class_list else []
    present = np.array(sorted(values_in(mask.values)))
    listed = np.isin(mask.colours_of(present), [row.colour for row in rows if row.colour is not None])
    listed |= np.isin(present, [row.value or 0 for row in rows if row.colour is None]) | path.name.endswith(OURS)
    named = frozenset(present[listed].tolist())
    values = harden(mask, named).values
    present = np.array(sorted(values_in(values)))
    unnamed = set(present.tolist()) - named
    if mask.form != "deep" and len(unnamed) > MAX_THIN and max(unnamed - WHITES) >= SMALL_VALUES:
        thin = unnamed - set(solid_values(values))
        if len(thin) > max(MAX_THIN, len(unnamed) / 2):
            raise XtraError(f"{path} has {len(thin)} stray shades. Was it smoothed? Save it without anti-aliasing.")
    rim, counts = np.unique(np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]]), return_counts=True)
    colours = dict(zip(present.tolist(), mask.colours_of(present).tolist()))
    return _Survey(path, mask.form, colours, int(rim[counts.argmax()]), named, (values.shape[1], values.shape[0]))


def _goes_by_colour(surveys: Sequence[_Survey], class_list: ClassList | None, reading: LabelOptions) -> bool:
    """A palette's indices count, unless a PNG optimiser has changed them or the list speaks of colours."""
    pairs = {pair for survey in surveys if survey.form == "palette" for pair in survey.colours.items()}
    reordered = len(dict(pairs)) < len(pairs) or any(value and not colour for value, colour in pairs)
    if any(survey.form == "colour" for survey in surveys):
        return True
    if class_list is None or class_list.rows[0].colour is None:
        return reordered and not any(survey.path.name.endswith(OURS) for survey in surveys)
    return reordered or (class_list.rows[0].value is None and reading.first_value is None)


def _listed_values(class_list: ClassList, seen: set[int], reading: LabelOptions) -> dict[int, str]:
    rows, first = class_list.rows, reading.first_value
    if first is None and rows[0].value is None and plain_name(rows[0].name) not in (BACKGROUND, VOID):
        # Only a value as high as the count of names, or the one white of a single name, shows that they count from 1.
        is_certain = len(rows) in seen or (len(rows) == 1 and seen & WHITES)
        if not is_certain or any(plain_name(row.name) == BACKGROUND for row in rows):
            raise XtraError(
                f"{class_list.path} does not start with the background, so {rows[0].name!r} may be the masks' value 0 "
                "or 1, or a title. Pass --first-value 0 or 1, put # before a title, or give each name its value."
            )
        first = 1
    return class_list.table([(row.value or 0, row.name) for row in class_list.numbered(first or 0)], "{}")


def _white_is_void(masks: Mapping[Path, set[int]], seen: set[int], is_listed: bool) -> None:
    """Refuse masks whose white may as well be a part."""
    classes = seen - WHITES - {CLEAR}
    with_white = {path: values for path, values in masks.items() if values & WHITES}
    is_alone = not any(values & classes - {0} for values in with_white.values())
    are_greys = not is_listed and min(classes - {0}) >= SMALL_VALUES
    if are_greys or (is_alone and any(0 in values for values in with_white.values())):
        white = max(seen & WHITES)
        raise XtraError(
            f"{next(iter(with_white))} has the value {white}, which beside {some(sorted(classes))} may be a part or "
            f"void. Pass --ignore-label {white}, or name it in a class list."
        )


def _name_values(masks: Mapping[Path, set[int]], class_list: ClassList | None, reading: LabelOptions) -> dict[int, str]:
    seen = set().union(*masks.values()) - {reading.ignore_label}
    names = _listed_values(class_list, seen, reading) if class_list else {}
    parts = [name for value, name in names.items() if value > 0 and name not in (BACKGROUND, VOID)]
    unnamed_whites, others = (seen & WHITES) - names.keys(), seen - WHITES - {0, CLEAR}
    if unnamed_whites and not others:  # white on black
        if len(parts) > 1:
            raise XtraError(f"The masks hold only 0 and {max(seen)}, but the class list names {len(parts)} parts.")
        names = {0: names.get(0, BACKGROUND)} if names else {}
        names |= dict.fromkeys(unnamed_whites, parts[0] if parts else str(max(seen)))
    elif unnamed_whites:
        _white_is_void(masks, seen, class_list is not None)
        is_one_of_many = class_list is None and max(others) > 255
        names |= dict.fromkeys(unnamed_whites - {255} if is_one_of_many else unnamed_whites, VOID)
    names |= {value: VOID for value in seen if CLEAR < value < 0 and value not in names}
    if class_list is None:
        return {value: str(value) for value in seen | {0}} | names
    return names if 0 in names else {0: BACKGROUND} | names


def _name_colours(seen: set[int], class_list: ClassList | None) -> dict[int, str]:
    if class_list and class_list.rows[0].colour is not None:
        listed = class_list.table([(row.colour or 0, row.name) for row in class_list.rows], "#{:06x}")
        return {0: BACKGROUND, VOC_VOID: VOID} | listed
    background = 0 if 0 in seen or CLEAR in seen else WHITE
    names = {colour: f"#{colour:06x}" for colour in sorted(seen - {CLEAR})} | {background: BACKGROUND, VOC_VOID: VOID}
    if class_list is None:
        return names
    parts = [row.name for row in class_list.rows if plain_name(row.name) not in (BACKGROUND, VOID)]
    paints = [colour for colour, name in names.items() if name not in (BACKGROUND, VOID)]
    if len(parts) > 1 or len(paints) > 1:
        raise XtraError(f"The masks go by colour, but {class_list.path} gives no colours. Add them, as in head:255,0,0")
    return names | dict(zip(paints, parts))


def _check_background(masks: Mapping[Path, set[int]], rims: set[int], white: int | None) -> None:
    """Unless a list states otherwise, black is the background. Refuse masks in which it may as well be paint."""
    for path, values in masks.items():
        if {CLEAR, 0} <= values:
            raise XtraError(f"{path} is transparent in places, so its black may be paint or background. {NAME_THEM}")
    if rims == {white} and any(0 in values for values in masks.values()):
        raise XtraError(f"{next(iter(masks))} is white all round, so white or black may be the background. {NAME_THEM}")


def _labels_of(survey: _Survey, names: Mapping[int, str], labels: Mapping[str, int]) -> np.ndarray:
    values = harden(read_mask(survey.path), survey.named).values
    known = sorted(names)
    table = np.array([labels[names[value]] for value in known], np.int32)
    return table[np.searchsorted(known, values).clip(max=len(known) - 1)]


def _read_group(files: Mapping[Path, Sequence[str]], class_list: ClassList | None, reading: LabelOptions) -> Contents:
    surveys = in_threads(partial(_survey, class_list=class_list), list(files), "Checking masks")
    by_colour = _goes_by_colour(surveys, class_list, reading)
    keys = {s.path: s.colours if by_colour else {value: value for value in s.colours} for s in surveys}
    if {key for table in keys.values() for key in table.values()} == {CLEAR, 0}:  # black paint on a clear layer
        is_named = class_list and any(row.colour == 0 and plain_name(row.name) != BACKGROUND for row in class_list.rows)
        paint = 0 if is_named else WHITE if by_colour else 255
        keys = {path: {value: key or paint for value, key in table.items()} for path, table in keys.items()}
    masks = {path: set(table.values()) for path, table in keys.items()}
    seen = set().union(*masks.values())
    if class_list is None or (class_list.rows[0].value is None and class_list.rows[0].colour is None):
        white = WHITE if by_colour else 255 if seen <= {0, 255} - {reading.ignore_label} else None
        _check_background(masks, {keys[survey.path][survey.rim] for survey in surveys}, white)
    names = _name_colours(seen, class_list) if by_colour else _name_values(masks, class_list, reading)
    background = BACKGROUND
    if BACKGROUND not in names.values() and not any({CLEAR, 0} <= values for values in masks.values()):
        background = names.pop(0).replace(VOID, BACKGROUND)  # it has another name, such as "unlabeled"
    names = {0: BACKGROUND} | names | {CLEAR: BACKGROUND}
    if reading.ignore_label is not None and not by_colour:
        names[reading.ignore_label] = VOID
    records = []
    for survey in surveys:
        ignored = reading.ignore_label and reading.ignore_label * (GREY if survey.form == "colour" else 1)
        table = {value: key for value, key in keys[survey.path].items() if value != ignored}
        if unknown := set(table.values()) - names.keys():
            assert class_list is not None
            has = f"the colour #{max(unknown):06x}" if by_colour else f"label {max(unknown)}"
            is_index = by_colour and survey.form != "colour"
            remedy = "--first-value 0 if the values count its lines" if is_index else "--ignore-label"
            raise XtraError(f"{survey.path} has {has}, which {class_list.path} lacks. Name it, or pass {remedy}.")
        own = {value: names[table[value]] if value in table else VOID for value in survey.colours}
        upright = survey.path.name.endswith(OURS) or read_header(survey.path).orientation > 1 or None
        read = partial(_labels_of, survey, own)
        records.append(Record(survey.path, files[survey.path], survey.size, upright, (), read, set(own.values())))
    ordered = names if by_colour else dict(sorted(names.items()))
    values = {} if by_colour else {name: value for value, name in reversed(ordered.items()) if value >= 0}
    return Contents(records, list(ordered.values()), values, background=background)


def _choose_list(paths: Sequence[Path]) -> ClassList | None:
    """Of the lists in one folder, that with colours; all must name the same parts."""
    lists = sorted(map(read_class_list, paths), key=lambda listed: listed.rows[0].colour is None)
    by_value = [sorted(listed.rows, key=lambda row: row.value or 0) for listed in lists]
    parts = [[row.name for row in rows if plain_name(row.name) not in (BACKGROUND, VOID)] for rows in by_value]
    for listed, names in zip(lists[1:], parts[1:]):
        if (names != parts[0]) if lists[0].rows[0].colour is None else (set(names) != set(parts[0])):
            raise XtraError(f"{lists[0].path} and {listed.path} name the masks differently. Choose with --classes.")
    return lists[0] if lists else None


def read_masks(
    files: Mapping[Path, Sequence[str]], lists: Mapping[Path, Sequence[Path]], reading: LabelOptions
) -> Contents:
    """Every mask is read once here, so that a bad one is refused before any training.

    Args:
        files: Each mask, with the names that its picture may have.
        lists: The class lists that lie nearest to each of the masks' folders.
        reading: The user's flags.
    """
    groups: dict[tuple[Path, ...], dict[Path, Sequence[str]]] = {}
    for file, picture_names in files.items():
        groups.setdefault(tuple(lists[file.parent]), {})[file] = picture_names
    chosen = [_choose_list(paths) for paths in groups]
    if None in chosen and len(groups) > 1:
        raise XtraError(f"{next(iter(groups[()]))} has no class list, while other masks have. Pass one as --classes.")
    read = [_read_group(group, class_list, reading) for group, class_list in zip(groups.values(), chosen)]
    names = list(dict.fromkeys(name for contents in read for name in contents.names))
    if len(names) > MAX_CLASSES:
        raise XtraError(f"The masks have {len(names)} classes, and the limit is {MAX_CLASSES}.")
    records = [record for contents in read for record in contents.records]
    values = read[0].values if all(contents.values == read[0].values for contents in read) else {}
    return Contents(records, names, values, [listed.path for listed in chosen if listed], read[0].background)
