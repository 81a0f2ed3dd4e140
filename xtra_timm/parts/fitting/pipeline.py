"""The order of work in a fit: features, then the object, then its parts, then the factor tokens."""

import os
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import timm
import torch

from ..._progress import progress, say
from ...data.discovery import find_pictures
from ...errors import UnreadablePicture, XtraError
from ...features.cache import FeatureCache, patch_cache
from ...models.device import resolve_device
from ...models.loading import DEFAULT_MODEL, ModelSource, open_model
from ...models.recorded_args import model_args
from ...models.xtra_vit import XtraVisionTransformer, is_factor_key
from .foreground import fit_foreground
from .parts import fit_parts
from .settings import MIN_PICTURES, FitSettings
from .tokens import fit_tokens
from .views import view_cache

FACTOR_ARGS = ("num_factors", "num_stages", "factor_schedule", "stage_blocks")
SECOND_SIZE = 224  # second views and the factor stream gain little from more pixels


def _with_new_factors(source: XtraVisionTransformer, settings: FitSettings) -> XtraVisionTransformer:
    if source.joint:
        raise XtraError("A _joint model's features depend on its factors, so it cannot be fitted. Use `xtra pretrain`.")
    args = {key: value for key, value in model_args(source).items() if key not in FACTOR_ARGS}
    if source.global_pool == "factor":  # that classifier read the old factors
        args |= {"global_pool": "token" if source.has_class_token else "avg", "num_classes": 0}
    args |= {"num_factors": settings.factors} | settings.model_args
    try:
        model = timm.create_model(source.pretrained_cfg["architecture"], **args)
    except TypeError as error:
        raise XtraError(f"Bad model_args: {error}.") from error
    kept = {k: v for k, v in source.state_dict().items() if not is_factor_key(k) and k in model.state_dict()}
    model.load_state_dict(kept, strict=False)
    model.pretrained_cfg = model.default_cfg = source.pretrained_cfg | {"num_classes": model.num_classes}
    return model.eval().requires_grad_(False)


def _readable(paths: list[Path], cache: FeatureCache, limit: int) -> list[Path]:
    """Compute the features of up to `limit` pictures, passing over those that cannot be read."""
    good, skipped = [], 0
    for path in progress(paths[:limit], "Features"):
        try:
            cache[path]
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
        model: A one-way XTRA model or a plain timm ViT, or the name of one. It is left as it is.
        settings: By default, `FitSettings()`.
        device: By default a GPU if there is one.
        cache: A folder that keeps the features for later fits. By default a temporary one.
    """
    settings = settings or FitSettings()
    paths = [found.path for found in find_pictures([pictures] if isinstance(pictures, str | os.PathLike) else pictures)]
    _check_count(len(paths))
    paths = [paths[i] for i in np.random.RandomState(settings.seed).permutation(len(paths))]
    device = resolve_device(device)
    with ExitStack() as stack:
        folder = Path(cache or stack.enter_context(tempfile.TemporaryDirectory(prefix="xtra-fit-")))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        source = open_model(model).as_vit()
        torch.manual_seed(settings.seed)
        fitted = _with_new_factors(source, settings).to(device)
        del source
        features = patch_cache(folder, fitted, settings.size)
        paths = _readable(paths, features, settings.max_pictures)
        second_size = min(settings.size, SECOND_SIZE)
        with torch.no_grad():
            fit_foreground(fitted.mixing, features, paths)
            fit_parts(fitted.mixing, features, view_cache(folder, fitted, second_size), paths, settings)
        fit_tokens(fitted, paths[: settings.token_pictures], second_size, settings)
    return fitted.requires_grad_(True)
