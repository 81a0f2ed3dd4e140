"""Explaining a classifier that pools its parts: each part's share of the predicted class's logit."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..annotations.shapes import BACKGROUND
from ..errors import TooManyObjects, UnreadablePicture, XtraError
from ..io.discovery import find_pictures
from ..io.files import locked
from ..io.pictures import content_hash, load_picture
from ..io.preprocess import check_square
from ..io.progress import progress, say
from ..layers.naming import MergedFactors
from ..models.loading import open_model, public_name
from ..parts.legend import Legend
from ..parts.levels import Levels
from ..parts.predictor import PartPredictor
from ..parts.result import Parts
from . import gallery
from .folder import report_kept
from .pages import link
from .predictors import settings_of
from .stems import MAX_STEM_BYTES
from .stored import open_results

PAGE = "explain.html"
FOLDER = "explained"
ROLE = "explanation"
MOST = 2 / 3  # of a factor must lie on one named part, or else on one kind, to be called so


def class_name(model: Any, index: int) -> str:
    """From timm's `label_names` and `label_descriptions`, which export keeps."""
    cfg = model.pretrained_cfg
    names = cfg.get("label_names") or {}
    names = {str(key): name for key, name in (names.items() if isinstance(names, dict) else enumerate(names))}
    name = str(names.get(str(index), f"class {index}"))
    return str((cfg.get("label_descriptions") or {}).get(name, name))


def _rows(shares: Sequence[float], names: Sequence[str], colours: np.ndarray) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [
        {"name": name, "share": round(share, 4), "colour": colour.tobytes().hex()}
        for name, share, colour in zip(names, shares, colours)
        if share
    ]
    return sorted(rows, key=lambda row: -row["share"])


def words_under(naming: PartPredictor, picture: Image.Image, factors: np.ndarray) -> dict[int, str]:
    """The names that `xtra parts --names` finds under the factors' labels `[H, W]`. It names each object by itself."""
    try:
        parts = naming(picture)
    except TooManyObjects:
        return {}
    legend, words = parts.legend, {}
    named, kinds = parts.indices, np.array(legend.kinds)
    for factor in np.setdiff1d(factors, [0]).tolist():
        areas = np.bincount(named[factors == factor], minlength=len(kinds))
        for terms in (kinds, np.where(kinds == "", "", legend.names)):  # the finer one has the last word
            for term in set(terms[areas > 0]) - {""}:
                if areas[terms == term].sum() >= MOST * areas.sum():
                    words[factor] = str(term)
    return words


@torch.inference_mode()
def _explain(
    predictor: PartPredictor, naming: PartPredictor | None, picture: Image.Image, name: str
) -> tuple[Image.Image, gallery.Item]:
    """The central crop that the classifier was validated on, and its labels, verdict and shares."""
    model = predictor.model
    crop_pct = min(1.0, model.pretrained_cfg.get("crop_pct", 1.0))
    pixels = predictor.encoder.preprocess.centre(picture, crop_pct)[None].to(model.factor_token)
    features, out, tree = model.forward_all(pixels)
    shares = model.shares_of(features)[0].float()
    probability, best = shares.sum(dim=0).softmax(dim=0).max(dim=0)

    x, y, half = picture.width / 2, picture.height / 2, max(0.5, min(picture.size) * crop_pct / 2)
    seen = picture.resize((448, 448), box=(x - half, y - half, x + half, y + half))
    if isinstance(model.naming, MergedFactors):  # they are labelled from the factors, which that tree no longer has
        tree = model.factor_tree(*model.forward_backbone(pixels)[1:], crisp=False)
    labels = Levels.of(model, tree, seen).labels(-1, seen.size)
    legend = Legend.of(model, -1)
    names = [BACKGROUND, *legend.names[1:]] if model.part_names is None else list(legend.names)
    for factor, word in (words_under(naming, seen, labels) if naming else {}).items():
        names[factor] = f"{word} ({names[factor]})"
    verdict = f"{class_name(model, int(best))}, {float(probability):.0%}"
    maps, factors = (each[0].float().cpu().numpy() for each in (out.maps, out.factors))
    item = gallery.inline_item(name, Parts(labels, maps, factors, sketches=[labels]))
    rows = _rows(shares[:, best].tolist(), names, legend.colours)
    return seen, item | {"note": verdict, "sure": float(probability), "rows": rows}


def explain(
    inputs: Sequence[str], folder: Path, *, model: str, size: int | None, device: str | None, overwrite: bool
) -> int:
    """Write the page, in place of any earlier one. Returns the number of pictures that could not be read."""
    with locked(folder):
        pictures, vit = find_pictures(inputs), open_model(model).as_xtra()
        if not vit.pools_factors or not vit.num_classes:
            raise XtraError(f"{model} does not classify from its parts. Train one with timm's train.py and --gp parts.")
        predictor = PartPredictor(vit, size or min(vit.pretrained_cfg["input_size"][1:]), device)
        naming = PartPredictor(vit, predictor.size, device, names=True) if predictor.namer else None
        check_square(predictor.size, predictor.encoder.preprocess.patch)
        manifest, settings, written = open_results(folder, overwrite), settings_of(predictor), set()
        manifest.save()
        manifest.sweep()
        unread: list[str] = []

        def figures() -> Iterator[dict[str, Any]]:
            for i, found in enumerate(progress(pictures, "Explaining")):
                try:
                    shown, item = _explain(predictor, naming, load_picture(found.path), found.relative.as_posix())
                except UnreadablePicture as error:
                    say(str(error))
                    unread.append(str(error))
                    continue
                stem = f"{i}-{found.path.stem}".encode(errors="replace")[:MAX_STEM_BYTES].decode(errors="ignore")
                name = f"{FOLDER}/{stem}.explained.jpg"
                with manifest.writing(name, ROLE, {"picture": content_hash(found.path), **settings}) as path:
                    gallery.write_photo(path, shown)
                written.add(name)
                yield item | {"id": str(i), "photo": link(manifest.path(name), folder)}

        items = list(figures())
        with manifest.writing(PAGE, ROLE, settings) as path:
            title = f"Shares of the predicted logit, by {public_name(model)}"
            gallery.write_page(path, title, [Legend.of(vit, -1)], items, unread=unread)
        for name in set(manifest.names(ROLE)) - written - {PAGE}:
            manifest.remove(name)
        manifest.save()
    report_kept(manifest, ROLE)
    say(f"Open {manifest.path(PAGE)}")
    return len(unread)
