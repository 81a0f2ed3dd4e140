"""Part discovery: hard labels against keypoints or masks, pooled over the whole set."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.cluster import KMeans

from ..annotations.labels import without_side
from ..annotations.sample import AnnotatedSet, Sample, UprightSample
from ..cache import ContextCache, FeatureCache, cache_folder
from ..errors import XtraError
from ..io.device import resolve_device
from ..io.progress import progress
from ..metrics.clustering import ari, class_ious, contingency, match_parts, nmi
from ..metrics.landmarks import centroids, landmark_error
from ..models.loading import Family, ModelSource, open_model
from ..parts.grids import enlarged_argmax
from ..parts.levels import Levels, level_of, reading_size
from ..parts.predictor import PartPredictor

CLUSTER_POINTS = 50_000
MAX_CLUSTERS = 256
LabelFunction = Callable[[Sample, UprightSample], np.ndarray]


def _cluster_labeller(cache: FeatureCache, samples: list[Sample], count: int, seed: int) -> LabelFunction:
    """k-means on unit-length patches: the best of five starts."""
    generator, points = torch.Generator().manual_seed(seed), []
    for sample in progress(samples, "Features"):
        patches = cache[sample.path]["patches"].flatten(0, 1)
        points.append(patches[torch.randperm(len(patches), generator=generator)[: CLUSTER_POINTS // len(samples) + 1]])
    unit = F.normalize(torch.cat(points).float(), dim=1)
    if count > len(unit):
        raise XtraError(f"{len(unit)} patches cannot make {count} clusters.")
    centres = torch.from_numpy(KMeans(count, n_init=5, random_state=seed).fit(unit.numpy()).cluster_centers_)

    def label(sample: Sample, loaded: UprightSample) -> np.ndarray:
        patches = F.normalize(cache[sample.path]["patches"].float(), dim=2)
        scores = patches @ centres.T - centres.square().sum(dim=1) / 2  # highest for the nearest centre
        return enlarged_argmax(scores.permute(2, 0, 1), loaded.picture.height, loaded.picture.width).numpy()

    return label


def score_labels(
    data: AnnotatedSet, label: LabelFunction, count: int, background: bool = True, *, names: Sequence[str] | None = None
) -> dict[str, Any]:
    """Score any method's labels, x 100.

    Args:
        data: Its test split is scored. Its training split, if any, fits the landmark regression.
        label: Gives a picture's labels `[H, W]`, from 0 to `count - 1`.
        count: The number of labels.
        background: Whether label 0 is the background.
        names: The labels' names. Where they are the data's own, each part is also scored against its namesake.
    """
    if data.test[0].keypoints is not None:
        return _score_keypoints(data, label, count, background)
    table = np.zeros((len(data.part_names), count))
    for sample in progress(data.test, "Scoring"):
        loaded = sample.load()
        if loaded.mask is None:
            raise XtraError(f"Scoring parts needs keypoints or masks, and the {data.layout} layout has neither.")
        table += contingency(loaded.mask, label(sample, loaded), *table.shape)
    if not table[1:].any():
        raise XtraError("No pixel is annotated as a part, so there is nothing to score.")
    scores: dict[str, Any] = {"nmi": 100 * nmi(table), "ari": 100 * ari(table)}
    scores |= {"foreground_nmi": 100 * nmi(table[1:]), "foreground_ari": 100 * ari(table[1:])}
    if background and table[0].any():
        scores["foreground_iou"] = float(100 * table[1:, 1:].sum() / (table.sum() - table[0, 0]))
    scores["overlap"] = {
        data.part_names[part]: {"factor": k, "iou": 100 * iou} | ({"name": names[k]} if names and k is not None else {})
        for part, (k, iou) in match_parts(table).items()
    }
    return scores | (_score_by_name(table, data, names) if names else {})


def _score_by_name(table: np.ndarray, data: AnnotatedSet, names: Sequence[str]) -> dict[str, Any]:
    """IoU with the parts of the same name. Where the data merges left and right, so does this."""
    places = {name: i for i, name in enumerate(data.part_names)}
    found = [0] + [places.get(name, places.get(without_side(name))) for name in names[1:]]
    if all(place is None for place in found[1:]):
        return {}
    confusion = np.zeros((len(table) + 1, len(table) + 1))  # the last column is for names that the data lacks
    for column, place in enumerate(found):
        confusion[:-1, -1 if place is None else place] += table[:, column]
    ious = class_ious(confusion, [*data.part_names, ""], data.ignore_label)
    ious.pop("", None)
    return {"miou": float(np.mean(list(ious.values()))), "iou": ious}


def _score_keypoints(data: AnnotatedSet, label: LabelFunction, count: int, background: bool) -> dict[str, Any]:
    def measure(samples: list[Sample]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        tables, centres, points = [], [], []
        for sample in progress(samples, "Scoring"):
            loaded = sample.load()
            assert loaded.keypoints is not None and loaded.box is not None
            labels, size = label(sample, loaded), np.array(loaded.picture.size)
            visible = np.flatnonzero(~np.isnan(loaded.keypoints[:, 0]))
            x, y = loaded.keypoints[visible].astype(int).clip(0, size - 1).T
            tables.append(contingency(visible, labels[y, x], len(loaded.keypoints), count))
            corner, extent = loaded.box[0], np.maximum(loaded.box[1] - loaded.box[0], 1)
            found = (centroids(labels, count)[int(background) :] * size - corner) / extent
            centres.append(np.nan_to_num(found, nan=0.5))  # an absent part counts as the box's centre
            points.append((loaded.keypoints - corner) / extent)
        return np.sum(tables, axis=0), np.stack(centres), np.stack(points)

    table, *test = measure(data.test)
    scores = {"nmi": 100 * nmi(table), "ari": 100 * ari(table)}
    if data.train:
        scores["landmark_error"] = 100 * landmark_error(*measure(data.train)[1:], *test)
    return scores


@torch.no_grad()
def evaluate_parts(
    model: ModelSource,
    data: AnnotatedSet,
    size: int | None = None,
    *,
    clusters: int | None = None,
    factors: int | None = None,
    refine: bool = True,
    seed: int = 0,
    device: str | torch.device | None = None,
    cache: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Score the labels that `xtra parts` writes.

    `factors` chooses a level by its number of factors, by default the coarsest. For a model without factors, or when
    `clusters` is given, score k-means on the patch tokens instead. It is fitted on the training split, or the only one.
    Without `refine`, score the model's maps of the whole picture, with no objects and no outlines by colour.
    """
    if data.test[0].keypoints is None and data.test[0].read_mask is None:
        raise XtraError(f"Scoring parts needs keypoints or masks, and the {data.layout} layout has neither.")
    opened = open_model(model)
    vit, has_factors = opened.as_vit(), opened.family is Family.XTRA
    size = reading_size(vit, size, refine and has_factors and clusters is None)
    features = ContextCache(cache_folder(cache), vit.to(resolve_device(device)).eval(), size)
    if clusters is not None or not has_factors:
        if factors is not None:
            raise XtraError("--factors chooses a level of a model's factors, and k-means has none. Use --clusters.")
        count = clusters or 8
        if count > MAX_CLUSTERS:
            raise XtraError(f"{count} clusters are over the limit of {MAX_CLUSTERS}.")
        labeller = _cluster_labeller(features.patches, data.train or data.test, count, seed)
        return {"size": size, "method": "k-means", "factors": count} | score_labels(data, labeller, count, False)
    level = level_of(vit, factors)
    predictor = None
    if refine:
        predictor = PartPredictor(vit, size, device, factors=factors, cache=cache_folder(cache))

    def label(sample: Sample, loaded: UprightSample) -> np.ndarray:
        if predictor is not None:
            return predictor(loaded.picture).indices
        patches, stream = features.context(sample.path)
        return Levels.decode(vit, patches, stream, loaded.picture).labels(level, loaded.picture.size)

    count = vit.level_sizes[level] if predictor is None else len(predictor.legend.names)
    scores = score_labels(data, label, count, names=vit.part_names)
    return {"size": size, "method": "factors", "factors": count} | scores
