"""`xtra fit --landmarks`: from a few pictures with points to a model that places them."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..annotations.landmarks import LabelledPoints, read_landmarks
from ..annotations.records import LabelOptions
from ..defaults import SMALL_MODEL
from ..errors import some
from ..io.device import resolve_device
from ..io.discovery import find_all_pictures
from ..io.files import atomic_file
from ..io.pictures import load_picture, read_header
from ..io.progress import say, warn
from ..landmarks.points import Landmark
from ..landmarks.solving import Labelled, solve
from ..landmarks.views import as_complex
from ..layers.landmarks import LandmarkHead
from ..models.loading import ModelSource, open_model
from ..models.xtra_vit import XtraVisionTransformer
from ..parts.colours import draw_landmarks
from ..parts.encode import Encoder, choose_precision
from .merging import rebuilt

MAX_SPECIMENS = 150
SHEET_COLUMNS, SHEET_PICTURES, SHEET_SIDE = 3, 12, 640


def landmark_encoder(model: XtraVisionTransformer, device: str | torch.device | None) -> Encoder:
    resolved = resolve_device(device)
    return Encoder(model.to(resolved).eval(), 224, precision=choose_precision(None, False, resolved))


@torch.no_grad()
def teach_head(encoder: Encoder, labels: LabelledPoints, seed: int = 0) -> LandmarkHead:
    chosen = list(labels.pictures.items())
    if (count := sum(len(points) for _, points in chosen)) > MAX_SPECIMENS:
        order = np.random.default_rng(seed).permutation(len(chosen))
        chosen = [chosen[i] for i in order[: max(1, len(chosen) * MAX_SPECIMENS // count)]]
        say(f"Using {len(chosen)} of the {len(order)} labelled pictures.")
    pictures = [Labelled(partial(load_picture, path), read_header(path).size, as_complex(xy)) for path, xy in chosen]
    return solve(labels.names, pictures, encoder.unit_patches, encoder.preprocess.patch, seed)


def write_sheet(path: Path, labels: LabelledPoints) -> None:
    """The first few labelled pictures, with their points as they were read."""
    shown = list(labels.pictures.items())[:SHEET_PICTURES]
    columns = min(SHEET_COLUMNS, len(shown))
    sheet = Image.new("RGB", (SHEET_SIDE * columns, SHEET_SIDE * -(-len(shown) // columns)))
    for place, (file, specimens) in enumerate(shown):
        picture = load_picture(file)
        size = picture.size
        picture.thumbnail((SHEET_SIDE, SHEET_SIDE))
        named = [dict(zip(labels.names, (Landmark(x, y, 1.0) for x, y in points))) for points in specimens]
        draw_landmarks(picture, named, size, with_names=True)
        sheet.paste(picture, (place % columns * SHEET_SIDE, place // columns * SHEET_SIDE))
    with atomic_file(path) as to:
        sheet.save(to, "PNG" if path.suffix.lower() == ".png" else "JPEG", comment=b"")


def with_landmarks(model: XtraVisionTransformer, head: LandmarkHead) -> XtraVisionTransformer:
    """A copy, with all else that the model was taught."""
    taught = rebuilt(model, skipped=("landmarks.",), landmarks=head.spec)
    taught.landmarks.load_state_dict(head.state_dict())
    return taught


def fit_landmarks(
    pictures: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    landmarks: str | os.PathLike[str],
    model: ModelSource = SMALL_MODEL,
    *,
    y_from: str | None = None,
    sheet: str | os.PathLike[str] | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    **reading: Any,
) -> XtraVisionTransformer:
    """A new model that places the labelled landmarks on each specimen.

    Args:
        pictures: A folder, or several files and folders. Only the labelled ones are read.
        landmarks: DeepLabCut's CSV, TPS, a table, COCO's keypoints, LabelMe's points or CUB's layout.
        model: An XTRA model, or the name of one. It is left as it is, and the new one keeps its parts.
        y_from: "top" or "bottom": where y starts. A plain table needs it.
        sheet: A picture file to write, which shows the labelled points as they were read.
        seed: For the views that teach.
        device: By default a GPU if there is one.
        **reading: The flags of `xtra fit` that settle how labels are read, such as `drawn_on="upright"`.
    """
    labels = read_landmarks(Path(landmarks), find_all_pictures(pictures), LabelOptions(**reading), y_from)
    points = np.concatenate(list(labels.pictures.values()))
    say(f"Read {len(points)} specimen(s) in {len(labels.pictures)} picture(s), with {some(labels.names, 30)}.")
    if sheet is not None:
        write_sheet(Path(sheet), labels)
    source = open_model(model).as_xtra()
    with torch.random.fork_rng(devices=[]):
        head = teach_head(landmark_encoder(rebuilt(source), device), labels, seed)
        if unseen := [name for name, steadiness in zip(head.names, head.steadiness) if not steadiness]:
            warn(f"No labelled picture shows {some(unseen)}, so the model will give it a confidence of 0.")
        return with_landmarks(source, head)
