"""COCO-style JSON: finding a data set's files, and joining their records to the pictures."""

import operator
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from ..errors import XtraError
from ..io.discovery import pictures_in, without_masks
from ..io.files import read_text
from ..io.progress import warn
from .coco_records import read_records
from .coco_shapes import Record, fits, in_fractions, polygons_of, scale_to_pixels
from .matching import PictureFinder
from .orientation import drawn_upright, read_headers
from .splits import TEST_NAMES, TRAIN_NAMES, split_words


class CocoImage(NamedTuple):
    path: Path
    record: Record  # its "width" and "height" are those that the annotations were drawn at
    annotations: list[Record]
    upright: bool = False  # whether they were drawn after the EXIF orientation


class CocoFile(NamedTuple):
    images: list[CocoImage]
    categories: dict[int | str, str]


def is_coco(path: Path) -> bool:
    try:
        return re.search(r'"(images|annotations)"\s*:\s*\[', read_text(path)) is not None
    except XtraError:
        return False


def _split_of(path: Path, root: Path) -> str | None:
    """From the file's name, or else from its folder's, as in Roboflow's train/_annotations.coco.json."""
    words = split_words(path.stem) or split_words(str(path.parent.relative_to(root)))
    return words.pop() if len(words) == 1 else None


def _year(path: Path) -> str:
    return "".join(re.findall(r"(?<!\d)20\d\d(?!\d)", path.stem))


def _choose(files: list[Path], year: str | None = None) -> Path:
    """That of the given year, or else the newest, with the plainest name."""
    chosen = max(files, key=lambda path: (_year(path) == year, _year(path), -len(path.stem)))
    if len(files) > 1:
        others = ", ".join(path.name for path in files if path != chosen)
        warn(f"Reading the annotations in {chosen}, and not {others}.")
    return chosen


def find_coco_files(root: Path) -> dict[str, Path]:
    """The annotation files of the "train" and "test" splits. A lone file is the test split."""
    folders = [folder for folder in sorted(root.glob("*/")) if split_words(folder.name)]
    files = [path for folder in (root, root / "annotations", *folders) for path in sorted(folder.glob("*.json"))]
    files += sorted(root.glob("annotations/*/*.json"))
    files = [path for path in files if not path.name.startswith(".")]
    instances = [path for path in files if path.name.startswith("instances")]
    files = instances or [path for path in files if is_coco(path)]
    by_split = defaultdict(list)
    for path in files:
        by_split[_split_of(path, root)].append(path)
    tests = next((by_split[name] for name in TEST_NAMES if by_split[name]), [])
    if not tests:
        return {"test": _choose(files)} if files else {}
    test = _choose(tests)
    trains = [path for name in TRAIN_NAMES for path in by_split[name]]
    return {"test": test} | ({"train": _choose(trains, _year(test))} if trains else {})


class _Locator:
    """Finds an image record's file. Data sets disagree on what `file_name` is relative to."""

    def __init__(self, root: Path, file: Path) -> None:
        self.root, self.file = root, file
        splits = [file.stem.removeprefix("instances_"), *sorted(split_words(file.stem))]
        # The split's own folders come first, since two splits may use the same names.
        in_split_folder = file.parent.parent == root and split_words(file.parent.name)
        self.folders = [file.parent, file.parent / "images"] if in_split_folder else []
        self.folders += [folder / split for split in splits for folder in (root, root / "images")]
        self.folders += [root, root / "images"]
        self.by_name: dict[str, list[Path]] = defaultdict(list)

    def __call__(self, record: Record) -> Path:
        name = record["file_name"].replace("\\", "/")
        for folder in self.folders:
            if (folder / name).is_file():
                return folder / name
        if not self.by_name:
            for path in without_masks(pictures_in(self.root), self.root):
                self.by_name[path.name].append(path)
        matches = self.by_name.get(Path(name).name, [])
        if len(matches) != 1:
            raise XtraError(f"{self.file} lists {name}, but {self.root} has {len(matches)} pictures of that name.")
        return matches[0]


def _first_name(record: Record) -> str | None:
    extra = record.get("extra")
    return extra.get("name") if isinstance(extra, dict) and isinstance(extra.get("name"), str) else None


def _by_id(records: list[Record], field: str, kind: str, file: Path) -> dict[int | str, Record]:
    table: dict[int | str, Record] = {}
    for record in records:
        first = table.setdefault(record["id"], record)
        if first[field] != record[field]:
            raise XtraError(f"{file} gives the {kind} id {record['id']} to both {first[field]} and {record[field]}.")
    return table


def _with_sizes(images: list[CocoImage]) -> list[CocoImage]:
    """Check each record's size against its picture, or take it from there."""
    paths = [image.path for image in images]
    headers = read_headers(paths)
    stated = [(image.record["width"], image.record["height"]) for image in images]
    sizes = [size if all(size) else None for size in stated]
    sized = []
    # Our own files say that they are upright, which a square picture's size cannot show.
    known = [
        image.record.get("upright") is True and h is not None and h.size == s
        for image, h, s in zip(images, headers, sizes)
    ]
    guessed = drawn_upright(paths, [None if sure else header for sure, header in zip(known, headers)], sizes)
    for image, header, size, upright in zip(images, headers, sizes, map(operator.or_, known, guessed)):
        if size is None and header is None:
            raise XtraError(f"Cannot read {image.path}, and its record gives no width and height.")
        if size is None and header is not None:
            size = header.size if upright else header.stored_size
            image.record["width"], image.record["height"] = size
        sized.append(image._replace(upright=upright))
    return sized


def _check_shapes(images: list[CocoImage], file: Path) -> None:
    outlined = [annotation for image in images for annotation in image.annotations if polygons_of(annotation)]
    fractions = [annotation for annotation in outlined if in_fractions(annotation)]
    all_fractions = 0 < len(fractions) == len(outlined)
    if not all_fractions and any(value % 1 for a in fractions for polygon in polygons_of(a) for value in polygon):
        raise XtraError(f"{file} has some polygons in pixels and {len(fractions)} between 0 and 1. Give all in pixels.")
    misfits = []
    for image in images:
        size = image.record["width"], image.record["height"]
        for annotation in image.annotations:
            if all_fractions:
                scale_to_pixels(annotation, size)
            if not fits(annotation, size, f"{file}: an annotation of {image.path.name}"):
                misfits.append(image.path)
    if all_fractions:
        warn(f"Every polygon of {file} lies between 0 and 1, so they are read as fractions of the picture's sides.")
    if misfits:
        warn(
            f"{len(misfits)} polygon(s) of {file} reach outside their picture, as in {misfits[0].name}, and are cut "
            "at its edge. If the pictures were resized, scale the annotations too."
        )


def read_coco_file(
    root: Path, file: Path, finder: PictureFinder | None = None, annotated_only: bool = False
) -> CocoFile:
    """A file's pictures, each once and with its checked annotations. They lie below `root`, unless given a `finder`."""
    records = read_records(file)
    categories = {
        key: record["name"] for key, record in _by_id(records["categories"], "name", "category", file).items()
    }
    locate = _Locator(root, file)
    by_path: dict[Path, CocoImage] = {}
    by_id, annotated = {}, {annotation["image_id"] for annotation in records["annotations"]}
    for key, record in _by_id(records["images"], "file_name", "image", file).items():
        if annotated_only and key not in annotated:
            continue
        # Roboflow renames the pictures, and keeps their first names under "extra".
        names = [record["file_name"], *filter(None, [_first_name(record)])]
        path = locate(record) if finder is None else finder(names, file)
        by_id[key] = by_path.setdefault(path, CocoImage(path, record, []))
    strays = []
    for annotation in records["annotations"]:
        if annotation["category_id"] not in categories:
            raise XtraError(f"{file} uses category {annotation['category_id']}, which it does not list.")
        if annotation["image_id"] in by_id:
            by_id[annotation["image_id"]].annotations.append(annotation)
        else:
            strays.append(annotation["image_id"])
    images = _with_sizes(list(by_path.values()))
    _check_shapes(images, file)
    if strays:
        warn(f"{len(strays)} annotation(s) of {file} are left out: it lists no image id such as {strays[0]!r}.")
    return CocoFile(images, categories)


def used_categories(content: CocoFile) -> set[str]:
    return {content.categories[a["category_id"]] for image in content.images for a in image.annotations}


def count_box_only(content: CocoFile) -> int:
    return sum(not annotation["segmentation"] for image in content.images for annotation in image.annotations)
