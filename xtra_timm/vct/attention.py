"""VCT's attention layer and position features."""

import math

import torch
import torch.nn.functional as F
from timm.layers import GluMlp
from torch import Tensor, nn


class AttentionLayer(nn.Module):
    """Pre-norm residual attention, then a GEGLU feed-forward. Given `context_dim`, it is cross-attention."""

    def __init__(self, dim: int, num_heads: int, head_dim: int, mlp_ratio: float, context_dim: int | None = None):
        super().__init__()
        inner = num_heads * head_dim
        self.num_heads = num_heads
        self.norm1 = nn.LayerNorm(dim)
        self.norm_context = nn.LayerNorm(context_dim) if context_dim else nn.Identity()
        self.q = nn.Linear(dim, inner, bias=False)
        self.kv = nn.Linear(context_dim or dim, 2 * inner, bias=False)
        self.proj = nn.Linear(inner, dim)
        self.norm2 = nn.LayerNorm(dim)
        self.mlp = GluMlp(dim, 2 * int(mlp_ratio * dim), act_layer=nn.GELU)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        """`[B, N, D]` to the same. With a context, no token of `x` sees another."""
        normed = self.norm1(x)
        q = self.q(normed).unflatten(-1, (self.num_heads, -1)).transpose(1, 2)
        kv = self.kv(normed if context is None else self.norm_context(context))
        k, v = kv.unflatten(-1, (2, self.num_heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.proj(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm2(x))


def fourier_features(grid: int, bands: int) -> Tensor:
    """`[grid * grid, 4 * bands]`: sines and cosines, from half a period across the grid to one every two cells."""
    centres = (2 * torch.arange(grid) + 1) / grid - 1
    angles = torch.cartesian_prod(centres, centres)[..., None] * torch.linspace(1, grid, bands) * math.pi / 2
    return torch.cat([angles.sin(), angles.cos()], dim=-1).flatten(1)
