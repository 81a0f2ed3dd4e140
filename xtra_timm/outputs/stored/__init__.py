"""Every rule for the result folders of earlier releases.

`open_results` gives them today's records, in memory. `migrate` then moves what their label files hold into hidden
results. Neither touches a file that the user can see.
"""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from ...errors import XtraError
from ...io.manifest import FILE, Manifest
from ...io.progress import progress, warn
from ...models.fingerprint import fingerprint
from ...parts.window import window_around
from .. import drafts, gallery
from ..catalogue import ARRAYS, HIDDEN, LABELS, OBJECTS, OVERLAY, Catalogue, FileNote, PictureRecord, meaning_of
from ..saved import note_on, open_png, pack_windows
from .adoption import adopt
from .labels import as_result

PATTERNS = (
    *("{}" + ending for ending in (LABELS, OBJECTS, OVERLAY, ARRAYS)),
    *(gallery.PHOTO, gallery.SCRIPT, drafts.LABELME, drafts.YOLO, drafts.YOLO_OBJECTS),
)


def is_same_model(model: nn.Module, weights: str) -> bool:
    """By today's fingerprint, or by the earlier one, which held the names of classes."""
    return weights == fingerprint(model) or weights == fingerprint(model, describe=lambda _, m: type(m).__name__)


def _made(old: dict[str, Any]) -> dict[str, Any]:
    """Today's form of what a result was made from. "objects" was a detector's name, or a digest of label files."""
    made = {key: old[key] for key in old if key in ("picture", "weights", "size", "factors", "fast", "precision")}
    made |= {"names": bool(old.get("names")), "vocabulary": old.get("names"), "outline": old.get("outline", "colour")}
    was_given = re.fullmatch("[0-9a-f]{32}", old.get("objects") or "") is not None
    made["detector"] = None if was_given else old.get("objects")
    return made | ({"objects": old["objects"] if was_given else None} if "objects" in old else {})


def _flags(made: dict[str, Any]) -> dict[str, Any]:
    """It is not known which were typed. A precision that --fast may have chosen for its device is left out."""
    keys = ["size", "factors", "names", "fast", "outline", "detector"]
    if not made.get("fast") and made.get("precision") != "fp32":
        keys.append("precision")
    return {key: made[key] for key in keys if key in made}


def _intact(manifest: Manifest, name: str) -> Path | None:
    return manifest.path(name) if manifest.is_intact(name) else None


def _record_of(catalogue: Catalogue, name: str) -> PictureRecord:
    """From the entry of a label file. Its result's other files are noted as its own."""
    manifest, stem = catalogue.manifest, name.removesuffix(LABELS)
    entries, old = manifest.entries, manifest.entries[name].made_from
    pointer, relative, typed, _, sha256, signature, shown, scale = entries[name].note
    root, made = os.path.realpath(manifest.folder / pointer), _made(old)
    record = PictureRecord(root, relative, typed, sha256, signature, name=shown, stem=stem, scale=scale)
    catalogue.add(record).flags = _flags(made)
    if made.get("objects") and manifest.is_intact(stem + OBJECTS):
        record.objects = made["objects"] = f"{HIDDEN}/{record.key}.given.npz"
    is_whole = "objects" not in old or (stem + OBJECTS in entries and entries[stem + OBJECTS].made_from == old)
    for pattern in PATTERNS:
        if (entry := entries.get(own := pattern.format(stem))) is not None:
            made_from = {"picture": old["picture"]} | ({"made": made} if own == name and is_whole else {})
            if pattern == drafts.LABELME:
                made_from["way"] = entry.made_from["content"][1]
            entries[own] = entry._replace(made_from=made_from, note=FileNote(record.key, *pattern.split("{}")))
    return record


def _give_records(manifest: Manifest) -> None:
    """To a manifest of format 1, which knew of a picture only by its label file."""
    catalogue, entries, facts = Catalogue(manifest), manifest.entries, manifest.facts
    records = {record.stem: record for record in (_record_of(catalogue, name) for name in manifest.names("labels"))}
    for name in manifest.names("crops"):
        if (record := records.get(entries[name].note)) is None:
            del entries[name]
            continue
        prefix = "objects/" if name.startswith("objects/") else "/".join(name.split("/")[:2]) + "/"
        note = FileNote(record.key, prefix, name.removeprefix(prefix + record.stem))
        entries[name] = entries[name]._replace(made_from={"picture": record.sha256}, note=note)
    made = _made(facts | {"picture": ""})
    if (entry := entries.get(drafts.YOLO_NAMES)) is not None:
        classes = drafts.classes_of(entry.made_from["content"], meaning_of(made))
        entries[drafts.YOLO_NAMES] = entry._replace(made_from=classes)
    manifest.facts = {key: facts[key] for key in ("model", "typed_model", "weights") if key in facts}
    manifest.facts["flags"] = _flags(made)
    catalogue.note()


def open_results(folder: Path, overwrite: bool = False) -> Manifest:
    """The manifest of a folder of `xtra parts` or `xtra explain`, whichever release wrote it."""
    manifest = Manifest(folder, overwrite)
    if "videos" in manifest.facts:
        raise XtraError(f"{folder} holds the results of `xtra track`. Choose another folder.")
    if not manifest.facts and not manifest.names("explanation"):
        if (folder / HIDDEN).exists() or (folder / FILE).exists() or any(folder.glob("*" + OBJECTS)):
            warn(
                f"{folder / FILE} is missing or damaged, and with it the earlier results' models and scales. "
                "Their files are kept as yours."
            )
        adopt(manifest)
    if "records" not in manifest.facts and (manifest.facts or manifest.names("labels")):
        _give_records(manifest)
    return manifest


def has_earlier_result(catalogue: Catalogue, record: PictureRecord) -> bool:
    """Whether an earlier release's files give its result. The first release's hold too little."""
    made, is_intact = catalogue.made(record) or {}, catalogue.manifest.is_intact
    has_objects = "objects" not in made or is_intact(record.stem + OBJECTS)
    return "weights" in made and is_intact(record.stem + LABELS) and has_objects


def earlier_result(catalogue: Catalogue, record: PictureRecord) -> bytes | None:
    """The content of its hidden result, from those files."""
    if not has_earlier_result(catalogue, record) or (made := catalogue.made(record)) is None:
        return None
    manifest, stem = catalogue.manifest, record.stem
    objects, photo = (_intact(manifest, name) for name in (stem + OBJECTS, gallery.PHOTO.format(stem)))
    return as_result(manifest.path(stem + LABELS), made["picture"], objects, photo)


def _keep_given_objects(manifest: Manifest, record: PictureRecord) -> None:
    """The label files that gave them may be gone, so they are taken from the result."""
    if record.objects is None or record.objects != f"{HIDDEN}/{record.key}.given.npz":
        return
    if record.objects not in manifest.entries and (objects := _intact(manifest, record.stem + OBJECTS)):
        numbers = np.asarray(open_png(objects.read_bytes()))
        windows = [window_around(numbers == number, True, number) for number in np.setdiff1d(numbers, [0]).tolist()]
        with manifest.writing(record.objects, "given") as path:
            path.write_bytes(pack_windows(windows))


def migrate(catalogue: Catalogue) -> None:
    """Write the hidden files that earlier releases' results lack, and note their other files as made from those."""
    manifest, entries = catalogue.manifest, catalogue.manifest.entries
    waiting = [entries[name] for name in manifest.names("labels") if "made" in entries[name].made_from]
    hashes = {}
    for entry in progress(waiting, "Upgrading"):
        record = catalogue.records[entry.note[0]]
        _keep_given_objects(manifest, record)
        if record.result_name not in entries and (content := earlier_result(catalogue, record)) is not None:
            with manifest.writing(record.result_name, "result", catalogue.made(record), note_on(content)) as to:
                to.write_bytes(content)
        if record.result_name in entries:
            hashes[record.key] = entries[record.result_name].sha256
    if not hashes:
        return
    for name, entry in catalogue.picture_files():
        if (sha256 := hashes.get(entry.note[0])) is not None:
            made_from = {key: value for key, value in entry.made_from.items() if key != "made"}
            entries[name] = entry._replace(made_from=made_from | {"result": sha256})
    warn(
        f"{len(hashes)} label file(s) are from an earlier release, and hold their photos' features. Before you "
        "publish them, delete them and name their pictures again."
    )
