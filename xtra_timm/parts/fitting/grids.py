"""The pictures' patches, as the many passes of a fit read them."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ...io.progress import progress
from ...models.features import FeatureCache

THIN_SIDE = 14  # patches along the short side
KEPT_GRIDS = 600  # in memory


def thinned(grid: Tensor) -> Tensor:
    """Of a large grid `[h, w, ...]`, every second or third row and column.

    Neighbours are so alike that this costs a fit's statistics little, while comparing all pairs costs a sixteenth.
    """
    stride = max(1, round(min(grid.shape[:2]) / THIN_SIDE))
    return grid[stride // 2 :: stride, stride // 2 :: stride]


def drawn(rows: Tensor, count: int) -> Tensor:
    """So many of the rows, at random. A row comes twice only if there are too few."""
    return rows[torch.randperm(max(len(rows), count))[:count] % len(rows)]


class Grids:
    """Unit-length patches `[h, w, D]`, with the device and dtype of `like`."""

    def __init__(self, cache: FeatureCache, like: Tensor) -> None:
        self.cache, self.like = cache, like
        self._stored_thin = functools.lru_cache(KEPT_GRIDS)(lambda path: thinned(cache[path]["patches"]).contiguous())

    def whole(self, path: Path) -> Tensor:
        return F.normalize(self.cache[path]["patches"].to(self.like), dim=2)

    def thin(self, path: Path) -> Tensor:
        return F.normalize(self._stored_thin(path).to(self.like), dim=2)

    def each_thin(self, paths: Sequence[Path], what: str) -> Iterator[Tensor]:
        return map(self.thin, progress(paths, what))
