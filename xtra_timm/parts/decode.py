"""The quick step: from what the backbone made of a picture to its maps, and on to its labels."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..errors import XtraError
from ..layers.naming import MergedFactors
from ..models.xtra_vit import Tree, XtraVisionTransformer
from .labels import coarse_scores, nested_labels

MAPS_SIZE = 448
REFINED_SIZE = 336  # crisp labels, closer looks and outlines make up for the rest


def reading_size(model: XtraVisionTransformer, size: int | None, refine: bool = True) -> int:
    """A taught model compares patches with stored ones, which must be of the same scale."""
    usual = REFINED_SIZE if refine and not model.labelled else MAPS_SIZE
    return (model.taught_size or usual) if size is None else size


def level_of(model: XtraVisionTransformer, factors: int | None) -> int:
    """The index, finest first, of the level that has so many factors. By default the coarsest."""
    counts = model.level_sizes
    if factors is None:
        return len(counts) - 1
    if factors not in counts:
        offer = f"levels of {', '.join(map(str, counts))}" if len(counts) > 1 else f"one level, of {counts[0]}"
        raise XtraError(f"This model has {offer} factors, and not {factors!r}. `xtra fit --factors` makes others.")
    return counts.index(factors)


def trees_of(
    model: XtraVisionTransformer, patches: Tensor, stream: Tensor, crisp_maps: bool, crisp_labels: bool
) -> tuple[Tree, Tree]:
    """The model's maps, and those that decide the labels. Either may be crisp: see `smoothed`.

    Merged factors are labelled first and merged after, so that each keeps its own pixels.
    """
    factors = model.factor_tree(patches, stream, crisp_maps)
    named = model.named_tree(factors, patches, stream)
    if model.labelled:
        return named, named
    return named, factors if crisp_labels == crisp_maps else model.factor_tree(patches, stream, crisp_labels)


class Levels(NamedTuple):
    """One picture's tree of maps, ready to give labels at any level and any size."""

    scores: list[Tensor]  # [K, h, w], finest first; the last is on finer cells
    parents: list[Tensor]  # [K]: each part's place in the next level
    merges: np.ndarray | None  # [K]: the named part of each finest one. There is then only that level to choose

    @classmethod
    def of(cls, model: XtraVisionTransformer, tree: Tree, picture: Image.Image) -> "Levels":
        """From the tree that decides the labels, for a batch of one."""
        *finer, coarsest = (maps[0].float() for maps in tree.maps)
        last = coarse_scores(coarsest, picture) if tree.detail is None else tree.detail[0].float()
        scores, parents = [*finer, last], [assignment[0].argmax(dim=0) for assignment in tree.assignments]
        if not isinstance(naming := model.naming, MergedFactors):
            return cls(scores, parents, None)
        return cls(scores[naming.level :], parents[naming.level :], np.array(naming.merges, np.uint8))

    @classmethod
    def decode(cls, model: XtraVisionTransformer, patches: Tensor, stream: Tensor, picture: Image.Image) -> "Levels":
        """From one picture's patches `[1, h, w, D]` and factor tokens `[1, M, D]`."""
        return cls.of(model, trees_of(model, patches, stream, False, False)[1], picture)

    def labels(self, level: int, size: tuple[int, int]) -> np.ndarray:
        """`[H, W]`, for a size given as width and height."""
        if self.merges is not None:
            return self.merges[nested_labels(self.scores, self.parents, size[1], size[0]).numpy()]
        return nested_labels(self.scores[level:], self.parents[level:], size[1], size[0]).numpy()


def mean_patches(maps: Tensor, patches: Tensor, cls: Tensor) -> Tensor:
    """`[K + 1, D]`, of unit length: the mean of the patches `[N, D]` under each map `[K, h, w]`, and then CLS."""
    # The maps are soft on purpose. Sharpened, they weigh little but the part's own patches.
    weights = (8 * maps.float().flatten(1).clamp(min=1e-9).log()).softmax(dim=1)
    return F.normalize(torch.cat([weights @ F.normalize(patches.float(), dim=1), cls[None].float()]), dim=1)
