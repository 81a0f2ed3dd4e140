"""The order of work in a fit: features, then the object, then its parts, then the factor tokens."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from ..._progress import progress, say
from ...data.discovery import find_all_pictures
from ...data.pictures import load_picture
from ...errors import UnreadablePicture, XtraError
from ...features.cache import ContextCache, FeatureCache
from ...models.device import resolve_device
from ...models.loading import DEFAULT_MODEL, ModelSource, open_model
from ...models.xtra_vit import XtraVisionTransformer
from .foreground import fit_foreground, fit_sharpness
from .grids import Grids
from .hierarchy import fit_hierarchy
from .parts import find_prototypes, object_moments, sample_codes, set_codes, view_covariance
from .settings import MIN_PICTURES, FitSettings
from .start import first_tokens, frame_filling_probe, with_new_factors
from .tokens import fit_tokens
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
            if cache.model.hierarchical and not cache.patches.file(path).exists():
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


def _fit_one_level(
    model: XtraVisionTransformer, grids: Grids, views: FeatureCache, paths: list[Path], settings: FitSettings
) -> None:
    """The head of a model without specialists."""
    head = model.mixing
    fit_sharpness(head, grids, paths)
    fit_foreground(head, grids, paths)
    within, between, places = object_moments(head, grids, paths)
    set_codes(head, within, between, view_covariance(head, grids, views, paths[: settings.view_pictures]), places)
    head.prototypes.copy_(find_prototypes(*sample_codes(head, grids, paths), len(head.prototypes), settings.seed))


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
        cache: A folder that keeps the features for later fits. By default a temporary one.
    """
    settings = settings or FitSettings()
    paths = [found.path for found in find_all_pictures(pictures)]
    _check_count(len(paths))
    device = resolve_device(device)
    with ExitStack() as stack:
        folder = Path(cache or stack.enter_context(tempfile.TemporaryDirectory(prefix="xtra-fit-")))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(torch.no_grad())
        source = open_model(model).as_vit()
        torch.default_generator.manual_seed(settings.seed)  # torch.manual_seed would also reset the caller's GPUs
        fitted = with_new_factors(source, settings).to(device)
        second_size = min(settings.size, SECOND_SIZE)
        if fitted.hierarchical and source.hierarchical:
            rows = torch.arange(fitted.factor_token.shape[1]) % source.factor_token.shape[1]
            fitted.factor_token.copy_(source.factor_token[:, rows])
        elif fitted.hierarchical:
            # Not by the seed, so that another seed finds these tokens' readings in the cache.
            glance = list(islice(_some_readable(_shuffled(paths, 0)), MIN_PICTURES))
            _check_count(len(glance))
            fitted.factor_token.copy_(first_tokens(fitted, glance, second_size))
        features, views = ContextCache(folder, fitted, settings.size), view_cache(folder, fitted, second_size)
        paths = _readable(_shuffled(paths, settings.seed)[: settings.max_pictures], features)
        if fitted.hierarchical:
            filling = partial(frame_filling_probe, ContextCache(folder, source, second_size))
            fit_hierarchy(fitted, features, views, paths, settings, filling)
        else:
            _fit_one_level(fitted, Grids(features.patches, fitted.factor_token), views, paths, settings)
        fit_tokens(fitted, paths[: settings.token_pictures], second_size, settings, folder)
    return fitted.requires_grad_(True)
