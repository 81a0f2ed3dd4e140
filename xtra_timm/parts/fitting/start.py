"""The model that a fit starts from."""

import timm

from ...errors import XtraError
from ...models.named import NAMING_ARGS
from ...models.recorded_args import model_args
from ...models.xtra_vit import XtraVisionTransformer, is_factor_key
from .settings import FitSettings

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
        fitting = {key: value for key, value in fitting.items() if not is_factor_key(key)}
    elif source.factor_schedule != model.factor_schedule:
        fitting = {key: value for key, value in fitting.items() if not key.startswith(TOKENS)}
    model.load_state_dict(fitting, strict=False)
    model.pretrained_cfg = model.default_cfg = source.pretrained_cfg | {"num_classes": model.num_classes}
    return model.eval()
