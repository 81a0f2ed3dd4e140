"""Giving a model the head, the final norm and the position table that a checkpoint was saved with.

A bare name such as `xtra_vit_base_patch16` stands for the newest tag, whose head need not be the one that a stored
`state_dict` has. The checkpoint's keys and shapes decide.
"""

import copy
import gc
import math
from collections.abc import Mapping
from typing import Any

import torch
from timm.layers import trunc_normal_
from torch import Tensor, nn

from .recorded_args import record_args
from .released import class_for

DINOV2_GRID = (37, 37)


def _specialists(prototypes: Tensor | None) -> int | None:
    if prototypes is None:
        return None
    return len(prototypes) if prototypes.dim() == 3 else 0


def _match_norm(model: Any, state: Mapping[str, Any], prefix: str) -> None:
    """timm's `fc_norm` takes the place of the final norm, but maps that were fitted after that norm need it."""
    moved = isinstance(model.norm, nn.Identity) and not isinstance(model.fc_norm, nn.Identity)
    if moved and prefix + "norm.weight" in state:
        model.norm = copy.deepcopy(model.fc_norm)
        record_args(model, both_norms=True)


def set_position_grid(model: Any, side: int) -> None:
    """Give the model an untrained position table for `side` x `side` patches, in the same parameter."""
    table = model.pos_embed
    length = table.shape[1] - math.prod(model.pos_embed_grid) + side**2
    table.data, table.grad = trunc_normal_(table.new_empty(1, length, table.shape[2]), std=0.02), None
    model.pos_embed_grid = (side, side)
    record_args(model, pos_embed_grid=side)


def has_default_grid(model: Any) -> bool:
    return model.pos_embed is not None and tuple(model.pos_embed_grid) == DINOV2_GRID


def _match_positions(model: Any, stored: Tensor | None) -> None:
    """A student from scratch has a table of its own training grid, and still loads into its bare name."""
    if stored is not None and stored.dim() == 3 and has_default_grid(model):
        cells = stored.shape[1] - model.pos_embed.shape[1] + math.prod(DINOV2_GRID)
        if 0 < cells != math.prod(DINOV2_GRID) and math.isqrt(cells) ** 2 == cells:
            set_position_grid(model, math.isqrt(cells))


def match_head(model: Any, state: Mapping[str, Any], prefix: str = "") -> None:
    """Change the model in place, if its head is not the checkpoint's. The new head's values are still to be loaded."""
    _match_norm(model, state, prefix)
    _match_positions(model, state.get(prefix + "pos_embed"))
    tokens, prototypes = state.get(prefix + "factor_token"), state.get(prefix + "mixing.prototypes")
    if model.mixing is None or tokens is None or tokens.shape != model.factor_token.shape:
        return  # the checkpoint is for another model, as loading will say
    if prototypes is None and prefix + "mixing.fc1.weight" not in state:
        return
    wanted = _specialists(prototypes), prefix + "mixing.from_stream" in state
    if wanted != (_specialists(getattr(model.mixing, "prototypes", None)), model.head_args["unmixing"]):
        set_head(model, *wanted)


def _update_optimisers(model: nn.Module, old: Mapping[str, Tensor]) -> None:
    """timm's train.py makes its optimiser before it resumes. That must then hold the new head."""
    names = {id(parameter): name for name, parameter in old.items()}
    new = dict(model.named_parameters())
    order = {id(parameter): place for place, parameter in enumerate(new.values())}
    gone = {key for key in names if key not in order}

    def block_of(name: str) -> str:
        return name.split(".")[1] if name.startswith("aggregations.") else "head"

    for optimiser in (each for each in gc.get_objects() if issubclass(type(each), torch.optim.Optimizer)):
        for group in getattr(optimiser, "param_groups", []):
            if blocks := {block_of(names[id(each)]) for each in group["params"] if id(each) in gone}:
                kept = [each for each in group["params"] if id(each) not in gone]
                added = [each for name, each in new.items() if id(each) not in names and block_of(name) in blocks]
                group["params"][:] = sorted(kept + added, key=lambda each: order.get(id(each), len(order)))


def set_head(model: Any, specialists: int | None, unmixing: bool = False) -> None:
    """Give the model an untrained head: today's, or with `specialists` a released one."""
    old, like = dict(model.named_parameters()), model.factor_token
    model.head_args |= {"specialists": specialists, "unmixing": unmixing}
    model.head_args |= {"stage_blocks": None} if specialists else {}
    model.__class__ = class_for(specialists, unmixing)
    model.build_head({"device": "cpu"})  # whose generator a seed has set
    for module in (model.adapters, model.aggregations, model.mixing):
        module.to(like).train(model.training).requires_grad_(like.requires_grad)
    model.init_factors()
    record_args(model, specialists=specialists, unmixing=unmixing, stage_blocks=model.head_args["stage_blocks"])
    _update_optimisers(model, old)
