"""Telling models apart by what they compute."""

import hashlib
from collections.abc import Callable

import torch
from torch import nn

from .xtra_vit import is_factor_key

SETTINGS = ("num_heads", "hard", "tau", "eps", "pooled", "level", "merges")


def backbone_state(model: nn.Module) -> dict[str, torch.Tensor]:
    """The tensors that make a ViT's features: neither the factors nor the classifier."""
    skipped = ("head.", "joint_attention")
    return {k: v for k, v in model.state_dict().items() if not is_factor_key(k) and not k.startswith(skipped)}


def _behaviour(name: str, module: nn.Module) -> object:
    """An activation has no tensors to be told by, and its class may be renamed, so it is asked."""
    if not name.endswith(".act") or next(module.parameters(), None) is not None:
        return ""
    return [round(value, 3) for value in module.forward(torch.tensor([-2.7, -0.8, 2.3], dtype=torch.float64)).tolist()]


def fingerprint(
    model: nn.Module,
    include: Callable[[str], bool] = lambda name: True,
    describe: Callable[[str, nn.Module], object] = _behaviour,
) -> str:
    """A hash of what decides a model's outputs: its layers, its settings, and the tensors that `include` takes."""
    digest = hashlib.sha256()
    for name, module in model.named_modules():
        if name and include(name + ".") and name not in ("aggregations", "adapters"):
            settings = [getattr(module, key, None) for key in SETTINGS]
            digest.update(f"{name} {describe(name, module)} {settings}{getattr(module, 'spec', '')}".encode())
    stages = model.stage_blocks if include("aggregations.") else None
    names = (model.part_names, model.part_values) if include("naming.") else None
    digest.update(f"{stages} {names} {model.pos_embed_grid} {model.pos_embed_antialias}".encode())
    for name, tensor in model.state_dict().items():
        if include(name):
            digest.update(f"{name} {tensor.shape} {tensor.dtype}".encode())
            digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]
