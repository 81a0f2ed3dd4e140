"""`xtra fit --labels`: from a few labelled pictures to a model of those parts."""

import os
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from ..annotations.labels import LabelledSet, describe, read_labels
from ..annotations.records import LabelOptions
from ..annotations.sample import Sample
from ..defaults import DEFAULT_MODEL
from ..errors import XtraError, some
from ..io.device import resolve_device
from ..io.discovery import Found, find_all_pictures
from ..io.pictures import load_picture
from ..io.preprocess import Preprocess
from ..io.progress import progress, say, warn
from ..metrics.clustering import class_ious
from ..models.loading import Family, ModelSource, open_model
from ..models.named import check_names
from ..models.xtra_vit import XtraVisionTransformer
from .advice import worth_labelling
from .examples import VIEWS, Example, examples_of, has_unnamed_sides, mirror_parts
from .merging import with_naming
from .solving import left_out_confusion, solve
from .spreading import Cells, Marked, Spreader

MAX_LABELLED = 300
MAX_EXAMPLES = 40  # more views of each picture are taken while they fit in this, or in two for each
MAX_HELPING = 5
MIN_TO_SCORE = 5
Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class Taught(NamedTuple):
    model: XtraVisionTransformer
    left_out_iou: dict[str, float] | None  # x 100 for each part; None with fewer than five pictures, or with points
    label_next: list[Path]


def _see(model: XtraVisionTransformer, size: int, picture: Image.Image, has_factors: bool) -> Cells:
    pixels = Preprocess.for_model(model, size).whole(picture)[None].to(model.factor_token)
    _, patches, stream = model.forward_backbone(pixels)
    return Cells.of(picture, patches[0], model.tree_from(patches, stream).maps[-1][0] if has_factors else None)


def _spread(
    model: XtraVisionTransformer, samples: Sequence[Sample], count: int, size: int, has_factors: bool
) -> Callable[[Sample, Image.Image, np.ndarray], np.ndarray]:
    """What fills in the masks of pictures that have points or lines. A few of the others help."""
    sparse = [sample for sample in samples if sample.sparse]
    helping = [sample for sample in samples if sparse and not sample.sparse][:MAX_HELPING]
    seen, seeds = {}, []
    for sample in progress(sparse + helping, "Points and lines"):
        seen[sample.path] = _see(model, size, load_picture(sample.path), has_factors)
        seeds.append(Marked.of(seen[sample.path], sample.load_mask()))
    spreader = Spreader(seeds, count) if seeds else None
    return lambda sample, picture, mask: (
        spreader.fill(seen[sample.path], picture, mask) if spreader and sample.sparse else mask
    )


def _examples(model: XtraVisionTransformer, labels: LabelledSet, size: int, has_factors: bool) -> list[list[Example]]:
    samples = labels.samples
    if len(samples) > MAX_LABELLED:
        say(f"Using {MAX_LABELLED} of the {len(samples)} labelled pictures. `xtra finetune segment` can use all.")
        samples = [samples[i] for i in torch.randperm(len(samples))[:MAX_LABELLED].tolist()]
    for sample in samples:
        load_picture(sample.path)  # so that a bad one is refused before the long work
    filled = _spread(model, samples, len(labels.names), size, has_factors)
    mirrors, count, pictures = mirror_parts(labels.names), max(2, MAX_EXAMPLES // len(samples)), []
    for sample in progress(samples, "Labelled pictures"):
        picture, mask, _, _ = sample.load()
        assert mask is not None
        mask = filled(sample, picture, mask)
        pictures.append(list(islice(examples_of(model, size, picture, mask, mirrors), count)))
    if 4 * sum(has_unnamed_sides(views[0], views[1], mirrors) for views in pictures) >= len(pictures):
        pictures = [[view for view, (_, mirrored) in zip(views, VIEWS) if not mirrored] for views in pictures]
    return pictures


def _unlabelled(pictures: Iterable[Found], labels: LabelledSet) -> list[Path]:
    known = {sample.path.resolve() for sample in labels.samples}
    return [found.path for found in pictures if found.path.resolve() not in known]


def fit_labels(
    pictures: Paths,
    labels: str | os.PathLike[str],
    model: ModelSource = DEFAULT_MODEL,
    *,
    size: int = 448,
    seed: int = 0,
    device: str | torch.device | None = None,
    advise: bool = True,
    **reading: Any,
) -> Taught:
    """A new model whose maps are the labelled parts, with its scores and the pictures most worth labelling next.

    Args:
        pictures: A folder, or several files and folders. Only the labelled ones and a small sample are read.
        labels: A file or a folder of COCO's, LabelMe's or YOLO's labels or of masks, for any few of the pictures.
        model: An XTRA model or a plain timm ViT, or the name of one. It is left as it is.
        size: The short side at which pictures are read, now and when the model is used.
        seed: For the choice of exemplars and of the sample.
        device: By default a GPU if there is one.
        advise: Whether to spend time on the scores and on choosing pictures.
        **reading: The flags of `xtra fit` that settle how labels are read, such as `ignore_label=255`.
    """
    found = find_all_pictures(pictures)
    known = read_labels(labels, found, LabelOptions(**reading))
    check_names(known.names, known.values)
    opened, count = open_model(model), len(known.names)
    has_factors = opened.family is Family.XTRA  # a plain ViT gets untrained ones
    say(describe(known))
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        plain = with_naming(opened.as_vit()).to(resolve_device(device))
        examples = _examples(plain, known, size, has_factors)
        shown = {int(part) for views in examples for part in views[0].cells.unique()}
        if max(shown) < 1:
            raise XtraError(f"No part in {labels} is large enough to be seen at size {size}.")
        layer = solve(examples, count)
        if unseen := [name for name, weight in zip(known.names[1:], layer.balance[1:]) if not weight]:
            warn(f"No labelled picture shows {some(unseen)}, so the model will not find it.")
        if not has_factors:
            layer.background_weight.zero_()
        values = None if known.values == list(range(count)) else known.values
        count_and_size = {"exemplars": len(layer.exemplars), "taught_size": size}
        named = with_naming(plain, part_names=known.names, part_values=values, **count_and_size)
        named.naming.load_state_dict(layer.state_dict())
        named.to(plain.factor_token.device)
        if not advise:
            return Taught(named, None, [])
        can_score = len(examples) >= MIN_TO_SCORE and not any(sample.sparse for sample in known.samples)
        scores = class_ious(left_out_confusion(examples, count), known.names) if can_score else None
        return Taught(named, scores, list(worth_labelling(named, _unlabelled(found, known), size)))
