"""From a project's marks to its model, and whether that model is up to date."""

import json
import shlex
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ..annotations.project import LABELS, SETTINGS, part_list_text
from ..errors import XtraError
from ..export.folder import check_model_folder, save_model
from ..io.files import locked, write_text
from ..io.manifest import digest
from ..teach.labelled import fit_labels
from .files import MarksFile
from .marks import is_flagged
from .pictures import damage_of, hash_of, way_to
from .project import MODEL, RESULTS, Project, saved_config


def digest_of_marks(project: Project, files: Mapping[int, MarksFile]) -> str:
    """Of all that a model learns from these marks."""
    return digest(
        sorted(
            digest([hash_of(project.pictures[index].path), file.content["shapes"], is_flagged(file.content)])
            for index, file in files.items()
        )
    )


def save_project_model(project: Project, pictures: Path, source: str, size: int, device: torch.device) -> None:
    """What `xtra fit --labels` does, with the marks that can be used.

    It reads a copy of them, so that the user can go on marking.
    """
    with project.lock:
        project.refresh()
        files, settings = project.usable(), part_list_text(project.values)
    facts = {"size": size, "seed": 0, "marks": digest_of_marks(project, files)}
    files = {index: file for index, file in files.items() if not damage_of(project.pictures[index].path)}
    if not files:
        raise XtraError("No picture that can be read has marks.")
    folder = project.folder / MODEL
    with locked(folder), tempfile.TemporaryDirectory() as scratch:
        check_model_folder(folder, overwrite=True)
        write_text(Path(scratch, SETTINGS), settings)
        for index, file in files.items():
            copy = scratch / project.path(index).relative_to(project.folder)
            way = way_to(project.pictures[index].path, copy)
            write_text(copy, json.dumps(file.content | {"imagePath": way}))
        try:
            taught = fit_labels(pictures, Path(scratch, LABELS), source, size=size, device=device, advise=False)
        except XtraError as error:
            raise XtraError(str(error).replace(scratch, str(project.folder))) from error
        provenance = {"made_by": "xtra label", "backbone": source, "settings": facts}
        save_model(taught.model, folder, overwrite=True, provenance=provenance)


def saved_state(project: Project, pictures: Path, video: Path | None) -> dict[str, Any]:
    """What the page says of the model on the disk. "current" is None for one that does not know its marks."""
    if not (config := saved_config(project.folder)):
        return {}
    marks = config.get("xtra_timm", {}).get("provenance", {}).get("settings", {}).get("marks")
    folder = project.folder
    start = ["parts", pictures] if video is None else ["track", video]
    words = ["xtra", *start, "-o", folder / RESULTS, "--model", folder / MODEL, *["--csv"] * (video is None)]
    current = None if marks is None else marks == digest_of_marks(project, project.usable())
    return {"state": "saved", "current": current, "command": shlex.join(map(str, words))}
