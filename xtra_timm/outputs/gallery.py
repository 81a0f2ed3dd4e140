"""The offline gallery, which also shows the results of `xtra search` and `xtra explain`."""

import io
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..layers.vocabulary import UNKNOWN
from ..parts.colours import landmark_colours
from ..parts.legend import Legend
from ..parts.result import Parts
from .pages import in_base64, link, render
from .saved import SavedParts, grey_png, in_turn, key_of, open_png

PAGE = "index.html"
FOLDER = "gallery"
PHOTO, SCRIPT = FOLDER + "/{}.gallery.jpg", FOLDER + "/{}.gallery.js"
MAX_SHARP = 50e6  # pixels. A browser is slow to show a larger label file
Item = dict[str, Any]  # see gallery.js


def _view(legend: Legend) -> dict[str, Any]:
    count = len(legend.names)
    sort = "names" if legend.kinds else "factors" if legend == Legend.unnamed(count) else "parts"
    entries = [
        {"name": name, "part": part, "value": value, "colour": colour.tobytes().hex()}
        for name, part, value, colour in zip(legend.names, legend.parts, legend.values, legend.colours)
    ]
    label = f"{count} factors" if sort == "factors" else "Named parts"
    return {"key": key_of(legend), "type": sort, "label": label, "entries": entries}


def sureness(maps: np.ndarray) -> float:
    """The mean of the winning map where a part wins, from maps `[K, h, w]`. It is 0 if none does."""
    on_parts = maps.argmax(axis=0) > 0
    return round(float(maps.max(axis=0)[on_parts].mean()), 3) if on_parts.any() else 0.0


def sketches_of(views: Sequence[bytes], objects: bytes | None, kinds: Mapping[int, str]) -> dict[str, Any]:
    """From grey PNGs."""
    return {"views": list(map(in_base64, views)), "objects": objects and in_base64(objects), "kinds": kinds}


def write_photo(file: Path | io.BytesIO, picture: Image.Image) -> None:
    """Its pixels alone. Pillow would keep a JPEG's comment."""
    picture.save(file, "JPEG", quality=85, comment=b"")


def _sketches(result: SavedParts) -> dict[str, Any]:
    views = [result.png(f"sketch_{i}") for i in range(len(result.legends))]
    objects = result.png("sketch_objects") if "sketch_objects" in result.arrays else None
    return sketches_of(views, objects, result.kinds)


def write_script(path: Path, result: SavedParts) -> None:
    path.write_text(f"sketches({json.dumps(_sketches(result))})\n")


def _has_legends_colours(result: SavedParts) -> bool:
    """The page tells the parts in a label file by their colours."""
    legend, palette = result.legend, open_png(result.png("labels")).getpalette()
    return palette is not None and np.array_equal(np.reshape(palette, (-1, 3))[list(legend.values)], legend.colours)


def _points(result: Parts) -> list[list[Any]]:
    """Each landmark's name, colour, x, y and confidence, and whether it is doubtful."""
    return [
        [name, colour.tobytes().hex(), *map(float, point.cells), point.is_doubtful]
        for landmarks in result.landmarks.values()
        for (name, point), colour in zip(landmarks.items(), landmark_colours(len(landmarks)))
    ]


def item_of(result: SavedParts, folder: Path) -> Item:
    (width, height), (labels, photo, script) = result.size, result.links
    is_sharp = width * height <= MAX_SHARP and _has_legends_colours(result)
    kinds = {result.kinds.get(number, UNKNOWN) for number in result.facts["objects"]}
    return {
        "name": result.name,
        "photo": photo and link(photo, folder),
        "labels": link(labels, folder) if labels and is_sharp else None,
        "sure": sureness(result.maps),
        "has": result.facts["shown"],
        "kinds": sorted(kinds) if result.legends[-1].kinds else [],
        **({"script": link(script, folder)} if script else {"sketches": _sketches(result)}),
        **({"size": [width, height], "points": _points(result)} if result.landmarks else {}),
    }


def inline_item(name: str, parts: Parts) -> Item:
    """For a picture that has no result in the folder. It still needs its "photo"."""
    return {
        "name": name,
        "sure": sureness(parts.maps),
        "has": [np.setdiff1d(sketch, [0]).tolist() for sketch in parts.sketches],
        "kinds": sorted(set(parts.kinds.values())),
        "sketches": sketches_of([grey_png(sketch.astype(np.uint8)) for sketch in parts.sketches], None, {}),
    }


def write_page(
    path: Path,
    title: str,
    legends: Sequence[Legend],
    items: Iterable[Item],
    *,
    level: int = 0,
    written: Legend | None = None,
    start: int = -1,
    part: str = "",
    order: str = "By name",
    unread: Sequence[str] = (),
) -> None:
    """A page of pictures, in the views of some legends.

    Args:
        path: Of the page.
        title: Its heading.
        legends: Each is a view.
        items: The pictures. It may be a generator.
        level: The legend whose numbers are told beside the names.
        written: That of the label files.
        start: The view that the page opens on.
        part: The one that it then marks.
        order: What the items' order is called.
        unread: Why some pictures are missing.
    """
    page = {"views": list(map(_view, legends)), "level": level, "start": start, "part": part}
    page["written"] = legends.index(written) if written in legends else None
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(render("gallery.html", title=title, page=page, items=items, order=order, unread=unread))


def write_gallery(
    path: Path,
    results: Sequence[SavedParts],
    folder: Path,
    title: str,
    unread: Sequence[str],
    checks: Mapping[str, Sequence[str]],
) -> None:
    """`checks` says, by their names, why some pictures should be looked at. Those come first."""
    if not results:
        return write_page(path, title, [], [], unread=unread)
    newest = max(results, key=lambda result: result.has_objects)
    ordered = in_turn(sorted(results, key=lambda result: result.name not in checks), "Gallery")
    items = (item_of(each, folder) | ({"check": checks[each.name]} if each.name in checks else {}) for each in ordered)
    options: dict[str, Any] = {"level": newest.level, "written": newest.legend, "unread": unread}
    write_page(path, title, newest.legends, items, **options)
