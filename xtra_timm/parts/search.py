"""Finding the stored results whose part is most like a query's."""

import base64
import io
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._files import atomic_file, locked, write_text
from .._progress import progress, warn
from ..data.pictures import load_picture
from ..errors import XtraError
from ..models.fingerprint import fingerprint
from .legend import Legend
from .pages import check_ours, figure, link, write_page
from .predictor import PartPredictor
from .results import Result, stored_results

FORMAT_VERSION = 1
INDEX = ".xtra-search"
PAGE = "search.html"
WHOLE = -1  # the row of CLS among a result's vectors


class Hit(NamedTuple):
    similarity: float
    result: Result


def forget_index(folder: Path) -> None:
    for path in (folder / INDEX).glob("*"):
        path.unlink()


def run_facts(folder: Path) -> dict[str, Any]:
    """The model and the settings of the folder's newest result."""
    path = folder / INDEX / "facts.json"
    if not path.is_file():
        by_age = sorted(stored_results(folder), key=lambda result: -result.labels_path.stat().st_mtime_ns)
        newest = next(((result, details) for result in by_age if (details := result.details())), None)
        if newest is None:
            raise XtraError(f"{folder} holds no results that can be searched. Write them with `xtra parts`.")
        facts = newest[1].facts | {"format": FORMAT_VERSION, "settings": newest[0].stored_record()["settings"]}
        write_text(path, json.dumps(facts | {"width": newest[1].vectors.shape[1]}))
    return json.loads(path.read_bytes())


class Index:
    """One part's vector from each result that has the part. It is built on first use, and kept until the next run."""

    def __init__(self, folder: Path, row: int) -> None:
        self.folder, facts = folder, run_facts(folder)
        vectors, stems = (folder / INDEX / f"{row}.{kind}" for kind in ("float32", "npy"))
        if not stems.is_file():
            self._build(row, facts["settings"], vectors, stems)
        self.stems = np.load(stems, mmap_mode="r")
        shape = len(self.stems), facts["width"]
        self.vectors = np.memmap(vectors, np.float32, "r", shape=shape) if shape[0] else np.empty(shape, np.float32)

    def _build(self, row: int, settings: str, vectors: Path, stems: Path) -> None:
        kept, skipped = [], 0
        with atomic_file(vectors) as partial, partial.open("wb") as file:
            for result in progress(stored_results(self.folder), "Index"):
                details = result.details()
                if details is None or result.stored_record()["settings"] != settings:
                    skipped += 1
                elif row <= 0 or row in details.facts["present"]:
                    file.write(details.vectors[row].astype(np.float32).tobytes())
                    kept.append(os.fsencode(result.file_name))
        with atomic_file(stems) as partial, partial.open("wb") as file:
            np.save(file, np.array(kept, np.bytes_))
        if skipped:
            warn(f"{skipped} result(s) are damaged, or from another model or other settings, and are left out.")

    def nearest(self, query: np.ndarray, count: int) -> list[Hit]:
        """By cosine, the best first."""
        similarities = self.vectors @ query.astype(np.float32)
        best = np.argpartition(-similarities, count)[:count] if count < len(similarities) else range(len(similarities))
        hits = []
        for i in sorted(best, key=lambda i: (-similarities[i], i)):
            stem = self.folder / os.fsdecode(self.stems[i])
            if source := Result(stem, stem, "").stored_record().get("source"):  # the user may have deleted it
                path = Path(os.path.normpath(stem.parent.resolve() / source))
                hits.append(Hit(float(similarities[i]), Result(path, stem, os.fsdecode(self.stems[i]))))
        return hits


def search(
    query: Path, folder: Path, part: str | None, count: int, model: str | None, device: str | None
) -> tuple[list[Hit], Path]:
    """The best results in a folder of `xtra parts`, and a page of them. Without a part, CLS is compared."""
    if not folder.is_dir():
        raise XtraError(f"No such folder: {folder}.")
    with locked(folder):
        check_ours(folder / PAGE)
        facts, picture = run_facts(folder), load_picture(query)
        row = WHOLE if part is None else Legend(tuple(facts["names"]), tuple(facts["values"])).find(part)
        try:
            settings = {"factors": facts["factors"], "fast": facts.get("fast", False)}
            predictor = PartPredictor(model or facts["model"], facts["size"], device, **settings)
        except XtraError as error:
            raise XtraError(f"{error} Name the model that wrote {folder} with --model.") from error
        if fingerprint(predictor.model) != facts["weights"]:
            raise XtraError(f"{model or facts['model']} is not the model that wrote {folder}. Name it with --model.")
        prediction = predictor.predict(picture)
        present = prediction.parts.present
        if row > 0 and predictor.legend.names[row] not in present:
            raise XtraError(f"{query} shows no {predictor.legend.names[row]}. It has: {', '.join(present) or 'none'}.")
        hits = Index(folder, row).nearest(prediction.vectors[row], count)

        shown, encoded = prediction.parts.overlay(), io.BytesIO()
        shown.thumbnail((640, 640))
        shown.save(encoded, "JPEG")
        figures = [figure(f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}", "The query")]
        for hit in hits:
            figures.append(figure(link(hit.result.overlay_path, folder), f"{hit.similarity:.3f} {hit.result.name}"))
        by = "the whole picture" if part is None else predictor.legend.names[row]
        return hits, write_page(folder / PAGE, f"Most like {query.name}, by {by}", figures)
