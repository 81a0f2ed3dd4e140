"""The VCT models in timm's registry. Their code loads when the first one is made, so that XTRA does not pay for it."""

from pathlib import Path
from typing import Any

from timm.models import build_model_with_cfg, generate_default_cfgs, register_model, resolve_pretrained_cfg
from torch import Tensor, nn

from ..models.pretrained import check_state, shipped_file
from ..models.recorded_args import record_args, with_paths_from
from ..models.stored import open_pickles_of

SHIPPED = "vct_tiny.shapes_v1"  # the default
REFINED = "vct_tiny.shapes_v2"
TINY = {
    "img_size": 32,
    "patch_size": 8,
    "num_concepts": 10,
    "embed_dim": 64,
    "depth": 2,
    "decoder_depth": 2,
    "num_heads": 2,
    "cross_heads": 2,
    "head_dim": 32,
    "mlp_ratio": 2.0,
    "image_tokenizer": "patch",
}

# `torch.save(model)` records where each class was, and the releases up to 0.2.0 had these elsewhere.
_EARLIER_MODULES = {
    "layers.concept_attention": "vct.attention",
    "layers.concepts": "vct.concepts",
    "layers.image_tokenizers": "vct.image_tokenizers",
    "models.vct_clip": "vct.clip",
    "models.vct_image_text": "vct.image_text",
    "models.vct_model": "vct.model",
    "models.vct_vqmodel": "vct.vqmodel",
}
for _earlier, _now in _EARLIER_MODULES.items():
    open_pickles_of(f"xtra_timm.{_earlier}", f"xtra_timm.{_now}")


def _cfg(size: int, **kwargs: Any) -> dict[str, Any]:
    return {
        "input_size": (3, size, size),
        "fixed_input_size": True,
        "pool_size": None,
        "crop_pct": 1.0,
        "interpolation": "bicubic",
        "mean": (0.5, 0.5, 0.5),
        "std": (0.5, 0.5, 0.5),
        "classifier": "head",
        "num_classes": 0,
        "license": "apache-2.0",
        **kwargs,
    }


default_cfgs = generate_default_cfgs(
    {name: _cfg(32, file=f"{name}.safetensors") for name in (SHIPPED, REFINED)} | {"vct_base.untrained": _cfg(64)}
)


def _checked(state: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """timm loads without strictness whenever the head changes."""
    check_state(state, {k: v for k, v in model.state_dict().items() if not k.startswith("head.")}, "The checkpoint")
    return state


def _create_vct(variant: str, pretrained: bool, defaults: dict[str, Any], args: dict[str, Any]) -> Any:
    from .model import VctModel
    from .pretrained import FROM_SOURCE, read_tokenizer_source

    args, tokenizer_state = read_tokenizer_source(args)
    cfg = resolve_pretrained_cfg(variant, args.pop("pretrained_cfg", None), args.pop("pretrained_cfg_overlay", None))
    name = f"{variant}.{cfg.tag}"
    if cfg.file and Path(cfg.file).is_dir():  # a model's folder
        args |= with_paths_from(Path(cfg.file), args)
    overlay = {"file": str(shipped_file(name))} if pretrained and cfg.file == f"{name}.safetensors" else {}
    model = build_model_with_cfg(
        VctModel,
        variant,
        pretrained,
        pretrained_cfg=cfg.to_dict() | overlay,
        pretrained_filter_fn=_checked,
        **defaults | args,
    )
    if "tokenizer_config" in args:  # timm records only what its caller passed
        record_args(model, **{key: args[key] for key in FROM_SOURCE if key in args})
    if tokenizer_state and not pretrained:
        model.image_tokenizer.vqmodel.load_state_dict(tokenizer_state)
    return model


@register_model
def vct_tiny(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """For a CPU: 10 concepts from patches of 32-pixel pictures."""
    return _create_vct("vct_tiny", pretrained, TINY, kwargs)


@register_model
def vct_base(pretrained: bool = False, **kwargs: Any) -> nn.Module:
    """The paper's size: 20 concepts from a VQ-VAE's tokens of 64-pixel pictures."""
    return _create_vct("vct_base", pretrained, {}, kwargs)
