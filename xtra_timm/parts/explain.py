"""Explaining a classifier that pools its parts: each part's share of the predicted class's logit."""

import html
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from .._files import atomic_file, locked
from .._progress import progress, say
from ..data.discovery import find_pictures
from ..data.pictures import load_picture
from ..data.preprocess import check_square
from ..errors import UnreadablePicture, XtraError
from ..models.loading import open_model
from .colours import PALETTE, overlay
from .levels import Levels
from .pages import check_ours, figure, link, write_page
from .predictor import PartPredictor
from .results import MARK, MAX_STEM_BYTES

PAGE = "explain.html"
FOLDER = "explained"


def class_name(model: Any, index: int) -> str:
    """From timm's `label_names` and `label_descriptions`, which export keeps."""
    cfg = model.pretrained_cfg
    names = cfg.get("label_names") or {}
    names = {str(key): name for key, name in (names.items() if isinstance(names, dict) else enumerate(names))}
    name = str(names.get(str(index), f"class {index}"))
    return str((cfg.get("label_descriptions") or {}).get(name, name))


def _table(shares: Sequence[float], names: Sequence[str]) -> str:
    widest, rows = max(map(abs, shares)) or 1, []
    for k in sorted(range(len(shares)), key=lambda k: -shares[k]):
        if shares[k]:
            bar = f'<b style="width:{abs(shares[k]) / widest:.0%};background:#{"6c6" if shares[k] > 0 else "d66"}"></b>'
            swatch = f'<i style="background:#{PALETTE[k].tobytes().hex()}"></i>'
            rows.append(f"<tr><td>{swatch}{html.escape(names[k])}<td>{shares[k]:+.2f}<td>{bar}")
    return f"<table>{''.join(rows)}<tr><td>Logit<td>{sum(shares):+.2f}<td></table>"


@torch.inference_mode()
def _explain(predictor: PartPredictor, source: Path, name: str, target: Path, folder: Path) -> str:
    """The classifier sees the central crop that it was validated on, and so does the reader."""
    model, picture = predictor.model, load_picture(source)
    crop_pct = min(1.0, model.pretrained_cfg.get("crop_pct", 1.0))
    features, _, tree = model.forward_all(predictor.preprocess.centre(picture, crop_pct)[None].to(model.factor_token))
    shares = model.shares_of(features)[0].float()
    probability, best = shares.sum(dim=0).softmax(dim=0).max(dim=0)

    x, y, half = picture.width / 2, picture.height / 2, max(0.5, min(picture.size) * crop_pct / 2)
    seen, encoded = picture.resize((448, 448), box=(x - half, y - half, x + half, y + half)), io.BytesIO()
    overlay(seen, Levels.of(tree, seen).labels(-1, seen.size)).save(encoded, "JPEG", quality=90, comment=MARK)
    with atomic_file(target) as partial:
        partial.write_bytes(encoded.getvalue())
    caption = f"{name}: {class_name(model, int(best))}, {float(probability):.0%}"
    return figure(link(target, folder), caption, below=_table(shares[:, best].tolist(), predictor.legend.names))


def explain(inputs: Sequence[str], folder: Path, model: str, size: int | None, device: str | None) -> int:
    """Write the page. Returns the number of pictures that could not be read."""
    with locked(folder):
        pictures, failures = find_pictures(inputs), []
        names = (f"{i}-{found.path.stem}".encode(errors="replace")[:MAX_STEM_BYTES] for i, found in enumerate(pictures))
        targets = [folder / FOLDER / f"{name.decode(errors='ignore')}.explained.jpg" for name in names]
        check_ours(folder / PAGE)
        for target in targets:
            check_ours(target, MARK)
        vit = open_model(model).as_xtra()
        if not vit.pools_factors or not vit.num_classes:
            raise XtraError(f"{model} does not classify from its parts. Train one with timm's train.py and --gp parts.")
        predictor = PartPredictor(vit, size or min(vit.pretrained_cfg["input_size"][1:]), device)
        check_square(predictor.preprocess.size, predictor.preprocess.patch)

        def figures() -> Iterator[str]:
            for found, target in progress(zip(pictures, targets), "Explaining", len(pictures)):
                try:
                    yield _explain(predictor, found.path, found.relative.as_posix(), target, folder)
                except UnreadablePicture as error:
                    say(str(error))
                    failures.append(found)

        say(f"Open {write_page(folder / PAGE, f'Shares of the predicted logit, by {model}', figures())}")
        return len(failures)
