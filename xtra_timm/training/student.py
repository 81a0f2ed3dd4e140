"""The model that a run starts from."""

from typing import Any

from ..errors import XtraError
from ..models.fingerprint import backbone_state
from ..models.loading import has_weights, open_model
from ..models.pretrained import adapt_patch_size, check_state
from ..models.xtra_vit import XtraVisionTransformer
from .base import train_last_blocks
from .loop import VitSettings

DINOV2_BY_WIDTH = {384: "facebook/dinov2-small", 768: "facebook/dinov2-base", 1024: "facebook/dinov2-large"}


def resolve_init(name: str, init: str | None) -> str:
    """By default a name stands for its pretrained weights, if it has any."""
    return init or ("pretrained" if has_weights(name) else "scratch")


def build_student(settings: VitSettings, init: str) -> XtraVisionTransformer:
    args: dict[str, Any] = {"drop_path_rate": settings.drop_path, "img_size": settings.size} | settings.model_args
    try:
        vit = open_model(settings.model, pretrained=init == "pretrained", **args).as_xtra()
    except TypeError as error:
        raise XtraError(f"{settings.model} is not an XTRA model, or model_args is wrong: {error}.") from error
    if settings.size % max(vit.patch_embed.patch_size):
        raise XtraError(f"The size must be a multiple of {max(vit.patch_embed.patch_size)}; got {settings.size}.")
    if init == "dinov2":
        if vit.embed_dim not in DINOV2_BY_WIDTH:
            raise XtraError(f"No DINOv2 has the width {vit.embed_dim} of {settings.model}. Start from scratch.")
        repo = DINOV2_BY_WIDTH[vit.embed_dim]
        state = adapt_patch_size(backbone_state(open_model(repo).model), vit)
        check_state(state, backbone_state(vit), repo)
        vit.load_state_dict(state, strict=False)
    train_last_blocks(vit, settings.trainable_blocks)
    vit.set_grad_checkpointing(settings.grad_checkpointing)
    return vit
