"""Smoothing scores over a picture, and the head of dinov2_v1."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import trunc_normal_
from torch import Tensor, nn


def affinity(unit: Tensor, sharpness: Tensor) -> Tensor:
    """For unit-length patches `[..., N, D]`, weights `[..., N, N]` that average each patch with those like it."""
    return ((unit * sharpness) @ unit.transpose(-2, -1)).softmax(dim=-1)


def blur(planes: Tensor) -> Tensor:
    """A 3 x 3 binomial filter on `[B, C, h, w]`."""
    planes = F.pad(planes, [1, 1, 1, 1], mode="replicate")
    return F.avg_pool2d(F.avg_pool2d(planes, 2, stride=1), 2, stride=1)


def smoothed(values: Tensor, unit: Tensor, sharpness: Tensor, rows: int, columns: int, crisp: bool = False) -> Tensor:
    """Planes `[B, C, h, w]` of the patches' values `[B, N, C]`, averaged over similar patches and over neighbours.

    `crisp` is for a coarse grid, where that would wipe out small parts: fewer patches count as similar, and neighbours
    do not count.
    """
    weights = affinity(unit, 1.5 * sharpness if crisp else sharpness)
    planes = (weights @ values).transpose(1, 2).unflatten(2, (rows, columns)).float()
    return planes if crisp else blur(planes)


def with_background(objectness: Tensor, part_logits: Tensor) -> Tensor:
    """Maps `[B, K, ...]` from the logit `[B, 1, ...]` of the object, and those of its parts `[B, K - 1, ...]`."""
    inside = F.logsigmoid(objectness) + part_logits.log_softmax(dim=1)
    logits = torch.cat([F.logsigmoid(-objectness), inside], dim=1)
    # Softening changes no label. Orthonormal factors cannot rebuild the patches from nearly one-hot weights.
    return (0.4 * logits).softmax(dim=1)


class MixingHead(nn.Module):
    """Factor 0 is what lies outside the object; the other factors share the object.

    One linear map gives each patch an objectness logit and a short part code. Both are averaged over similar patches
    and over neighbours, which removes speckle. A patch's part is the prototype nearest to its code.
    """

    def __init__(
        self, dim: int, num_factors: int, device: torch.device | str | None = None, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        dd: dict[str, Any] = {"device": device, "dtype": dtype}
        self.code_dim = 2 * num_factors
        self.proj = nn.Linear(dim, 1 + self.code_dim, **dd)
        self.prototypes = nn.Parameter(torch.empty(num_factors - 1, self.code_dim, **dd))
        self.log_sharpness = nn.Parameter(torch.empty(1, **dd))
        self.init_weights()

    def init_weights(self) -> None:
        trunc_normal_(self.proj.weight, std=0.02)
        nn.init.zeros_(self.proj.bias)
        trunc_normal_(self.prototypes, std=0.2)
        nn.init.constant_(self.log_sharpness, math.log(10.0))

    def encode(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Objectness `[B, 1, h, w]` and unit-length part codes `[B, C, h, w]` of the patches `[B, h, w, D]`."""
        unit = F.normalize(patches.flatten(1, 2), dim=2, eps=1e-6)
        planes = smoothed(self.proj(unit), unit, self.log_sharpness.exp(), patches.shape[1], patches.shape[2])
        return planes[:, :1], F.normalize(planes[:, 1:], dim=1, eps=1e-6)

    def forward(self, patches: Tensor) -> Tensor:
        """Maps `[B, K, h, w]` that sum to 1 over K."""
        objectness, codes = self.encode(patches)
        cosines = F.conv2d(codes, F.normalize(self.prototypes.float(), dim=1)[:, :, None, None]).float()
        return with_background(10.0 * objectness, 10.0 * cosines).to(patches.dtype)
