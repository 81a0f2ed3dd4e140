"""`xtra fit`: the recipe of the shipped weights, on a user's pictures."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import timm
import torch
from pydantic import Field

from ..cache import Store
from ..configs.checked import Checked, Count, ModelArgs, NonNegative, Positive, Seed, Share, Size, Whole
from ..defaults import DEFAULT_MODEL
from ..errors import XtraError
from ..io.device import resolve_device
from ..io.discovery import find_all_pictures
from ..io.progress import progress, say
from ..models.loading import Family, ModelSource, open_model
from ..models.named import NAMING_ARGS
from ..models.recorded_args import model_args
from ..models.xtra_vit import STREAM_PREFIXES, XtraVisionTransformer, is_factor_key
from .batches import make_loader, on_device
from .cached import CachedPictures
from .objective import ObjectiveSettings
from .settings import LoopSettings
from .task import XtraTask
from .update import Updater

MIN_PICTURES = 16


@dataclass(frozen=True)
class FitSettings(Checked):
    factors: Annotated[Whole, Field(ge=2, le=256)] = 8  # with the background
    size: Size = 224  # of the square that each picture is stretched to
    seed: Seed = 0
    max_pictures: Annotated[Whole, Field(ge=MIN_PICTURES)] = 2000  # a larger folder is sampled
    steps: Count = 300
    lr: Positive = 2e-3
    maps_weight: NonNegative = 1.0  # of keeping to the parts that the model has. 0 starts from random tokens
    numbering_weight: NonNegative = 0.0  # of keeping their numbers too, which leaves no factor free to divide one
    presence_weight: NonNegative = 0.3
    unmix_weight: NonNegative = 0.2
    own_share: Share = 0.25
    factor_weight: NonNegative = 0.45
    volume_weight: NonNegative = 0.05
    volume_form: Literal["orthogonality", "svd", "logdet"] = "orthogonality"
    model_args: ModelArgs = field(default_factory=dict)  # such as num_stages


HEAD_ARGS = ("specialists", "unmixing", "stream_tokens", "readout")
SHAPE_ARGS = ("num_factors", "num_stages", "factor_schedule", "stage_blocks", *HEAD_ARGS, *NAMING_ARGS)
TOKENS = ("factor_token", "aggregations.")


def with_new_factors(
    source: XtraVisionTransformer, settings: FitSettings, inherits: bool = False
) -> XtraVisionTransformer:
    """A copy with today's head. If it `inherits`, that starts with as much of the source's as fits."""
    if earlier := [name for name in HEAD_ARGS if name in settings.model_args]:
        raise XtraError(f"A fit trains the tokens that make the maps, and takes no {earlier[0]}.")
    args = {key: value for key, value in model_args(source).items() if key not in SHAPE_ARGS}
    if source.pools_factors:  # that classifier read the old factors
        args |= {"global_pool": "token" if source.has_class_token else "avg", "num_classes": 0}
    args |= {"num_factors": settings.factors, "specialists": None}
    try:
        model = timm.create_model(source.pretrained_cfg["architecture"], **args | settings.model_args)
    except TypeError as error:
        raise XtraError(f"Bad model_args: {error}.") from error
    theirs, ours = source.state_dict(), model.state_dict()
    fitting = {key: value for key, value in theirs.items() if key in ours and ours[key].shape == value.shape}
    for key in sorted(ours.keys() | {key for key in theirs if not key.startswith("head.")}):
        if key not in fitting and not is_factor_key(key):
            raise XtraError(f"model_args may set the factors, but these would change the model's {key}.")
    if not inherits or type(source) is not type(model):
        fitting = {key: value for key, value in fitting.items() if not is_factor_key(key) or "landmarks." in key}
    elif source.factor_schedule != model.factor_schedule:
        fitting = {key: value for key, value in fitting.items() if not key.startswith(TOKENS)}
    model.load_state_dict(fitting, strict=False)
    model.pretrained_cfg = model.default_cfg = source.pretrained_cfg | {"num_classes": model.num_classes}
    return model.eval()


KIN = 8  # two groups of like pictures make a batch
ALONE = 1.0  # the least weight of Eq. 3 on the maps, where nothing else teaches them


def _check_count(count: int) -> None:
    if count < MIN_PICTURES:
        raise XtraError(f"Too few pictures to fit: {count}. It takes at least {MIN_PICTURES}; 100 or more is better.")


def train_factors(
    model: XtraVisionTransformer,
    paths: Sequence[Path],
    parts_teacher: XtraVisionTransformer | None,
    settings: FitSettings,
    cache: str | os.PathLike[str] | None = None,
    holds_stream: bool = False,
) -> None:
    """Change the factors in place. `parts_teacher` is the teacher of parts, on the same device.

    A joint model's features read its tokens. They stay exactly as they are only if it `holds_stream`.
    """
    shared = {field.name for field in dataclasses.fields(ObjectiveSettings)}
    options = {key: value for key, value in dataclasses.asdict(settings).items() if key in shared}
    options["unmix_weight"] = settings.unmix_weight if parts_teacher else max(settings.unmix_weight, ALONE)
    objective = ObjectiveSettings(**options, kin=KIN, distill_weight=0)
    loop = LoopSettings(optimizer="muon", lr=settings.lr, warmup_steps=20, weight_decay=0.1, clip_grad=1.0, workers=0)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(is_factor_key(name) and not (holds_stream and name.startswith(STREAM_PREFIXES)))
    order = np.random.RandomState(settings.seed).permutation(len(paths))[: settings.max_pictures]
    with closing(Store(cache)) as store, torch.enable_grad():
        pictures = CachedPictures([paths[i] for i in order], model.eval(), settings.size, store, parts_teacher, KIN)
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
        parts_teacher = deepcopy(source).to(device).eval() if has_parts else None
        holds_stream = fitted.joint and torch.equal(fitted.factor_token.cpu(), source.factor_token.cpu())
        if fitted.joint and not holds_stream:
            say("This joint model gets new tokens, so its features will change a little.")
        train_factors(fitted, paths, parts_teacher, settings, cache, holds_stream)
    return fitted
