"""Finding the stored results whose part is most like a query's."""

import io
import os
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..errors import XtraError
from ..io.files import locked
from ..io.manifest import Manifest, digest
from ..io.pictures import load_picture
from ..io.progress import progress, say, warn
from ..layers.vocabulary import FIRST_VALUE
from ..parts.colours import preview
from ..parts.legend import Legend
from ..parts.levels import level_of
from ..parts.predictor import PartPredictor
from ..parts.result import Parts
from . import gallery
from .catalogue import meaning_of
from .folder import ResultFolder, report_kept
from .pages import in_base64
from .predictors import Predictors
from .saved import SavedParts, key_of
from .stored import open_results

PAGE = "search.html"
WHOLE = -1  # the row of CLS among a result's vectors


class Hit(NamedTuple):
    similarity: float
    path: Path  # the picture; or its overlay, if the picture is not here
    result: SavedParts
    is_here: bool


class Index:
    """A folder's results. Each part's vectors are gathered once, and kept until the results change."""

    def __init__(self, manifest: Manifest, writable: bool) -> None:
        self.manifest, self.writable, self.folder = manifest, writable, ResultFolder(manifest)
        if not (made := [self.folder.made(record) for record in self.folder.with_results()]):
            raise XtraError(f"{manifest.folder} holds no results that can be searched. Write them with `xtra parts`.")
        self.made = next((each for each in made if each["weights"] == manifest.facts.get("weights")), made[0])
        self.listed = self.folder.with_results(meaning_of(self.made))
        if width := self.made.get("width"):  # with --fast, the vectors may be those of a smaller model
            self.listed = [each for each in self.listed if self.folder.made(each).get("width", width) == width]
        self.made_from = {"results": self.folder.contents(self.listed)}
        if left_out := len(self.folder.catalogue.records) - len(self.listed):
            warn(f"{left_out} picture(s) have no result by this model, and are left out. `xtra parts` writes them.")

    def _gather(self, legend: Legend, rows: list[int], width: int) -> tuple[np.ndarray, int]:
        vectors, unread = np.full((len(self.listed), width), np.nan, np.float32), 0
        for i, record in enumerate(progress(self.listed, "Index")):
            try:
                if (vector := self.folder.result_of(record).vector(legend, rows)) is not None:
                    vectors[i] = vector
            except KeyError:
                unread += 1
        return vectors, unread

    def vectors(self, legend: Legend, rows: list[int], width: int) -> np.ndarray:
        """`[results, width]`, with NaN for a picture that lacks the part."""
        name = f".xtra-search/{key_of(legend)}-{digest(rows)[:12]}.npy"
        if self.manifest.is_current(name, self.made_from):
            return np.load(self.manifest.path(name), mmap_mode="r")
        vectors, unread = self._gather(legend, rows, width)
        if unread:
            warn(f"{unread} result(s) are too old for this search. `xtra parts --redo` writes them anew.")
        elif self.writable:
            with suppress(FileNotFoundError):  # nobody edits an index, so one that differs is damaged
                (self.manifest.folder / name).unlink()
            with self.manifest.writing(name, "search", self.made_from) as path, path.open("wb") as file:
                np.save(file, vectors)
        return vectors

    def ranked(self, query: np.ndarray, legend: Legend, rows: list[int]) -> Iterator[Hit]:
        """By cosine, the best first."""
        similarities = self.vectors(legend, rows, len(query)) @ query.astype(np.float32)
        for i in np.argsort(-similarities, kind="stable")[: np.isfinite(similarities).sum()]:
            record = self.listed[i]
            path = Path(record.path) if (is_here := record.is_here()) else self.folder.overlay_of(record)
            yield Hit(float(similarities[i]), path, self.folder.result_of(record), is_here)

    def predictor(self, model: str | None, device: str | None) -> PartPredictor:
        """The model that wrote the results, with the settings that they had."""
        models = Predictors(self.manifest, model, device, None)
        flags = {
            key: self.made[key]
            for key in self.made
            if key in ("size", "factors", "fast", "precision", "names", "settings")
        }
        models.choose_device([flags])
        if models.weights != self.made["weights"]:
            raise XtraError(f"{models.name} is not the model that wrote {self.manifest.folder}. Name it with --model.")
        return models[flags]


class Compared(NamedTuple):
    """What is searched by."""

    view: int  # among the query's legends
    rows: list[int]  # in that legend. The first that a picture has is compared
    own: int  # the query's row
    name: str
    part: str = ""  # as the page marks it


def _choose_part(parts: Parts, level: int, part: str | None, query: Path) -> Compared:
    """By the level's own names and numbers, or else by the vocabulary's."""
    if part is None:
        return Compared(level, [WHOLE], WHOLE, "the whole picture")
    legend = parts.legends[level]
    is_own = part in (*legend.names, *map(str, legend.values)) or not parts.legends[-1].kinds
    is_number = part.isdecimal() and int(part[:9]) < FIRST_VALUE
    view = level if is_own or is_number else len(parts.legends) - 1
    legend, present = parts.legends[view], np.unique(parts.sketches[view]).tolist()
    rows, count = legend.find(part), len(legend.names)
    name = part if len(rows) > 1 else legend.names[rows[0]] + f" of {count}" * (legend == Legend.unnamed(count))
    if not (own := [row for row in rows if row == 0 or row in present]):
        others = ", ".join(legend.names[index] for index in present if index) or "none"
        raise XtraError(f"{query} shows no {name}. It has: {others}.")
    return Compared(view, rows, own[0], name, "" if rows == [0] else part if len(rows) > 1 else legend.names[rows[0]])


def _query_item(query: Path, parts: Parts, picture: Image.Image) -> gallery.Item:
    encoded = io.BytesIO()
    gallery.write_photo(encoded, preview(picture))
    item = gallery.inline_item(query.name, parts)
    return item | {"id": "/", "note": "The query", "photo": f"data:image/jpeg;base64,{in_base64(encoded.getvalue())}"}


def _write_page(index: Index, query: gallery.Item, hits: list[Hit], by: Compared, predictor: PartPredictor) -> None:
    manifest, title = index.manifest, f"Most like {query['name']}, by {by.name}"
    found = [
        gallery.item_of(hit.result, manifest.folder) | {"note": f"Similarity {hit.similarity:.3f}"} for hit in hits
    ]
    options: dict[str, Any] = {"level": predictor.level, "written": predictor.legend, "order": "Most like first"}
    if by.part:
        options |= {"start": by.view, "part": by.part}
    with manifest.writing(PAGE, "search", index.made_from) as path:
        gallery.write_page(path, title, predictor.legends, [query, *found], **options)
    manifest.save()
    report_kept(manifest, "search")


def search(
    query: Path, folder: Path, *, part: str | None, factors: int | None, top: int, model: str | None, device: str | None
) -> list[Hit]:
    """The best results in a folder of `xtra parts`, which also gets a page of them. Without a part, CLS is compared."""
    if not folder.is_dir():
        raise XtraError(f"No such folder: {folder}.")
    writable = os.access(folder, os.W_OK)
    with locked(folder) if writable else nullcontext():
        manifest, picture = open_results(folder), load_picture(query)
        index = Index(manifest, writable)
        predictor = index.predictor(model, device)
        level = predictor.level if factors is None else level_of(predictor.model, factors)
        parts = predictor.predict(picture)
        by = _choose_part(parts, level, part, query)
        hits = list(islice(index.ranked(parts.vectors[by.view][by.own], parts.legends[by.view], by.rows), top))
        if writable:
            _write_page(index, _query_item(query, parts, picture), hits, by, predictor)
    read_only = f"{folder} is read-only, so there is no page."
    if unreached := sum(not hit.is_here for hit in hits):
        warn(f"{unreached} of these pictures cannot be found, so their overlays are listed.")
    say(f"{len(hits)} picture(s), by {by.name}. " + (f"Open {manifest.path(PAGE)}" if writable else read_only))
    return hits
