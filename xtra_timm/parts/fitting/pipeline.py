"""The order of work in a fit: features, then the object, then its parts."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from copy import deepcopy
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from ...errors import UnreadablePicture, XtraError
from ...io.discovery import find_all_pictures
from ...io.pictures import load_picture
from ...io.progress import progress, say
from ...models.device import resolve_device
from ...models.features import ContextCache, Store
from ...models.loading import DEFAULT_MODEL, ModelSource, open_model
from ...models.xtra_vit import XtraVisionTransformer
from .hierarchy import fit_hierarchy
from .settings import MIN_PICTURES, FitSettings
from .start import first_tokens, frame_filling_probe, with_new_factors
from .views import view_cache

SECOND_SIZE = 224  # second views and the factor stream gain little from more pixels


def _shuffled(paths: list[Path], seed: int) -> list[Path]:
    return [paths[i] for i in np.random.RandomState(seed).permutation(len(paths))]


def _some_readable(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        with suppress(UnreadablePicture):
            load_picture(path)
            yield path


def _readable(paths: list[Path], cache: ContextCache) -> list[Path]:
    """Compute the pictures' features, passing over those that cannot be read."""
    good, skipped = [], 0
    for path in progress(paths, "Features"):
        try:
            if path not in cache.patches:
                cache.stream(path)  # it comes with the patches, and a folder of several kinds will need it
            cache.patches[path]
            good.append(path)
        except UnreadablePicture as error:
            say(f"Skipped: {error}")
            skipped += 1
    if skipped:
        say(f"Skipped {skipped} unreadable file(s).")
    _check_count(len(good))
    if len(good) < 100:
        say(f"Fitting on {len(good)} pictures. The defaults were chosen for 100 or more.")
    return good


def _check_count(count: int) -> None:
    if count < MIN_PICTURES:
        raise XtraError(f"Too few pictures to fit: {count}. It takes at least {MIN_PICTURES}; 100 or more is better.")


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
    with torch.random.fork_rng(devices=[]), torch.no_grad(), closing(Store(cache)) as store:
        source = open_model(model).as_vit()
        torch.default_generator.manual_seed(settings.seed)  # every draw is made on the CPU
        fitted = with_new_factors(source, settings).to(device)
        second_size = min(settings.size, SECOND_SIZE)
        if source.hierarchical:
            rows = torch.arange(fitted.factor_token.shape[1]) % source.factor_token.shape[1]
            fitted.factor_token.copy_(source.factor_token[:, rows])
        else:
            # Not by the seed, so that another seed finds these tokens' readings in the cache.
            glance = list(islice(_some_readable(_shuffled(paths, 0)), MIN_PICTURES))
            _check_count(len(glance))
            fitted.factor_token.copy_(first_tokens(fitted, glance, second_size))
        features, views = ContextCache(store, fitted, settings.size), view_cache(store, fitted, second_size)
        paths = _readable(_shuffled(paths, settings.seed)[: settings.max_pictures], features)
        on_device = source if source.factor_token.device == fitted.factor_token.device else deepcopy(source).to(device)
        filling = partial(frame_filling_probe, ContextCache(store, on_device, second_size))
        fit_hierarchy(fitted, features, views, paths, settings, filling)
    return fitted.requires_grad_(True)
