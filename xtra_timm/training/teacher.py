"""A frozen teacher, which sees the student's pictures in its own size and normalisation."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.data import resolve_model_data_config
from torch import Tensor, nn

from ..errors import XtraError
from ..models.loading import ModelSource, open_model


class FrozenTeacher(nn.Module):
    """Gives the pooled features `[B, dim]` of a DINOv2 repository's model, or of any timm model."""

    model: Any
    scale: Tensor
    shift: Tensor

    def __init__(self, source: ModelSource, student: dict, size: int | None = None) -> None:
        """`student` is the data config that the pictures follow. `size` overrides the teacher's own."""
        super().__init__()
        model: Any = open_model(source).model
        self.model = model.eval().requires_grad_(False)
        own = resolve_model_data_config(self.model)
        self.size = (size, size) if size else tuple(own["input_size"][1:])
        if own["input_size"][0] != len(student["mean"]) and len(student["mean"]) != 1:
            raise XtraError(f"The teacher takes {own['input_size'][0]} channels; the student {len(student['mean'])}.")
        if self.size != tuple(own["input_size"][1:]) and hasattr(self.model, "set_input_size"):
            model.set_input_size(img_size=self.size)
        mean, std, own_mean, own_std = (
            torch.tensor(config[key])[:, None, None] for config in (student, own) for key in ("mean", "std")
        )
        self.register_buffer("scale", std / own_std, persistent=False)
        self.register_buffer("shift", (mean - own_mean) / own_std, persistent=False)
        self.dim: int = getattr(model, "head_hidden_size", 0) or model.num_features

    def train(self, mode: bool = True) -> "FrozenTeacher":
        return super().train(False)

    @torch.no_grad()
    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2:] != self.size:
            x = F.interpolate(x.float(), self.size, mode="bicubic", antialias=True).to(x.dtype)
        return self.model.forward_head(self.model.forward_features(x * self.scale + self.shift), pre_logits=True)
