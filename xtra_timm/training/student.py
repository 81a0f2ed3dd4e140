"""The model that a run starts from."""

from typing import Any

from ..errors import XtraError
from ..io.progress import warn
from ..models.checkpoints import read_checkpoint
from ..models.fingerprint import backbone_state
from ..models.heads import has_default_grid, match_head, set_head, set_position_grid
from ..models.loading import has_weights, is_registered, open_model
from ..models.pretrained import adapt_patch_size, check_state
from ..models.recorded_args import record_args
from ..models.released import ReleasedVit
from ..models.stored import built_args, name_in_format, resumed_name
from ..models.xtra_vit import XtraVisionTransformer
from .base import train_last_blocks
from .run import Run
from .settings import VitSettings

DINOV2_BY_WIDTH = {384: "facebook/dinov2-small", 768: "facebook/dinov2-base", 1024: "facebook/dinov2-large"}


def resolve_init(name: str, init: str | None) -> str:
    """By default a name stands for its pretrained weights, if it has any. A joint model's go by their tag."""
    is_bare_joint = is_registered(name) and name.endswith("_joint")
    return init or ("pretrained" if has_weights(name) and not is_bare_joint else "scratch")


def fit_position_table(vit: XtraVisionTransformer, size: int) -> None:
    """For a student from scratch, which would otherwise learn DINOv2's large table through a resize."""
    if has_default_grid(vit):
        set_position_grid(vit, -(-size // max(vit.patch_embed.patch_size)))


def with_todays_head(vit: XtraVisionTransformer) -> None:
    """A released head is not trained, so it makes way for random tokens. Let a copy of the model teach them."""
    if vit.part_names is not None:
        raise XtraError("XTRA's losses train factors, and this model has named parts. Train first, and then name them.")
    if isinstance(vit, ReleasedVit):
        warn("This model has the head of an earlier release. New factor tokens take its place, and learn its parts.")
        vit.factor_token.data = vit.factor_token.new_empty(1, vit.factor_schedule[0], vit.embed_dim)
        record_args(vit, stream_tokens=None)
        set_head(vit, None)


def refuse_earlier_run(first_format: int, checkpoint: object, flag: str) -> None:
    if first_format < 4:
        raise XtraError(
            f"{checkpoint} is from an earlier release, whose objective has gone. It still loads and exports. To train "
            f"it further, start a new run with {flag} {checkpoint}."
        )


def _match_run(vit: XtraVisionTransformer, run: Run) -> None:
    """The run may have begun when its model's name stood for another head, or with another position table."""
    checkpoint = read_checkpoint(run.last)
    built = built_args(checkpoint["args"].xtra["built"])  # a segmenter's weights have no head to tell by
    if built.get("specialists") != vit.head_args["specialists"]:
        set_head(vit, built.get("specialists"), built.get("unmixing", False))
    state = checkpoint["state_dict"]
    match_head(vit, state, next(key for key in state if key.endswith("factor_token")).removesuffix("factor_token"))


def build_student(settings: VitSettings, init: str, run: Run | None = None) -> XtraVisionTransformer:
    """The model with its first weights. If `run` is being resumed, it has the shapes of that run's checkpoint."""
    args: dict[str, Any] = {"drop_path_rate": settings.drop_path, "img_size": settings.size} | settings.model_args
    resuming = run is not None and run.resuming
    name = resumed_name(settings.model, settings.model_args) if resuming else settings.model
    if run is not None and init == "pretrained":
        name = name_in_format(name, run.first_format)
    try:
        vit = open_model(name, pretrained=init == "pretrained", **args).as_xtra()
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
    elif init not in ("pretrained", "scratch"):  # such as the one-way twin of a joint model
        state = open_model(init).as_xtra().state_dict() | {"joint_attention": vit.joint_attention}
        match_head(vit, state)
        check_state(state, vit.state_dict(), init)
        vit.load_state_dict(state, strict=False)
    if run is not None and run.resuming:
        _match_run(vit, run)
    elif init == "scratch" and "pos_embed_grid" not in args:
        fit_position_table(vit, settings.size)
    train_last_blocks(vit, settings.trainable_blocks)
    vit.set_grad_checkpointing(settings.grad_checkpointing)
    return vit
