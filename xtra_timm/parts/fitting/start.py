"""What a fit takes from the model that it starts from: the backbone, first factor tokens, and a view on the object."""

from collections.abc import Sequence
from pathlib import Path

import timm
import torch
from torch import Tensor

from ...errors import XtraError
from ...io.pictures import load_picture
from ...io.preprocess import Preprocess
from ...layers.specialists import OBJECT_GAIN
from ...models.features import ContextCache
from ...models.named import NAMING_ARGS
from ...models.recorded_args import model_args
from ...models.xtra_vit import XtraVisionTransformer, is_factor_key
from .settings import FitSettings

SHAPE_ARGS = (
    "num_factors",
    "num_stages",
    "factor_schedule",
    "stage_blocks",
    "specialists",
    "stream_tokens",
    "unmixing",
    "readout",
    *NAMING_ARGS,
)
GLANCE = 12  # pictures
FULL_FRAME = 0.6  # of a typical picture


def with_new_factors(source: XtraVisionTransformer, settings: FitSettings) -> XtraVisionTransformer:
    if settings.model_args.get("specialists") == 0 or "stage_blocks" in settings.model_args:
        raise XtraError("A fit has at least one specialist, and no stage_blocks. For one level, give num_stages: 0.")
    if source.joint and source.unmixing:
        raise XtraError("This model's features depend on the tokens that make its parts. Use `xtra pretrain` on it.")
    if settings.model_args.get("unmixing") or settings.model_args.get("readout") == "stream":
        raise XtraError("`xtra fit` does not train the stream's tokens or their read-out. Use `xtra pretrain`.")
    if source.joint and not source.hierarchical:
        raise XtraError(
            "Without specialists, a _joint model's features depend on its stages, so it cannot be fitted. "
            "Use `xtra pretrain`, or its pretrained weights."
        )
    args = {key: value for key, value in model_args(source).items() if key not in SHAPE_ARGS}
    if source.pools_factors:  # that classifier read the old factors
        args |= {"global_pool": "token" if source.has_class_token else "avg", "num_classes": 0}
    args |= {"num_factors": settings.factors, "specialists": 1}
    if source.hierarchical:
        # The same tokens read the picture, so features that are cached hold, and so do a joint model's patches.
        args["stream_tokens"] = source.factor_token.shape[1]
    try:
        model = timm.create_model(source.pretrained_cfg["architecture"], **args | settings.model_args)
    except TypeError as error:
        raise XtraError(f"Bad model_args: {error}.") from error
    theirs, ours = ({k: v for k, v in m.state_dict().items() if not is_factor_key(k)} for m in (source, model))
    for key in sorted(theirs.keys() | ours.keys()):
        same = key in ours and key in theirs and ours[key].shape == theirs[key].shape
        if not same and (key in ours or not key.startswith("head.")):
            raise XtraError(f"model_args may set the factors, but these would change the model's {key}.")
    model.load_state_dict(theirs, strict=False)
    model.pretrained_cfg = model.default_cfg = source.pretrained_cfg | {"num_classes": model.num_classes}
    return model.eval().requires_grad_(False)


def first_tokens(model: XtraVisionTransformer, paths: Sequence[Path], size: int) -> Tensor:
    """Factor tokens `[M, D]` that are some central patches at the block where tokens enter, and so read their like."""
    tap, states = max(model.stream_start - 1, 0), []
    preprocess = Preprocess.for_model(model, size)
    for path in paths[:GLANCE]:
        pixels = preprocess.whole(load_picture(path))[None].to(model.factor_token)
        (planes,) = model.forward_intermediates(pixels, [tap], stop_early=True, intermediates_only=True)
        rows, columns = planes.shape[2] // 4, planes.shape[3] // 4
        states.append(planes[0, :, rows : planes.shape[2] - rows, columns : planes.shape[3] - columns].flatten(1).T)
    points, count = torch.cat(states).float().cpu(), model.factor_schedule[0]
    return points[torch.linspace(0, len(points) - 1, count).long()]


def frame_filling_probe(contexts: ContextCache, paths: Sequence[Path]) -> Tensor | None:
    """The cached model's probe `[D + 1]` for the object, if it is sure that the object fills most of these pictures.

    Learning from where objects lie would then take a part of the object for the background.
    """
    source = contexts.model
    if not source.hierarchical or source.unmixing or source.naming is not None:
        return None
    shares, probes = [], []
    for patches, stream in map(contexts.context, paths[:GLANCE]):
        shares.append((source.tree_from(patches, stream).maps[-1][:, 0] < 0.1).float().mean())
        probes.append(source.mixing.specialise(source.norm(stream))[0, 0].float() / OBJECT_GAIN)
    return torch.stack(probes).mean(dim=0) if torch.stack(shares).median() > FULL_FRAME else None
