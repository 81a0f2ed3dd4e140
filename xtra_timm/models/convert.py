"""Giving factor tokens to one of timm's own vision transformers."""

from typing import Any

import timm
import torch
from timm.layers import Attention, LayerScale, PatchEmbed, get_act_layer, get_norm_layer
from timm.models import VisionTransformer
from timm.models.vision_transformer import Block
from torch import nn

from ..errors import XtraError
from .xtra_vit import MLP_LAYERS, XtraVisionTransformer, is_factor_key

ACTIVATIONS = ("gelu", "gelu_tanh", "quick_gelu", "silu", "relu")
NORMS = ("layernorm", "rmsnorm", "simplenorm")
KEPT_CFG = ("input_size", "crop_pct", "crop_mode", "interpolation", "mean", "std", "license")


def _refuse(vit: nn.Module, reason: str) -> XtraError:
    name = getattr(vit, "pretrained_cfg", {}).get("architecture", type(vit).__name__)
    return XtraError(f"Cannot add factor tokens to {name}: {reason}. Only a plain timm VisionTransformer will do.")


def _layer_name(vit: nn.Module, layer: nn.Module, known: dict[str, Any]) -> str:
    for name, kind in known.items():
        if type(layer) is kind:
            return name
    raise _refuse(vit, f"it uses {type(layer).__name__}")


def _read_architecture(vit: Any) -> dict[str, Any]:
    """The constructor arguments of a ViT, read from its layers and fit to be stored as JSON."""
    _layer_name(vit, vit, {"": VisionTransformer})
    _layer_name(vit, vit.patch_embed, {"": PatchEmbed})
    for block in vit.blocks:
        _layer_name(vit, block, {"": Block})
        _layer_name(vit, block.attn, {"": Attention})
    block = vit.blocks[0]
    mlp_layer = _layer_name(vit, block.mlp, MLP_LAYERS | {"swiglu_packed": MLP_LAYERS["swiglu_packed"].func})
    hidden = block.mlp.fc2.in_features * (2 if mlp_layer == "swiglu_packed" else 1)
    activations = {name: get_act_layer(name) for name in ACTIVATIONS}
    norms = {name: get_norm_layer(name) for name in NORMS}

    def present(layer: nn.Module) -> bool:
        return not isinstance(layer, nn.Identity)

    is_gelu = type(block.mlp.act) is nn.GELU  # timm's default, which is not its own "gelu" class
    is_layer_norm = type(block.norm1) is nn.LayerNorm
    return {
        "img_size": vit.patch_embed.img_size,
        "patch_size": vit.patch_embed.patch_size,
        "in_chans": vit.in_chans,
        "num_classes": vit.num_classes,
        "global_pool": vit.global_pool,
        "embed_dim": vit.embed_dim,
        "depth": len(vit.blocks),
        "num_heads": block.attn.num_heads,
        "mlp_ratio": hidden / vit.embed_dim if hidden % vit.embed_dim == 0 else (hidden + 0.5) / vit.embed_dim,
        "mlp_layer": mlp_layer,
        "act_layer": None if is_gelu else _layer_name(vit, block.mlp.act, activations),
        "norm_layer": "layernorm" if is_layer_norm else _layer_name(vit, block.norm1, norms),
        "norm_eps": block.norm1.eps,
        "qkv_bias": block.attn.qkv.bias is not None,
        "proj_bias": block.attn.proj.bias is not None,
        "qk_norm": present(block.attn.q_norm),
        "scale_attn_norm": present(block.attn.norm),
        "scale_mlp_norm": present(block.mlp.norm),
        "init_values": 1.0 if isinstance(block.ls1, LayerScale) else None,
        "class_token": vit.has_class_token,
        "reg_tokens": vit.num_reg_tokens,
        "no_embed_class": vit.no_embed_class,
        "pos_embed": "none" if vit.pos_embed is None else "learn",
        "pos_embed_grid": vit.patch_embed.grid_size,
        "pos_embed_antialias": vit.dynamic_img_size,
        "dynamic_img_pad": vit.patch_embed.dynamic_img_pad,
        "pre_norm": present(vit.norm_pre),
        "final_norm": present(vit.norm) or present(vit.fc_norm),
        "fc_norm": present(vit.fc_norm),
        "pool_include_prefix": vit.pool_include_prefix,
        "drop_rate": vit.head_drop.p,
        "pos_drop_rate": vit.pos_drop.p,
        "patch_drop_rate": getattr(vit.patch_drop, "prob", 0.0),
        "proj_drop_rate": block.attn.proj_drop.p,
        "attn_drop_rate": block.attn.attn_drop.p,
        "drop_path_rate": getattr(vit.blocks[-1].drop_path1, "drop_prob", 0.0),
    } | ({"embed_norm_layer": "layernorm"} if present(vit.patch_embed.norm) else {})


def add_factor_tokens(vit: nn.Module, **factor_args: Any) -> XtraVisionTransformer:
    """A one-way XTRA model with a copy of the ViT's weights, and so with its outputs.

    The factor weights are untrained: fit them with `xtra fit` or `xtra_timm.parts.fit`.

    Args:
        vit: A plain timm `VisionTransformer`, such as CLIP's, DeiT or DINOv2 with registers. It is left as it is.
        **factor_args: `num_factors` and the other factor arguments of `XtraVisionTransformer`.
    """
    if isinstance(vit, XtraVisionTransformer):
        raise XtraError("This model already has factor tokens.")
    args = _read_architecture(vit)
    first = next(vit.parameters())
    model = timm.create_model("xtra_vit_custom", device=first.device, dtype=first.dtype, **args | factor_args)
    theirs = vit.state_dict()
    ours = {k: v for k, v in model.state_dict().items() if not is_factor_key(k) and k != "joint_attention"}
    for key in sorted(ours.keys() | theirs.keys()):
        if key not in ours or key not in theirs or ours[key].shape != theirs[key].shape:
            raise _refuse(vit, f"its {key} is not the standard one")
    model.load_state_dict(theirs, strict=False)
    for name, parameter in vit.named_parameters():
        model.get_parameter(name).requires_grad_(parameter.requires_grad)
    cfg = getattr(vit, "pretrained_cfg", {})
    model.pretrained_cfg.update({key: cfg[key] for key in KEPT_CFG if key in cfg}, num_classes=model.num_classes)
    _check_outputs(vit, model.eval())
    return model.train(vit.training)


@torch.no_grad()
def _check_outputs(vit: Any, model: XtraVisionTransformer) -> None:
    """Reading layers cannot see every change that was made to a model, so compare the two on one input."""
    first = next(vit.parameters())
    x = torch.randn(1, vit.in_chans, *vit.patch_embed.img_size, generator=torch.Generator().manual_seed(0)).to(first)
    modes = {module: module.training for module in vit.modules()}
    try:
        expected = vit.eval()(x).float()
    finally:
        for module, mode in modes.items():
            module.training = mode
    if (model(x).float() - expected).norm() > max(1e-3, 8 * torch.finfo(first.dtype).eps) * expected.norm():
        raise _refuse(vit, "its layers compute something other than the standard ones")
