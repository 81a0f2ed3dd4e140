"""From image tokens `[B, N, D]` to concept tokens `[B, M, D]`, and back."""

from collections.abc import Callable
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import fourier_features

LayerFactory = Callable[..., nn.Module]
BANDS = 4


class ConceptTokenizer(nn.Module):
    """Prototypes read the image tokens and never each other, so prototype j affects token j alone."""

    positions: Tensor

    def __init__(
        self, grid: int, dim: int, num_concepts: int, depth: int, cross: LayerFactory, attend: LayerFactory
    ) -> None:
        super().__init__()
        width = dim + 4 * BANDS
        self.register_buffer("positions", fourier_features(grid, BANDS), persistent=False)
        self.prototypes = nn.Parameter(torch.randn(num_concepts, dim))
        self.read = nn.ModuleList(cross(dim, context_dim=width) for _ in range(depth))
        self.mix = nn.ModuleList(attend(width) for _ in range(depth - 1))  # nothing would read a last one

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = torch.cat([tokens, self.positions.expand(tokens.shape[0], -1, -1)], dim=-1)
        concepts = self.read[0](self.prototypes.expand(tokens.shape[0], -1, -1), tokens)
        for mix, read in zip(self.mix, self.read[1:]):
            tokens = mix(tokens)
            concepts = read(concepts, tokens)
        return concepts


class ConceptDetokenizer(nn.Module):
    """Learned queries read the concepts. These carry no index, so neither their order nor their number is fixed."""

    def __init__(
        self, grid: int, dim: int, out_dim: int, depth: int, cross: LayerFactory, attend: LayerFactory
    ) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(grid * grid, dim))
        self.read = nn.ModuleList(cross(dim, context_dim=dim) for _ in range(depth))
        self.mix = nn.ModuleList(attend(dim) for _ in range(depth))
        self.mix_concepts = nn.ModuleList(attend(dim) for _ in range(depth - 1))  # nothing would read a last one
        self.out = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, out_dim))

    def forward(self, concepts: Tensor) -> Tensor:
        tokens = self.queries.expand(concepts.shape[0], -1, -1)
        for i, (read, mix) in enumerate(zip(self.read, self.mix)):
            if i:
                concepts = self.mix_concepts[i - 1](concepts)
            tokens = mix(read(tokens, concepts))
        return self.out(tokens)


class TransformerDetokenizer(nn.Module):
    """A.3: learned tokens pad the concepts to N, and self-attention turns all of them into image tokens."""

    def __init__(self, grid: int, dim: int, out_dim: int, num_concepts: int, depth: int, attend: LayerFactory) -> None:
        super().__init__()
        self.padding = nn.Parameter(torch.randn(grid * grid - num_concepts, dim))
        self.mix = nn.Sequential(*(attend(dim) for _ in range(depth)))
        self.out = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, out_dim))

    def forward(self, concepts: Tensor) -> Tensor:
        return self.out(self.mix(torch.cat([concepts, self.padding.expand(concepts.shape[0], -1, -1)], dim=1)))


class CnnDetokenizer(nn.Module):
    """A.3 and Table 3: each concept is one channel of a map. Its D values are resampled if they are not N."""

    def __init__(self, grid: int, out_dim: int, num_concepts: int) -> None:
        super().__init__()
        self.grid = grid
        widths = pairwise((num_concepts, 16, 32, 64, 128))
        self.convs = nn.Sequential(*(nn.Sequential(nn.ConvTranspose2d(*w, 3, padding=1), nn.ReLU()) for w in widths))
        self.out = nn.Linear(128, out_dim)

    def forward(self, concepts: Tensor) -> Tensor:
        maps = F.adaptive_avg_pool1d(concepts, self.grid**2).unflatten(-1, (self.grid, self.grid))
        return self.out(self.convs(maps).flatten(2).transpose(1, 2))
