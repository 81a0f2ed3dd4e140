"""From files of landmarks, in any format, to each picture's specimens."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import XtraError, some
from ..io.discovery import Found, fold
from ..io.pictures import read_header
from ..io.progress import warn
from . import point_files
from .coco import read_keypoints
from .labelme import read_labelme
from .matching import Pair, pair_up
from .orientation import drawn_upright
from .project import with_projects_values
from .records import Contents, LabelOptions, Record
from .sample import turn_points
from .shapes import BACKGROUND, Shape
from .sources import LabelSource

MAX_LANDMARKS = 255
MIN_SPAN = 4  # pixels
TABLES = (".csv", ".tsv", ".txt")


class LabelledPoints(NamedTuple):
    names: list[str]
    pictures: dict[Path, np.ndarray]  # [specimens, P, 2] in the upright picture's pixels; NaN where unseen


def _as_contents(specimens: point_files.Specimens, file: Path) -> Contents:
    shapes = defaultdict[str, list[Shape]](list)
    for group, (picture, points) in enumerate(specimens):
        seen = {name: point for name, point in points.items() if min(point) > -1 and np.isfinite(point).all()}
        shapes[picture] += [Shape(name, "mark", [np.array([point])], group=group) for name, point in seen.items()]
    names = dict.fromkeys(name for _, points in specimens for name in points)
    return Contents([Record(file, [picture], shapes=own) for picture, own in shapes.items()], list(names))


def _read_text_file(file: Path, y_from: str | None) -> tuple[Contents, bool]:
    """With whether y runs from the bottom."""
    if file.suffix.lower() == ".tps":
        return _as_contents(point_files.read_tps(file), file), y_from != "top"
    rows = point_files.read_cells(file)
    if rows[0][0].lower() == "scorer":
        specimens = point_files.read_deeplabcut(rows, file)
    elif tuple(rows[0][:5]) == point_files.OUR_COLUMNS[:5]:
        specimens = point_files.read_our_table(rows, file)
    else:
        specimens = point_files.read_plain_table(rows, file)
        if y_from is None:
            raise XtraError(
                f"{file} does not say which way y runs. Pass --y-from top, as in most programs, or --y-from bottom, "
                "as in tpsDig. --sheet draws the points, so that you can see which is right."
            )
    return _as_contents(specimens, file), y_from == "bottom"


def _read(source: LabelSource, y_from: str | None) -> tuple[Contents, bool]:
    path = source.path
    root = path.parents[1] if path.name == "part_locs.txt" else path
    if (root / "parts" / "part_locs.txt").is_file():
        return _as_contents(point_files.read_cub_points(root), root / "images.txt"), y_from == "bottom"
    if path.is_file() and path.suffix.lower() in (".tps", *TABLES):
        return _read_text_file(path, y_from)
    found = source.json_files()
    if collected := [file for file in source.files if file.match("CollectedData*.csv")]:
        read = [_read_text_file(file, y_from)[0] for file in collected]
        names = dict.fromkeys(name for each in read for name in each.names)
        found["deeplabcut"] = collected
        contents = Contents([record for each in read for record in each.records], list(names))
    if len(found) != 1:
        raise XtraError(
            f"{path} holds {'several kinds of' if found else 'no'} landmarks. Name one file: DeepLabCut's CSV, TPS, "
            "a table or COCO's JSON. Or name a folder of LabelMe's files, of DeepLabCut's, or in CUB's layout."
        )
    if "coco" in found:
        contents = read_keypoints(found["coco"])
    elif "labelme" in found:
        contents = with_projects_values(read_labelme(found["labelme"]), source.folder)
    return contents, y_from == "bottom"


def _is_point(shape: Shape) -> bool:
    return shape.form == "mark" and len(shape.paths[0]) == 1 and shape.name != BACKGROUND


def specimens_in(record: Record, names: Sequence[str], size: tuple[int, int]) -> np.ndarray:
    """`[specimens, P, 2]` in a picture of this size. Points that share a group are of one specimen."""
    indices = {fold(name): index for index, name in enumerate(names)}
    groups = defaultdict[object, np.ndarray](lambda: np.full((len(names), 2), np.nan))
    for shape in filter(_is_point, record.shapes):
        points, index = groups[shape.group], indices[fold(shape.name)]
        if np.isfinite(points[index]).any():
            raise XtraError(f"{record.file} has the point {shape.name!r} twice. Give each specimen its own group id.")
        points[index] = shape.paths[0][0] * shape.scale(size)
    return np.reshape(list(groups.values()), (-1, len(names), 2))


def usable(specimens: np.ndarray) -> np.ndarray:
    """Those with two landmarks that lie apart, which give a specimen its turn and its size."""
    spans = np.fmax.reduce(specimens, axis=1) - np.fmin.reduce(specimens, axis=1)
    return specimens[(spans >= MIN_SPAN).any(axis=1)]


def _upright_points(pair: Pair, names: Sequence[str], upright: bool, from_bottom: bool) -> np.ndarray:
    frame = read_header(pair.picture)
    frame = frame._replace(orientation=1) if upright else frame
    points = specimens_in(pair.record, names, frame.stored_size)
    if from_bottom:
        points[..., 1] = frame.stored_size[1] - points[..., 1]
    return turn_points(points.reshape(-1, 2), frame).reshape(points.shape)


def read_landmarks(
    path: Path, pictures: Sequence[Found], reading: LabelOptions, y_from: str | None = None
) -> LabelledPoints:
    """The landmarks in a file or a folder, for any few of the pictures. It may describe other pictures too.

    `y_from` is "top" or "bottom". A plain table needs it; the other formats have a rule.
    """
    if y_from not in (None, "top", "bottom"):
        raise XtraError(f"y runs from the 'top' or the 'bottom'; got {y_from!r}.")
    source = LabelSource(path, pictures, reading)
    contents, from_bottom = _read(source, y_from)
    records = [record for record in contents.records if any(map(_is_point, record.shapes))]
    if not records:
        raise XtraError(f"{path} has no points.")
    if not (pairs := pair_up(records, source.locator, reading, of_others_too=True)):
        raise XtraError(f"{path} labels none of these pictures. It names such as {records[0].picture_names[-1]}.")
    if len(pairs) < len(records):
        warn(f"{len(records) - len(pairs)} picture(s) that {path} labels are not among the pictures.")
    drawn = {shape.name for record in records for shape in filter(_is_point, record.shapes)}
    outlined = {shape.name for record in contents.records for shape in record.shapes} - drawn
    spellings = {fold(name): name for name in contents.names if name not in (*outlined, BACKGROUND)}
    names = list(spellings.values())
    if all(name.isdecimal() for name in names):
        names.sort(key=int)
    if not 2 <= len(names) <= MAX_LANDMARKS or "" in names:
        raise XtraError(f"A specimen has 2 to {MAX_LANDMARKS} landmarks, each with a name. {path} has {some(names)}.")
    turned = zip(pairs, drawn_upright(pairs, reading))
    found = {pair.picture: _upright_points(pair, names, upright, from_bottom) for pair, upright in turned}
    kept = {picture: own for picture, specimens in found.items() if len(own := usable(specimens))}
    if not kept:
        raise XtraError(f"No specimen in {path} has two landmarks {MIN_SPAN} pixels apart. Are they in pixels?")
    if few := sum(map(len, found.values())) - sum(map(len, kept.values())):
        warn(f"{few} specimen(s) are left out, as they have no two landmarks that lie apart.")
    return LabelledPoints(names, kept)
