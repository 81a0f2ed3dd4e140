"""The frozen teachers, of CLS and of parts. They see the student's pictures in their own size and normalisation."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from timm.data import resolve_model_data_config
from torch import Tensor, nn

from ..errors import XtraError
from ..models.loading import ModelSource, open_model
from ..models.xtra_vit import XtraVisionTransformer
from .objective import ObjectiveSettings


class Frozen(nn.Module):
    """Holds a model that never trains.

    Args:
        model: The model.
        student: The data config that the pictures follow; or None, if they already suit the model.
        size: The height and width at which the model reads them; or None, for their own.
    """

    model: Any
    scale: Tensor
    shift: Tensor

    def __init__(self, model: nn.Module, student: dict | None, size: tuple[int, ...] | None) -> None:
        super().__init__()
        self.model, self.size = model.eval().requires_grad_(False), size
        scale, shift = torch.ones(1), torch.zeros(1)
        if student is not None:
            own = resolve_model_data_config(model)
            channels = getattr(model, "in_chans", own["input_size"][0])
            if len(student["mean"]) not in (1, channels):
                raise XtraError(f"The teacher takes {channels} channels; the student {len(student['mean'])}.")
            mean, std, own_mean, own_std = (
                torch.tensor(config[key])[:channels] for config in (student, own) for key in ("mean", "std")
            )
            scale, shift = std / own_std, (mean - own_mean) / own_std
        self.register_buffer("scale", scale[:, None, None], persistent=False)
        self.register_buffer("shift", shift[:, None, None], persistent=False)

    def train(self, mode: bool = True) -> "Frozen":
        return super().train(False)

    def adapt(self, x: Tensor) -> Tensor:
        """The student's pictures `[B, C, H, W]` as the model wants them."""
        if self.size is not None and x.shape[2:] != self.size:
            x = F.interpolate(x.float(), self.size, mode="bicubic", antialias=True).to(x.dtype)
        return x * self.scale + self.shift


class FrozenTeacher(Frozen):
    """Gives the pooled features `[B, dim]` of a DINOv2 repository's model, or of any timm model."""

    def __init__(self, source: ModelSource, student: dict, size: int | None = None) -> None:
        """`student` is the data config that the pictures follow. `size` overrides the teacher's own."""
        model: Any = open_model(source).model
        own_size = tuple(resolve_model_data_config(model)["input_size"][1:])
        super().__init__(model, student, (size, size) if size else own_size)
        if self.size != own_size and hasattr(model, "set_input_size"):
            model.set_input_size(img_size=self.size)
        self.dim: int = getattr(model, "head_hidden_size", 0) or model.num_features

    @torch.no_grad()
    def forward(self, x: Tensor) -> Tensor:
        return self.model.forward_head(self.model.forward_features(self.adapt(x)), pre_logits=True)


def choose_teacher(pictures: dict, settings: ObjectiveSettings) -> FrozenTeacher | None:
    """The teacher of CLS. None where nothing is distilled, or the student's own average teaches it."""
    if settings.teacher == "ema" or not settings.distill_weight:
        return None
    return FrozenTeacher(settings.teacher, pictures, settings.teacher_size)


def on_grid(levels: Sequence[Tensor], grid: Sequence[int]) -> list[Tensor]:
    """Maps `[B, K, h, w]` with so many rows and columns."""
    return [F.interpolate(maps.float(), tuple(grid), mode="bilinear", antialias=True) for maps in levels]


class PartsTeacher(Frozen):
    """`student` is the data config that the pictures follow, or None if they already suit the model."""

    def __init__(self, model: XtraVisionTransformer, student: dict | None, size: int | None = None) -> None:
        super().__init__(model, student, (size, size) if size else None)

    @torch.no_grad()
    def forward(self, x: Tensor, grid: Sequence[int]) -> list[Tensor]:
        return on_grid(self.model.forward_levels(self.adapt(x)), grid)


def choose_parts_teacher(
    vit: XtraVisionTransformer, trained: bool, pictures: dict, settings: ObjectiveSettings
) -> PartsTeacher | None:
    """`maps_teacher`; or else a copy of the student, if it starts with `trained` maps. Others find their own parts."""
    if settings.maps_teacher is not None:
        return PartsTeacher(open_model(settings.maps_teacher).as_xtra(), pictures, settings.maps_teacher_size)
    has_parts = trained and settings.maps_weight > 0 and vit.has_trained_factors()
    return PartsTeacher(copy.deepcopy(vit), None, settings.maps_teacher_size) if has_parts else None
