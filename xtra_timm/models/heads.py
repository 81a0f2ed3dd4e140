"""Giving a model the head, the final norm and the position table that a checkpoint was saved with.

A bare name such as `xtra_vit_base_patch16` stands for the newest tag, whose head need not be the one that a stored
`state_dict` has. The two heads name their parameters alike, so the checkpoint's shapes decide.
"""

import copy
import math
from collections.abc import Mapping
from typing import Any

from timm.layers import trunc_normal_
from torch import Tensor, nn

from ..errors import XtraError
from ..layers.mixing import MixingHead
from ..layers.readout import default_readout
from ..layers.specialists import SpecialistHead
from .recorded_args import record_args
from .schedule import stream_plan

DINOV2_GRID = (37, 37)


def _specialists(prototypes: Tensor) -> int:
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
    stored = state.get(prefix + "mixing.prototypes")
    if stored is not None and (prefix + "mixing.from_stream" in state) != model.unmixing:
        wanted = "without unmixing" if model.unmixing else "with unmixing=True"
        raise XtraError(f"These weights are for a model {wanted}, so create it in that way.")
    if stored is None or model.mixing is None or _specialists(stored) == _specialists(model.mixing.prototypes):
        return
    fitting_rows = model.factor_schedule[0] if _specialists(stored) else model.factor_schedule[-1] - 1
    if stored.dim() >= 2 and stored.shape[-2] == fitting_rows:  # otherwise it is for another model, as loading will say
        set_head(model, _specialists(stored))


def set_head(model: Any, specialists: int) -> None:
    """Give the model an untrained head with so many specialists."""
    old = model.mixing
    plan = stream_plan(len(model.blocks), model.factor_schedule, specialists, None)
    head = (
        SpecialistHead(model.embed_dim, model.factor_schedule[0], specialists, model.unmixing)
        if specialists
        else MixingHead(model.embed_dim, model.factor_schedule[-1])
    ).to(old.prototypes)  # made on the CPU, whose generator a seed has set
    # The parameters stay the same objects, because an optimiser may already hold them.
    for name, parameter in old.named_parameters():
        owner, _, leaf = name.rpartition(".")
        parameter.data, parameter.grad = head.get_parameter(name).data, None
        setattr(head.get_submodule(owner), leaf, parameter)
    model.mixing = head.train(old.training)
    model.hierarchical = specialists > 0
    if model.readout_is_default:
        model.readout.set_kind(default_readout(model.joint, specialists))
    model.stream_start, model.stage_blocks = plan
    record_args(model, specialists=specialists, stage_blocks=None)
