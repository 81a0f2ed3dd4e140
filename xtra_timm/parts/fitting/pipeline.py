"""`xtra fit`: the recipe of the shipped weights, on a user's pictures."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch

from ...errors import XtraError
from ...io.discovery import find_all_pictures
from ...io.progress import progress, say
from ...models.device import resolve_device
from ...models.features import STREAM_PREFIXES, Store
from ...models.loading import DEFAULT_MODEL, Family, ModelSource, open_model
from ...models.xtra_vit import XtraVisionTransformer, is_factor_key
from ...training.batches import make_loader, on_device
from ...training.cached import CachedPictures
from ...training.objective import ObjectiveSettings
from ...training.settings import LoopSettings
from ...training.task import XtraTask
from ...training.update import Updater
from .settings import MIN_PICTURES, FitSettings
from .start import with_new_factors

KIN = 8  # two groups of like pictures make a batch
ALONE = 1.0  # the least weight of Eq. 3 on the maps, where nothing else teaches them


def _check_count(count: int) -> None:
    if count < MIN_PICTURES:
        raise XtraError(f"Too few pictures to fit: {count}. It takes at least {MIN_PICTURES}; 100 or more is better.")


def train_factors(
    model: XtraVisionTransformer,
    paths: Sequence[Path],
    labeller: XtraVisionTransformer | None,
    settings: FitSettings,
    cache: str | os.PathLike[str] | None = None,
    holds_stream: bool = False,
) -> None:
    """Change the factors in place. `labeller` is the teacher of parts, on the same device.

    A joint model's features read its tokens. They stay exactly as they are only if it `holds_stream`.
    """
    shared = {field.name for field in dataclasses.fields(ObjectiveSettings)}
    options = {key: value for key, value in dataclasses.asdict(settings).items() if key in shared}
    options["unmix_weight"] = settings.unmix_weight if labeller else max(settings.unmix_weight, ALONE)
    objective = ObjectiveSettings(**options, kin=KIN, distill_weight=0)
    loop = LoopSettings(optimizer="muon", lr=settings.lr, warmup_steps=20, weight_decay=0.1, clip_grad=1.0, workers=0)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(is_factor_key(name) and not (holds_stream and name.startswith(STREAM_PREFIXES)))
    order = np.random.RandomState(settings.seed).permutation(len(paths))[: settings.max_pictures]
    with closing(Store(cache)) as store, torch.enable_grad():
        pictures = CachedPictures([paths[i] for i in order], model.eval(), settings.size, store, labeller, KIN)
        _check_count(len(pictures))
        if len(pictures) < 100:
            say(f"Fitting on {len(pictures)} pictures. The defaults were chosen for 100 or more.")
        loader, task = (
            make_loader(pictures, dataclasses.replace(loop, batch_size=2 * KIN)),
            XtraTask(model, None, objective),
        )
        update = Updater(task, loop, settings.steps, len(loader))
        batches = on_device(itertools.chain.from_iterable(itertools.repeat(loader)), task.device)
        model.aggregations.train()
        for step in progress(range(settings.steps), "Fitting"):
            # Matching alone, from new tokens, joins some of the teacher's parts. So its numbers come first.
            task.terms.numbering_weight = max(settings.numbering_weight, float(3 * step < settings.steps))
            values = update([next(batches)], step)[1]
        if values["skipped"]:
            raise XtraError("The fit's loss is not finite. Check the model's features, and the losses' weights.")
    model.eval().requires_grad_(True).zero_grad()


def fit(
    pictures: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    model: ModelSource = DEFAULT_MODEL,
    settings: FitSettings | None = None,
    *,
    device: str | torch.device | None = None,
    cache: str | os.PathLike[str] | None = None,
) -> XtraVisionTransformer:
    """A new model with the backbone of `model`, and factors fitted to unlabelled pictures.

    Args:
        pictures: A folder, or several files and folders.
        model: An XTRA model or a plain timm ViT, or the name of one. It is left as it is.
        settings: By default, `FitSettings()`.
        device: By default a GPU if there is one.
        cache: A folder that keeps the features for later fits. By default they are not kept.
    """
    settings = settings or FitSettings()
    paths = [found.path for found in find_all_pictures(pictures)]
    _check_count(len(paths))
    device = resolve_device(device)
    with torch.random.fork_rng(devices=[device] * (device.type == "cuda")):
        opened = open_model(model)
        source = opened.as_vit()
        has_parts = opened.family is Family.XTRA and settings.maps_weight > 0 and source.has_trained_factors()
        torch.manual_seed(settings.seed)
        fitted = with_new_factors(source, settings, has_parts or source.joint).to(device)
        labeller = deepcopy(source).to(device).eval() if has_parts else None
        holds_stream = fitted.joint and torch.equal(fitted.factor_token.cpu(), source.factor_token.cpu())
        if fitted.joint and not holds_stream:
            say("This joint model gets new tokens, so its features will change a little.")
        train_factors(fitted, paths, labeller, settings, cache, holds_stream)
    return fitted
