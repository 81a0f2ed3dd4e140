"""A folder of results: reading them, and writing the gallery and the tables that describe them all."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from ..io.files import relative_path
from ..io.manifest import Manifest, digest
from ..io.progress import say
from . import drafts, gallery, landmarks, tables
from .catalogue import LABELS, OVERLAY, PICTURE_ROLES, Catalogue, PictureRecord, meaning_of
from .measurements import measure_all, write_objects_csv
from .saved import Links, SavedParts
from .stored import earlier_result, has_earlier_result

EXTRAS = (
    "arrays",
    "csv",
    "coco",
    "polygons",
    "labelme",
    "yolo",
    "crops",
    "tps",
    "dlc",
)  # each a flag and a role
TABLES = {"csv": tables.CSV, "measures": tables.OBJECTS_CSV, "coco": tables.COCO, "polygons": tables.COCO}
TABLES |= {"landmarks": landmarks.CSV, "tps": landmarks.TPS, "dlc": landmarks.DLC}
ROLES = (*PICTURE_ROLES, *TABLES, "gallery")
LAYOUT = 1  # of the tables and the gallery. Raise it, and the next run writes them anew


def extras_of(manifest: Manifest, asked: Collection[str]) -> set[str]:
    """With those that an earlier run wrote, and the user has not deleted. coco.json keeps the form last asked for."""
    roles = (*EXTRAS, "measures")
    written = [role for role in roles if any(manifest.path(name).exists() for name in manifest.names(role))]
    extras: set[str] = set()
    for wish in (written, manifest.facts.get("pending", []), [*asked, *["measures"] * ("csv" in asked)]):
        extras = (extras - {"polygons"} if "coco" in wish else extras) | set(wish)
    return extras - {"coco"} if "polygons" in extras else extras


def report_kept(manifest: Manifest, *roles: str) -> None:
    """Say which of the user's files stand where ours would."""
    lines = [f"Kept your {theirs}. The fresh one is {ours}" for theirs, ours in manifest.displaced(*roles)]
    lines += [f"Kept your {manifest.folder / path}, which belongs to no result now." for path in manifest.spared]
    for line in lines:
        say(line)


class ResultFolder:
    def __init__(self, manifest: Manifest) -> None:
        self.manifest, self.catalogue = manifest, Catalogue(manifest)

    def has_result(self, record: PictureRecord) -> bool:
        if record.result_name in self.manifest.entries:
            return self.manifest.is_intact(record.result_name)
        return has_earlier_result(self.catalogue, record)

    def made(self, record: PictureRecord) -> dict[str, Any]:
        return self.catalogue.made(record) or {}

    def with_results(self, meaning: str | None = None) -> list[PictureRecord]:
        """In the order of their names."""
        records = sorted(filter(self.has_result, self.catalogue.records.values()), key=lambda r: r.name.split("/"))
        return [record for record in records if meaning in (None, meaning_of(self.made(record)))]

    def hash_of(self, record: PictureRecord) -> str:
        """Of its result."""
        entries = self.manifest.entries
        return entries[record.result_name if record.result_name in entries else record.stem + LABELS].sha256

    def contents(self, records: Iterable[PictureRecord]) -> str:
        """A name for these results as they are now."""
        return digest([(record.name, self.hash_of(record)) for record in records])

    def file_of(self, record: PictureRecord, pattern: str) -> Path | None:
        """A visible file, if it shows the result as it is now."""
        name = pattern.format(record.stem)
        if (entry := self.manifest.entries.get(name)) is None or entry.note[0] != record.key:
            return None
        is_current = entry.made_from.get("result") in (None, self.hash_of(record))
        return self.manifest.path(name) if is_current and self.manifest.is_intact(name) else None

    def overlay_of(self, record: PictureRecord) -> Path:
        return self.file_of(record, "{}" + OVERLAY) or self.manifest.folder / (record.stem + OVERLAY)

    def result_of(self, record: PictureRecord) -> SavedParts:
        file: Path | bytes = self.manifest.folder / record.result_name
        if record.result_name in self.manifest.entries:
            file = self.manifest.path(record.result_name)
        elif (content := earlier_result(self.catalogue, record)) is not None:
            file = content
        made = self.made(record)
        labels, photo, script = (self.file_of(record, each) for each in ("{}" + LABELS, gallery.PHOTO, gallery.SCRIPT))
        links = Links(labels, photo or self.overlay_of(record), script)
        return SavedParts(record.name, file, made["picture"], "objects" in made, record.scale, links)

    def _title(self, listed: Sequence[PictureRecord]) -> str:
        made = [self.made(record) for record in listed]
        sizes = " and ".join(map(str, sorted({each["size"] for each in made})))
        words = [f"{len(listed)} pictures", self.manifest.facts.get("typed_model"), sizes and f"size {sizes}"]
        return ", ".join(filter(None, words)) + ", fast" * any(each.get("fast") for each in made)

    def describe(self, listed: Sequence[PictureRecord], extras: Collection[str]) -> None:
        """Bring the tables and the gallery up to date, for results of one meaning."""
        manifest, results = self.manifest, [self.result_of(record) for record in listed]
        plain = {"results": self.contents(listed), "layout": LAYOUT}
        for name in manifest.names("search"):  # its hidden index
            if name.startswith(".") and (manifest.entries[name].made_from or {}).get("results") != plain["results"]:
                manifest.remove(name)

        names = results[0].landmark_names if results else []
        distances = [ends for ends in manifest.facts.get("distances", []) if set(ends) <= set(names)]
        if names:
            extras = {*extras, "landmarks"}
        else:
            extras = set(extras) - {"tps", "dlc"}
            for name in manifest.names("landmarks", "tps", "dlc"):
                manifest.remove(name)
        ways = [f"{relative_path(each.root, manifest.folder)}/{each.relative}" for each in listed if "dlc" in extras]
        measured = cache(partial(measure_all, results if "measures" in extras else [], distances))
        scaled = plain | {"scales": digest([result.scale for result in results])}
        title, unread = self._title(listed), sorted(self.catalogue.problems.values())
        links = [[path and str(path.relative_to(manifest.folder)) for path in result.links] for result in results]
        writers: dict[str, tuple[Any, Any]] = {
            "csv": (scaled, lambda path: tables.write_csv(path, results)),
            "measures": (scaled | {"distances": distances}, lambda path: write_objects_csv(path, measured())),
            "landmarks": (plain, lambda path: landmarks.write_csv(path, results)),
            "tps": (scaled, lambda path: landmarks.write_tps(path, results)),
            "dlc": (plain | {"ways": digest(ways)}, lambda path: landmarks.write_dlc(path, results, ways)),
            "coco": (plain, lambda path: tables.write_coco(path, results)),
            "polygons": (plain | {"polygons": True}, lambda path: tables.write_coco(path, results, polygons=True)),
            "gallery": (
                plain | {"page": digest([title, unread, links, "measures" in extras])},
                lambda path: gallery.write_gallery(path, results, manifest.folder, title, unread, measured().checks),
            ),
        }
        for role, (made_from, write) in writers.items():
            name = TABLES.get(role, gallery.PAGE)
            if role in (*extras, "gallery") and not manifest.is_current(name, made_from):
                with manifest.writing(name, role, made_from) as path:
                    write(path)
        if "yolo" in extras and results:
            legend = results[0].legend
            classes = drafts.classes_of(legend.names, meaning_of(self.made(listed[0])))
            if not manifest.is_current(drafts.YOLO_NAMES, classes):
                with manifest.writing(drafts.YOLO_NAMES, "yolo", classes) as path:
                    drafts.write_yolo_names(path, legend)
