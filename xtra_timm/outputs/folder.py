"""A folder of results: each picture's files, and the gallery and tables that describe them all."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from .._version import __version__
from ..io.files import relative_path
from ..io.manifest import Manifest, digest
from ..io.pictures import load_picture
from ..io.progress import progress, say
from ..models.fingerprint import fingerprint
from ..models.pretrained import weights_folder
from ..parts.encode import Prepared
from ..parts.predictor import PartPredictor, Prediction
from . import crops, drafts, gallery, tables
from .label_file import Result, write_labels, write_objects
from .sources import LABELS, Source, Sources

OVERLAY, OBJECTS, ARRAYS = ".overlay.jpg", ".objects.png", ".npz"
ENDINGS = (LABELS, OVERLAY, OBJECTS, ARRAYS)
EXTRAS = ("arrays", "csv", "coco", "polygons", "labelme", "yolo", "crops")  # each is a flag, and a kind in the manifest
TABLES: dict[str, tuple[str, Callable[..., None]]] = {
    "csv": (tables.CSV, tables.write_csv),
    "measures": (tables.OBJECTS_CSV, tables.write_objects_csv),  # --csv brings it
    "coco": (tables.COCO, tables.write_coco),
    "polygons": (tables.COCO, partial(tables.write_coco, polygons=True)),
}
DRAFTS = ("labelme", "yolo")
OF_PICTURES = ("labels", "overlay", "objects", "arrays", "crops", "photo")
KINDS = (*OF_PICTURES, *TABLES, *DRAFTS, "script", "gallery")
METHOD_PACKAGES = ("annotations", "io", "layers", "models", "parts", "outputs")


@cache
def method() -> str:
    """A name for the code and the shipped files that make a result. No change to them can be overlooked."""
    package, hashed = Path(__file__).parents[1], hashlib.sha256((weights_folder() / "manifest.json").read_bytes())
    for name in METHOD_PACKAGES:
        for file in sorted([*(package / name).rglob("*.py"), *(package / name).glob("templates/*")]):
            hashed.update(file.read_bytes())
    return f"{__version__} {hashed.hexdigest()[:16]}"


def settings_of(predictor: PartPredictor) -> dict[str, Any]:
    """All that shapes a result, but for the picture."""
    return {
        "weights": fingerprint(predictor.model),
        "size": predictor.size,
        "factors": predictor.model.level_sizes[predictor.level],
        "names": digest(predictor.legend) if predictor.names else None,
        "fast": predictor.fast,
        "precision": predictor.precision,
        "preprocessing": digest(predictor.encoder.preprocess),
        "objects": predictor.detector and predictor.detector.name,
        "outline": predictor.outline,
        "method": method(),
    }


def result_of(manifest: Manifest, source: Source) -> Result:
    def ours(name: str) -> Path | None:
        return manifest.path(name) if name in manifest.entries else None

    stem = source.stem
    overlay = ours(stem + OVERLAY) or manifest.folder / (stem + OVERLAY)
    for_gallery = ours(gallery.PHOTO.format(stem)), ours(gallery.SCRIPT.format(stem))
    files = manifest.path(stem + LABELS), overlay, ours(stem + OBJECTS)
    return Result(source.name, *files, source.scale, *for_gallery, source.sha256)


def contents(manifest: Manifest, sources: Sequence[Source], *patterns: str) -> str:
    """A name for these results as they are now: for their labels and overlays, unless other files are named."""
    patterns = patterns or ("{}" + LABELS, "{}" + OVERLAY)
    files = [manifest.entries.get(pattern.format(source.stem)) for source in sources for pattern in patterns]
    return digest([[source.name for source in sources], [entry and (entry.path, entry.sha256) for entry in files]])


def extras_of(manifest: Manifest, asked: Collection[str]) -> set[str]:
    """With those that an earlier run wrote, and the user has not deleted. coco.json keeps the form last asked for."""
    kinds = (*EXTRAS, "measures")
    earlier = {kind for kind in kinds if any(manifest.path(name).exists() for name in manifest.names(kind))}
    extras = {*asked, *(earlier - {"polygons"} if "coco" in asked else earlier), *["measures"] * ("csv" in asked)}
    return extras - {"coco"} if "polygons" in extras else extras


class ResultFolder:
    """Writes results under one set of settings. Several threads may write pictures' files at once."""

    def __init__(self, manifest: Manifest, settings: dict[str, Any], extras: Collection[str]) -> None:
        self.manifest, self.settings, self.extras = manifest, settings, extras
        self.sources = Sources(manifest)
        self._crops: dict[str, list[str]] = defaultdict(list)  # by stem
        for name in manifest.names("crops"):
            self._crops[manifest.entries[name].note].append(name)

    def _made_from(self, source: Source) -> dict[str, Any]:
        return {"picture": source.sha256, **self.settings}

    def _files(self, source: Source) -> list[str]:
        endings = ENDINGS[: 3 + ("arrays" in self.extras)]
        return [*(source.stem + ending for ending in endings), gallery.PHOTO.format(source.stem)]

    def is_current(self, source: Source) -> bool:
        made_from = self._made_from(source)
        return all(self.manifest.is_current(name, made_from) for name in self._files(source))

    def save(self, source: Source, prepared: Prepared, prediction: Prediction, level: int) -> None:
        """The label file comes last, so that a result which has one is whole."""
        parts, made_from = prediction.parts, self._made_from(source)
        with self.manifest.writing(source.stem + OVERLAY, "overlay", made_from) as path:
            parts.overlay().save(path, "JPEG", quality=90)
        with self.manifest.writing(gallery.PHOTO.format(source.stem), "photo", made_from) as path:
            gallery.write_photo(path, prepared.preview)
        with self.manifest.writing(source.stem + OBJECTS, "objects", made_from) as path:
            write_objects(path, prediction)
        if "arrays" in self.extras:
            with self.manifest.writing(source.stem + ARRAYS, "arrays", made_from) as path, path.open("wb") as file:
                np.savez(file, format=1, maps=parts.maps, factors=parts.factors)
        with self.manifest.writing(source.stem + LABELS, "labels", made_from, self.sources.note(source)) as path:
            write_labels(path, prediction, prepared.picture, level, source.sha256)

    def _crop_names(self, source: Source) -> dict[str, tuple[str, int]]:
        """Each cut-out's name, with "labels" and a part's index, or "objects" and an object's number."""
        if "crops" not in self.extras:
            return {}
        details = result_of(self.manifest, source).details()
        folders, stem, facts = crops.folder_names(details.legend), source.stem, details.facts
        parts = {f"{crops.FOLDER}/{folders[index]}/{stem}.crop.png": ("labels", index) for index in facts["present"]}
        return parts | {f"{crops.OBJECTS}/{stem}.{number}.crop.png": ("objects", number) for number in facts["objects"]}

    def _crops_made_from(self, source: Source, count: int) -> dict[str, Any]:
        return {"picture": source.sha256, "labels": self.manifest.entries[source.stem + LABELS].sha256, "crops": count}

    def has_crops(self, source: Source) -> bool:
        """Whether a current result needs no more cut-outs, as far as that can be told without opening its labels."""
        names = self._crops[source.stem]
        made_from = self._crops_made_from(source, len(names))
        are_current = bool(names) and all(self.manifest.is_current(name, made_from) for name in names)
        return are_current or "crops" not in self.extras

    def save_crops(self, source: Source) -> None:
        """Those that are missing or stale. They come from the label files, and so need no model."""
        names = self._crop_names(source)
        made_from = self._crops_made_from(source, len(names))
        if stale := [name for name in names if not self.manifest.is_current(name, made_from)]:
            result, picture = result_of(self.manifest, source), load_picture(source.path)
            planes = {"labels": result.read()[0], "objects": result.object_numbers()}
            for name in stale:
                plane, value = names[name]
                with self.manifest.writing(name, "crops", made_from, source.stem) as path:
                    crops.cut_out(picture, planes[plane] == value).save(path, "PNG", compress_level=3)

    def _remove_stale(self, done: Sequence[Source], away: Sequence[Source]) -> None:
        """All but the files of these results. A picture that cannot be reached keeps whatever it has."""
        manifest = self.manifest
        wanted = {name for source in done for name in self._files(source)}
        wanted |= {source.stem + ending for source in away for ending in ENDINGS}
        wanted |= {gallery.PHOTO.format(source.stem) for source in away}
        by_stem, unreached = {source.stem: source for source in done}, {source.stem for source in away}
        for name in manifest.names("crops"):
            entry = manifest.entries[name]
            source, count = by_stem.get(entry.note), (entry.made_from or {}).get("crops", 0)
            is_current = source is not None and entry.made_from == self._crops_made_from(source, count)
            if entry.note in unreached or (is_current and "crops" in self.extras):
                wanted.add(name)
        for name in [*manifest.names(*OF_PICTURES), *manifest.names(*TABLES.keys() - self.extras)]:
            if name not in wanted:
                manifest.remove(name)

    def _drafts(self, listed: Sequence[Source]) -> Iterator[tuple[str, str, Any, Callable[[Path], None]]]:
        """Each file for the gallery or a labelling tool: its name and kind, what it is made from, and its writer."""
        manifest = self.manifest
        for source in listed:
            result, labels = result_of(manifest, source), manifest.entries[source.stem + LABELS].sha256
            yield gallery.SCRIPT.format(source.stem), "script", labels, partial(gallery.write_script, result=result)
            if "yolo" in self.extras:
                yield drafts.YOLO.format(source.stem), "yolo", labels, partial(drafts.write_yolo, result=result)
                if result.objects:
                    name = drafts.YOLO_OBJECTS.format(source.stem)
                    yield name, "yolo", labels, partial(drafts.write_yolo_objects, result=result)
            if "labelme" in self.extras:
                name = drafts.LABELME.format(source.stem)
                way = f"{relative_path(source.root, (manifest.folder / name).parent)}/{source.relative}"
                picture = os.path.basename(way) if os.path.isabs(way) else way  # as it is on another drive
                yield name, "labelme", [labels, picture], partial(drafts.write_labelme, result=result, picture=picture)
        if "yolo" in self.extras and listed:
            legend = result_of(manifest, listed[0]).details().legend
            yield drafts.YOLO_NAMES, "yolo", list(legend.names), partial(drafts.write_yolo_names, legend=legend)

    def _save_drafts(self, listed: Sequence[Source]) -> None:
        manifest, wanted = self.manifest, set()
        for name, kind, content, write in progress(self._drafts(listed), "Outlines"):
            wanted.add(name)
            if not manifest.is_current(name, made_from := {"content": content, "method": self.settings["method"]}):
                with manifest.writing(name, kind, made_from) as path:
                    write(path)
        for name in manifest.names(*DRAFTS, "script"):
            if name not in wanted:
                manifest.remove(name)

    def finish(
        self, done: Sequence[Source], away: Sequence[Source], listed: Sequence[Source], title: str, unread: list[str]
    ) -> None:
        """Leave only these results in the folder, and describe the `listed` ones in the gallery and the tables."""
        manifest = self.manifest
        for source in done:
            name = source.stem + LABELS
            manifest.entries[name] = manifest.entries[name]._replace(note=self.sources.note(source))
        self._remove_stale(done, away)
        listed = sorted(listed, key=lambda source: source.name.split("/"))
        self._save_drafts(listed)
        made_from = {"results": contents(manifest, listed), "method": self.settings["method"], "title": title}
        for name in manifest.names("search"):
            if (manifest.entries[name].made_from or {}).get("results") != made_from["results"]:
                manifest.remove(name)
        writers = {kind: TABLES[kind] for kind in TABLES if kind in self.extras}
        writers["gallery"] = (
            gallery.PAGE,
            partial(gallery.write_gallery, folder=manifest.folder, title=title, unread=unread),
        )
        for kind, (name, write) in writers.items():
            inputs = made_from | ({"scales": digest([source.scale for source in listed])} if kind == "measures" else {})
            if kind == "gallery":
                inputs |= {"unread": digest(unread), "files": contents(manifest, listed, gallery.PHOTO, gallery.SCRIPT)}
            if not manifest.is_current(name, inputs):
                with manifest.writing(name, kind, inputs) as path:
                    write(path, [result_of(manifest, source) for source in listed])
        manifest.save()


def report_kept(manifest: Manifest, *kinds: str) -> None:
    """Say which of the user's files stand where ours would."""
    lines = [f"Kept your {theirs}. The fresh one is {ours}" for theirs, ours in manifest.displaced(*kinds)]
    lines += [f"Kept your {manifest.folder / path}, which belongs to no result now." for path in manifest.spared]
    for line in lines:
        say(line)
