"""The read-out: from the end of the factor stream to unit-length factor tokens."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import XtraError


def orthonormalize(rows: Tensor, steps: int = 22) -> Tensor:
    """Approach the orthonormal rows nearest to `[B, K, D]` by Newton-Schulz steps.

    Unlike an SVD they export to ONNX, and have a finite gradient when a part is absent.
    """
    rows = rows / rows.square().sum(dim=[1, 2], keepdim=True).clamp(min=1e-12).sqrt()
    for _ in range(steps):
        rows = 1.5 * rows - 0.5 * (rows @ rows.transpose(1, 2)) @ rows
    return rows


def presence(maps: Tensor) -> Tensor:
    """How far each part is in the picture, `[B, K]`: 0 if it wins no patch, and 1 from a quarter of an equal share."""
    count = maps.shape[1]
    won = maps.argmax(dim=1, keepdim=True) == torch.arange(count, device=maps.device)[:, None, None]
    return (4 * count * won.float().mean(dim=[2, 3])).clamp(max=1.0).to(maps.dtype)


class FactorReadout(nn.Module):
    """A projection of the stream ("stream"), or that added to the patches pooled by the maps ("pooled").

    The orthonormal rows nearest to maps x patches are the orthonormal factors that rebuild the patches best. So
    "pooled" starts near the optimum of Eq. 3 and Eq. 4, and ties token k to map k; the stream learns a correction.
    """

    def __init__(
        self, dim: int, kind: str, device: torch.device | str | None = None, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        dd: dict[str, Any] = {"device": device, "dtype": dtype}
        self.norm = nn.LayerNorm(dim, **dd)
        self.proj = nn.Linear(dim, dim, **dd)
        self.set_kind(kind)
        self.init_weights()

    def set_kind(self, kind: str) -> None:
        if kind not in ("pooled", "stream"):
            raise XtraError(f"readout must be 'pooled' or 'stream'; got {kind!r}.")
        self.pooled = kind == "pooled"
        self.scale = self.proj.in_features**-0.5 * (0.02 if self.pooled else 1.0)

    def init_weights(self) -> None:
        self.norm.reset_parameters()
        nn.init.eye_(self.proj.weight)
        nn.init.zeros_(self.proj.bias)

    def forward(self, stream: Tensor, patches: Tensor, maps: Tensor) -> Tensor:
        """Factors `[B, K, D]` from the stream `[B, K, D]`, the patches `[B, N, D]` and the maps `[B, K, h, w]`."""
        factors = self.proj(self.norm(stream)).float() * self.scale
        if self.pooled:
            factors = factors + orthonormalize((maps.flatten(2).float() @ F.normalize(patches.float(), dim=2)).float())
        return F.normalize(factors, dim=2).to(patches.dtype)
