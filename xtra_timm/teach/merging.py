"""Naming and merging a model's factors, without labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import timm

from ..errors import XtraError
from ..models.named import NAMING_ARGS
from ..models.recorded_args import model_args
from ..models.xtra_vit import XtraVisionTransformer
from ..parts.levels import level_of

BACKGROUND = "background"
NAMING = ("naming.", "vocabulary.")


def rebuilt(source: XtraVisionTransformer, skipped: tuple[str, ...] = (), **changes: Any) -> XtraVisionTransformer:
    """A copy of the model with some other arguments, and with its weights but for those of the `skipped` layers."""
    args = model_args(source) | {key: source.head_args[key] for key in ("specialists", "unmixing")} | changes
    args = {key: value for key, value in args.items() if value is not None or key not in NAMING_ARGS}
    model = timm.create_model(source.pretrained_cfg["architecture"], **args)
    wanted = model.state_dict().keys()
    kept = {key: value for key, value in source.state_dict().items() if key in wanted and not key.startswith(skipped)}
    model.load_state_dict(kept, strict=False)
    model.pretrained_cfg = model.default_cfg = source.pretrained_cfg | {"num_classes": model.num_classes}
    return model.eval()


def with_naming(source: XtraVisionTransformer, **naming: Any) -> XtraVisionTransformer:
    """A copy of the model with other naming arguments. The naming layer's own weights are left to the caller."""
    changes: dict[str, Any] = dict.fromkeys(NAMING_ARGS)
    if source.pools_factors and "vocabulary" not in naming:  # that classifier read the old factors
        changes |= {"global_pool": "token" if source.has_class_token else "avg", "num_classes": 0}
    return rebuilt(source, NAMING, **changes | naming)


def parse_names(words: Sequence[str]) -> dict[str, list[Any]]:
    """From words such as "body=2,6" or "limb=arm,leg". The last "=" divides, so a name may hold one."""
    parts: dict[str, list[Any]] = {}
    for word in words:
        name, _, listed = word.rpartition("=")
        olds = [old.strip() for old in listed.split(",") if old.strip()]
        olds = [each for old in olds for each in (old.split() if old.replace(" ", "").isdecimal() else [old])]
        if not name.strip() or not olds:
            raise XtraError(f"Expected a name and its factors, such as head=1 or body=2,6; got {word!r}.")
        parts.setdefault(name.strip(), []).extend(int(old) if old.isdecimal() and len(old) < 9 else old for old in olds)
    return parts


def check_factors(source: XtraVisionTransformer, parts: Mapping[str, Sequence[int]], count: int) -> dict[int, str]:
    """The name of each factor that has one, at the level of `count` factors."""
    owners = dict[int, str]()
    for name, numbers in parts.items():
        for number in numbers:
            if not 0 <= number < count:
                finer = " Choose a finer level with --factors." if count < source.level_sizes[0] else ""
                raise XtraError(f"{name} has factor {number}, but the level of {count} ends at {count - 1}.{finer}")
            if number == 0 and name.lower() != BACKGROUND:
                raise XtraError(f"Factor 0 is the background, so it cannot be {name}. The parts are 1 to {count - 1}.")
            if owners.setdefault(number, name) != name:
                raise XtraError(f"Factor {number} is given to both {owners[number]} and {name}.")
    return owners


def name_factors(
    source: XtraVisionTransformer, parts: Mapping[str, Sequence[int]], factors: int | None = None
) -> XtraVisionTransformer:
    """A model whose maps are the named parts. Factors that get no name join the background.

    Args:
        source: It is left as it is.
        parts: Each name's factors. Only the name "background" may take factor 0.
        factors: The level that the numbers refer to, by its number of factors. By default the coarsest.
    """
    if source.part_names is not None:
        raise XtraError("This model's parts already have names. Name the model that it was made from.")
    count = source.level_sizes[level_of(source, factors)]
    owners = check_factors(source, parts, count)
    names = list(dict.fromkeys([owners.get(0, BACKGROUND), *parts]))
    if len(names) < 2:
        raise XtraError("Name at least one part beside the background, which has factor 0.")
    merges = [names.index(owners.get(number, names[0])) for number in range(count)]
    return with_naming(source, part_names=names, merge_factors=merges)
