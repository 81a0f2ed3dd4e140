"""A folder of index or colour masks, named after some of a collection's pictures."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ..errors import XtraError
from ..io.discovery import MASK_WORDS, Found, pictures_in
from ..io.files import read_text
from ..io.masks import (
    MASK_EXTENSIONS,
    is_in_colour,
    looks_like_mask,
    palettes_differ,
    read_colours,
    read_mask,
    values_in,
)
from ..io.pictures import read_header
from ..io.progress import in_threads, warn
from .annotated import Sample
from .class_lists import BACKGROUND_NAMES, VOID_NAMES, distinct_names, read_class_list
from .mask_labels import MaskLabels, assign_labels
from .matching import PictureFinder
from .orientation import drawn_upright, read_headers

CLASS_LISTS = ("classes.txt", "class_names.txt", "label_names.txt", "labels.txt", "_classes.csv")
COLOUR_LISTS = ("labelmap.txt", "label_colors.txt", "class_dict.csv")
ROLE = re.compile(rf"([\W_]+({MASK_WORDS}|colou?r)[a-z]*)+$|^({MASK_WORDS})[a-z]*[\W_]+", re.IGNORECASE)
RGB = r"(?P<r>\d{1,3})[ ,\t]+(?P<g>\d{1,3})[ ,\t]+(?P<b>\d{1,3})"
COLOUR_LINES = (re.compile(rf"{RGB}[ ,\t]+(?P<name>\D.*)"), re.compile(rf"(?P<name>.+?)[:, \t]+{RGB}(:.*)?"))
MAX_COLOURS = 256
VOC_VOID = 0xE0E0C0
Read = tuple[list[Sample], list[str], list[int], list[Path]]


def _beside(folder: Path, names: Sequence[str]) -> Path | None:
    """A list lies with the masks, or up to two folders above them, as in an export or in ADE20K's layout."""
    places = (folder, *folder.absolute().parents[:2])
    return next((place / name for place in places for name in names if (place / name).is_file()), None)


def _colour_names(folder: Path) -> dict[int, str]:
    """Names by 0xRRGGBB, from lines such as CVAT's "wheel:0,128,0::" and CamVid's "0 128 0 wheel"."""
    names, path = {}, _beside(folder, COLOUR_LISTS)
    for line in read_text(path).split("\n") if path else ():
        match = next(filter(None, (pattern.fullmatch(line.strip()) for pattern in COLOUR_LINES)), None)
        if match and not line.startswith("#"):
            names[int(match["r"]) << 16 | int(match["g"]) << 8 | int(match["b"])] = match["name"].strip()
    return names


def _mask_files(source: Path) -> list[Path]:
    if source.is_file():
        return [source]
    if (source / "SegmentationClass").is_dir():  # Pascal VOC's layout has masks of instances too
        source = source / "SegmentationClass"
    return sorted({*pictures_in(source), *source.rglob("*.labels.png")})


def _pairs(source: Path, pictures: Sequence[Found]) -> dict[Path, Path]:
    """Each mask, with its picture."""
    listed, files = {found.path.resolve() for found in pictures}, _mask_files(source)
    lossless = [path for path in files if path.suffix.lower() in MASK_EXTENSIONS]
    masks = [path for path in lossless if path.resolve() not in listed or looks_like_mask(path, colours=True)]
    if not masks and (lossy := [path for path in files if path.resolve() not in listed]):
        read_mask(lossy[0], colours=True)  # which says why it is no mask
    own = {path.resolve() for path in masks}
    finder, pairs, strays = PictureFinder([found for found in pictures if found.path.resolve() not in own]), {}, []
    for mask in masks:
        folder = mask.parent.relative_to(source) if source.is_dir() else Path()
        bare = ROLE.sub("", mask.stem)
        names = [f"{mask.stem}.", mask.stem, f"{bare}.", bare]  # as in a.png, a.jpg.png and a_mask.png
        names = [(folder / (name + "?" if name.endswith(".") else name)).as_posix() for name in names if name]
        if any(finder.best(name, source) for name in names):
            pairs[mask] = finder(names, mask)
        else:
            strays.append(mask)
    if strays and pairs:
        warn(f"{len(strays)} mask(s), such as {strays[0]}, are named after none of the pictures, and are left out.")
    return pairs


def _colour_labels(found: dict[Path, frozenset[int]], names: dict[int, str]) -> MaskLabels:
    seen = set().union(*found.values())
    if names and (unknown := seen - names.keys() - {0, VOC_VOID}):
        path = next(path for path, values in found.items() if values & unknown)
        raise XtraError(f"{path} has the colour #{min(found[path] & unknown):06x}, which the list of colours lacks.")
    if len(seen) > MAX_COLOURS:
        raise XtraError(f"The masks have {len(seen)} colours. Were they smoothed? Save them without anti-aliasing.")
    named = [colour for colour, name in names.items() if name.lower() in BACKGROUND_NAMES]
    background = named or ([0] if 0 in seen and 0 not in names else [0xFFFFFF] if not names else [])
    void = {colour for colour, name in names.items() if name.lower() in VOID_NAMES} | {VOC_VOID} - names.keys()
    parts = [colour for colour in names or sorted(seen) if colour in seen and colour not in {*background, *void}]
    by_label = {0: "background"} | {i: names.get(colour, f"#{colour:06x}") for i, colour in enumerate(parts, start=1)}
    labels = dict.fromkeys(background, 0) | {colour: i for i, colour in enumerate(parts, start=1)}
    return MaskLabels(list(distinct_names(by_label).values()), labels)


def _index_labels(
    found: dict[Path, frozenset[int]], names: dict[int, str], ignore: int | None
) -> tuple[MaskLabels, list[int]]:
    """Labels without gaps, and the value that each stands for."""
    assigned = assign_labels(found, names, ignore)
    value_of = {label: value for value, label in sorted(assigned.labels.items(), reverse=True)} | {0: 0}
    used = sorted(value_of)
    by_label = {label: assigned.names[label] for label in used} | ({} if 0 in names else {0: "background"})
    labels = {value: used.index(label) for value, label in assigned.labels.items()}
    return MaskLabels(list(distinct_names(by_label).values()), labels), [value_of[label] for label in used]


def _values(path: Path, in_colour: bool) -> np.ndarray:
    return read_colours(path) if in_colour else read_mask(path)


def _read(path: Path, in_colour: bool, labels: MaskLabels) -> np.ndarray:
    return labels.apply(_values(path, in_colour))


def read_loose_masks(source: Path, pictures: Sequence[Found], ignore_label: int | None) -> Read | None:
    """Samples, names, values and files; or None, if no mask is named after a picture."""
    pairs = _pairs(source, pictures)
    if not pairs:
        return None
    masks, folder = list(pairs), next(iter(pairs)).parent
    colours = _colour_names(folder)
    in_colour = any(map(is_in_colour, masks)) or palettes_differ(masks)
    found = dict(zip(masks, in_threads(lambda path: values_in(_values(path, in_colour)), masks, "Checking masks")))
    if in_colour:
        labels = _colour_labels(found, colours)
        values = list(range(len(labels.names)))
    else:
        listed = _beside(folder, CLASS_LISTS)
        names = read_class_list(listed) if listed else dict(enumerate(colours.values()))
        labels, values = _index_labels(found, names, ignore_label)
    photos, headers = list(pairs.values()), [read_header(mask) for mask in masks]
    upright = drawn_upright(photos, read_headers(photos), [header.size for header in headers])
    samples = [
        Sample(photo, read_mask=partial(_read, mask, in_colour, labels), upright=drawn or header.orientation > 1)
        for mask, photo, header, drawn in zip(masks, photos, headers, upright)
    ]
    return samples, labels.names, values, masks
