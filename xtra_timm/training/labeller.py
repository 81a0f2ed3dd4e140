"""The teacher of parts: a frozen model that labels the student's own view, for the map loss."""

import copy
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..models.loading import open_model
from ..models.xtra_vit import XtraVisionTransformer
from .objective import ObjectiveSettings
from .teacher import Frozen


def on_grid(levels: Sequence[Tensor], grid: Sequence[int]) -> list[Tensor]:
    """Maps `[B, K, h, w]` with so many rows and columns."""
    return [F.interpolate(maps.float(), tuple(grid), mode="bilinear", antialias=True) for maps in levels]


class Labeller(Frozen):
    """`student` is the data config that the pictures follow, or None if they already suit the model."""

    def __init__(self, model: XtraVisionTransformer, student: dict | None, size: int | None = None) -> None:
        super().__init__(model, student, (size, size) if size else None)

    @torch.no_grad()
    def forward(self, x: Tensor, grid: Sequence[int]) -> list[Tensor]:
        return on_grid(self.model.forward_levels(self.adapt(x)), grid)


def choose_labeller(
    vit: XtraVisionTransformer, trained: bool, pictures: dict, settings: ObjectiveSettings
) -> Labeller | None:
    """`maps_teacher`; or else a copy of the student, if it starts with `trained` maps. Others find their own parts."""
    if settings.maps_teacher is not None:
        return Labeller(open_model(settings.maps_teacher).as_xtra(), pictures, settings.maps_teacher_size)
    has_parts = trained and settings.maps_weight > 0 and vit.has_trained_factors()
    return Labeller(copy.deepcopy(vit), None, settings.maps_teacher_size) if has_parts else None
