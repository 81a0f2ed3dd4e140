"""One picture's tree of maps, ready to give labels at any level and any size."""

from typing import NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from ..errors import XtraError
from ..models.xtra_vit import Tree, XtraVisionTransformer
from .refine import coarse_scores, nested_labels


def level_of(model: XtraVisionTransformer, factors: int | None) -> int:
    """The index, finest first, of the level that has so many factors. By default the coarsest."""
    counts = model.level_sizes
    if factors is None:
        return len(counts) - 1
    if factors not in counts:
        offer = f"levels of {', '.join(map(str, counts))}" if len(counts) > 1 else f"one level, of {counts[0]}"
        raise XtraError(f"This model has {offer} factors, and not {factors!r}. `xtra fit --factors` makes others.")
    return counts.index(factors)


class Levels(NamedTuple):
    scores: list[Tensor]  # [K, h, w], finest first; the last is on finer cells
    parents: list[Tensor]  # [K]: each part's place in the next level

    @classmethod
    def of(cls, tree: Tree, picture: Image.Image) -> "Levels":
        """From a batch of one."""
        *finer, coarsest = (maps[0].float() for maps in tree.maps)
        last = coarse_scores(coarsest, picture) if tree.detail is None else tree.detail[0].float()
        return cls([*finer, last], [assignment[0].argmax(dim=0) for assignment in tree.assignments])

    def labels(self, level: int, size: tuple[int, int]) -> np.ndarray:
        """`[H, W]`, for a size given as width and height."""
        return nested_labels(self.scores[level:], self.parents[level:], size[1], size[0]).numpy()
