"""Scoring a VCT model against a data set's true factors, or its objects' masks."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import XtraError
from ..io.progress import progress
from . import disentanglement
from .data import Batch, ConceptSet
from .model import VctModel
from .scene_metrics import foreground_ari, mean_covering

METRICS = ("mig", "dci", "betavae", "factorvae")
FACTOR_SAMPLES, SCENE_SAMPLES, MIN_FACTOR_SAMPLES = 15_000, 1000, 100
PIXELS_AT_ONCE = 64 * 32 * 32


@torch.no_grad()
def encode_samples(model: VctModel, data: ConceptSet, count: int, seed: int) -> Iterator[tuple[Batch, Tensor]]:
    """A random sample in batches, each with its concepts."""
    indices, step = data.choose(count, seed), max(1, PIXELS_AT_ONCE // model.img_size[0] ** 2)
    for start in progress(range(0, len(indices), step), "Encoding"):
        batch = data.read(indices[start : start + step])
        yield batch, model.encode(batch.pixels.to(model.tokenizer.prototypes))


@torch.no_grad()
def _score_scenes(model: VctModel, data: ConceptSet, samples: int, seed: int) -> dict[str, Any]:
    if not model.mask_decoder:
        raise XtraError("Scenes are scored by masks, and this model has none. Train with --config vct_scenes_cpu.")
    scores = []
    for batch, concepts in encode_samples(model, data, samples, seed):
        assert batch.masks is not None
        labels = model.decode_layers(concepts).masks.argmax(dim=1).cpu().numpy()
        scores += [(foreground_ari(*pair), mean_covering(*pair)) for pair in zip(batch.masks, labels)]
    return {"samples": len(scores)} | dict(zip(("fg_ari", "msc"), np.mean(scores, axis=0).tolist()))


def _score_factors(
    model: VctModel, data: ConceptSet, samples: int, seed: int, metrics: Sequence[str]
) -> dict[str, Any]:
    if (count := min(samples, data.length)) < MIN_FACTOR_SAMPLES:
        raise XtraError(f"The scores need at least {MIN_FACTOR_SAMPLES} pictures; got {count}.")
    pairs = [(b.factors, c.float().cpu().numpy()) for b, c in encode_samples(model, data, samples, seed)]
    factors, tokens = (np.concatenate(parts) for parts in zip(*pairs))
    codes = disentanglement.first_components(tokens)
    varies = np.flatnonzero(np.ptp(factors, axis=0))
    if len(varies) < 2:
        raise XtraError("The scores need at least two factors that vary.")
    factors, scores = factors[:, varies], dict[str, Any](samples=count)
    for name in progress(metrics, "Scoring"):
        scores[name] = getattr(disentanglement, name)(codes, factors, *([] if name == "mig" else [seed]))
    scores["factors"] = {
        data.factor_names[index]: {"token": int(row.argmax()), "share": row.max(), "next_share": np.sort(row)[-2]}
        for index, row in zip(varies, disentanglement.information_shares(codes, factors))
    }
    return scores


def evaluate_concepts(
    model: VctModel, data: ConceptSet, samples: int | None, seed: int, metrics: Sequence[str] | None
) -> dict[str, Any]:
    """Scores from 0 to 1. With each factor, the token that says most of it, and the share of its entropy explained."""
    if data.has_masks:
        if metrics:
            raise XtraError("Scenes have masks and no factors, so --metrics does not apply.")
        return _score_scenes(model, data, samples or SCENE_SAMPLES, seed)
    if not data.factor_names:
        raise XtraError("These pictures have no known factors or masks to score against. See `xtra vct show`.")
    return _score_factors(model, data, samples or FACTOR_SAMPLES, seed, metrics or METRICS)
