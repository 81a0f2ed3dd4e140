"""The XTRA models in timm's registry. `timm.list_models(module="xtra")` lists them."""

from contextlib import nullcontext
from typing import Any

from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models import build_model_with_cfg, generate_default_cfgs, register_model, resolve_pretrained_cfg

from ..errors import XtraError
from . import dinov2
from .pretrained import checkpoint_filter_fn, shipped_facts
from .stored import NON_COMMERCIAL
from .xtra_vit import XtraVisionTransformer

SIZES = {
    "tiny": {"embed_dim": 192, "depth": 12, "num_heads": 3},
    "small": {"embed_dim": 384, "depth": 12, "num_heads": 6},
    "base": {"embed_dim": 768, "depth": 12, "num_heads": 12},
    "large": {"embed_dim": 1024, "depth": 24, "num_heads": 16},
}


def model_cfg(backbone: str | None = None) -> dict[str, Any]:
    cfg = {
        "input_size": (3, 224, 224),
        "fixed_input_size": False,
        "pool_size": None,
        "crop_pct": 0.875,
        "interpolation": "bicubic",
        "mean": IMAGENET_DEFAULT_MEAN,
        "std": IMAGENET_DEFAULT_STD,
        "first_conv": "patch_embed.proj",
        "classifier": "head",
        "num_classes": 0,
        "license": NON_COMMERCIAL if backbone else "apache-2.0",
    }
    return cfg | ({"hf_hub_id": dinov2.pin(backbone), "hf_hub_filename": dinov2.FILENAME} if backbone else {})


default_cfgs = generate_default_cfgs(
    {
        **{
            f"xtra_vit_{size}_patch{patch}.{tag}": model_cfg(f"facebook/dinov2-{size}")
            for tag in ("dinov2_v4", "dinov2_v3", "dinov2_v2", "dinov2_v1")  # the first is the default
            for size in ("small", "base")
            for patch in (16, 14)
        },
        **{
            f"xtra_vit_{size}_patch16_joint.{tag}": model_cfg(f"facebook/dinov2-{size}")
            for tag in ("dinov2_v4", "dinov2_v3", "dinov2_v2")
            for size in ("small", "base")
        },
        "xtra_vit_tiny_patch16.untrained": model_cfg(),
        "xtra_vit_large_patch16.untrained": model_cfg(),
        "xtra_vit_custom.untrained": model_cfg(),
        **{f"xtra_vit_{size}_patch16_joint.untrained": model_cfg() for size in SIZES},
    }
)


def create_xtra(variant: str, pretrained: bool, defaults: dict[str, Any], kwargs: dict[str, Any]) -> Any:
    # The attention mode belongs to the name: `joint` in kwargs is a duplicate argument, and so a TypeError.
    args, joint = defaults | kwargs, variant.endswith("_joint")
    out_indices = args.pop("out_indices", 3)
    overlay = args.get("pretrained_cfg_overlay")
    cfg = resolve_pretrained_cfg(variant, args.get("pretrained_cfg"), overlay)
    loads_ours = pretrained and not cfg.file  # a file in place of the weights brings its own head
    facts = shipped_facts(f"{variant}.{cfg.tag}")
    head = {"specialists": 0 if cfg.tag == "dinov2_v1" else facts.get("specialists"), "unmixing": False}
    own = head | ({"stage_blocks": None} if head["specialists"] is None else {})
    if loads_ours and facts and (wrong := [key for key in own if args.get(key, own[key]) != own[key]]):
        raise XtraError(f"The weights of {variant}.{cfg.tag} have their own head: leave out {wrong[0]}.")
    if head["specialists"] is not None:
        args.setdefault("specialists", head["specialists"])
    downloads = loads_ours and cfg.hf_hub_id
    with dinov2.download_errors_as_advice(cfg.hf_hub_id, args.get("cache_dir")) if downloads else nullcontext():
        return build_model_with_cfg(
            XtraVisionTransformer,
            variant,
            pretrained,
            pretrained_filter_fn=checkpoint_filter_fn,
            feature_cfg={"out_indices": out_indices, "feature_cls": "getter"},
            joint=joint,
            **args,
        )


def _defaults(size: str, patch_size: int = 16) -> dict[str, Any]:
    return {**SIZES[size], "patch_size": patch_size, "init_values": 0.1}  # the layer scale of Table 10


@register_model
def xtra_vit_tiny_patch16(pretrained: bool = False, **kwargs: Any) -> XtraVisionTransformer:
    """ViT-Ti/16, one-way."""
    return create_xtra("xtra_vit_tiny_patch16", pretrained, _defaults("tiny"), kwargs)


@register_model
def xtra_vit_small_patch16(pretrained: bool = False, **kwargs: Any) -> XtraVisionTransformer:
    """ViT-S/16, one-way."""
    return create_xtra("xtra_vit_small_patch16", pretrained, _defaults("small"), kwargs)


@register_model
def xtra_vit_base_patch16(pretrained: bool = False, **kwargs: Any) -> XtraVisionTransformer:
    """ViT-B/16, one-way."""
    return create_xtra("xtra_vit_base_patch16", pretrained, _defaults("base"), kwargs)


@register_model
def xtra_vit_large_patch16(pretrained: bool = False, **kwargs: Any) -> XtraVisionTransformer:
    """ViT-L/16, one-way."""
    return create_xtra("xtra_vit_large_patch16", pretrained, _defaults("large"), kwargs)


@register_model
def xtra_vit_small_patch14(pretrained: bool = False, **kwargs: Any) -> XtraVisionTransformer:
    """ViT-S/14, one-way."""
    return create_xtra("xtra_vit_small_patch14", pretrained, _defaults("small", 14), kwargs)


@register_model
def xtra_vit_base_patch14(pretrained: bool = False, **kwargs: Any) -> XtraVisionTransformer:
    """ViT-B/14, one-way."""
    return create_xtra("xtra_vit_base_patch14", pretrained, _defaults("base", 14), kwargs)


@register_model
def xtra_vit_tiny_patch16_joint(pretrained: bool = False, **kwargs: Any) -> XtraVisionTransformer:
    """ViT-Ti/16 with the paper's attention."""
    return create_xtra("xtra_vit_tiny_patch16_joint", pretrained, _defaults("tiny"), kwargs)


@register_model
def xtra_vit_small_patch16_joint(pretrained: bool = False, **kwargs: Any) -> XtraVisionTransformer:
    """ViT-S/16 with the paper's attention."""
    return create_xtra("xtra_vit_small_patch16_joint", pretrained, _defaults("small"), kwargs)


@register_model
def xtra_vit_base_patch16_joint(pretrained: bool = False, **kwargs: Any) -> XtraVisionTransformer:
    """ViT-B/16 with the paper's attention."""
    return create_xtra("xtra_vit_base_patch16_joint", pretrained, _defaults("base"), kwargs)


@register_model
def xtra_vit_large_patch16_joint(pretrained: bool = False, **kwargs: Any) -> XtraVisionTransformer:
    """ViT-L/16 with the paper's attention."""
    return create_xtra("xtra_vit_large_patch16_joint", pretrained, _defaults("large"), kwargs)


@register_model
def xtra_vit_custom(pretrained: bool = False, **kwargs: Any) -> XtraVisionTransformer:
    """One-way, with timm's defaults for a ViT. Models from `add_factor_tokens` are saved under this name."""
    return create_xtra("xtra_vit_custom", pretrained, {}, kwargs)
