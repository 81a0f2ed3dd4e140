"""A model's levels of parts, and one picture's labels at each, straight from its maps."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..errors import XtraError
from ..io.preprocess import to_tensor
from ..layers.mixing import blur
from ..layers.naming import CELLS, MergedFactors
from ..models.xtra_vit import Tree, XtraVisionTransformer
from .grids import nested_labels

MAPS_SIZE = 448
REFINED_SIZE = 336  # crisp labels, closer looks and outlines make up for the rest
NARROW_SIZE = 400  # for a model as narrow as the small one, which then matches the base one
_REACH = (1, 3, 6)  # in cells, of which a patch has `CELLS` along each side
_COLOUR_SIGMA = 0.05
_STEPS = 6
_OBJECT_BIAS = 0.2  # diffusion wears thin parts away; this gives some of it back


def reading_size(model: XtraVisionTransformer, size: int | None, refine: bool = True, fast: bool = False) -> int:
    """A taught model compares patches with stored ones, which must be of the same scale."""
    is_narrow = model.embed_dim == 384 and type(model) is XtraVisionTransformer and not fast
    usual = MAPS_SIZE if model.labelled or not refine else NARROW_SIZE if is_narrow else REFINED_SIZE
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


def snap_to_edges(maps: Tensor, colours: Tensor) -> Tensor:
    """Scores `[K, H, W]` whose border between factor 0 and the rest follows the edges in `colours` `[3, H, W]`.

    Patches beside an object resemble it, which leaves a halo. Letting the object's margin over the background diffuse
    between cells of one colour removes it. Borders between parts stay as they are, as they seldom follow colour.
    """
    height, width = colours.shape[1:]
    scores = F.interpolate(maps[None].float(), (height, width), mode="bilinear")[0].clamp(min=1e-9)
    best = scores[1:].amax(dim=0, keepdim=True)
    pad = max(_REACH)
    offsets = [(pad + d * y, pad + d * x) for d in _REACH for y in (-1, 0, 1) for x in (-1, 0, 1) if x or y]

    def neighbours(planes: Tensor) -> list[Tensor]:
        padded = F.pad(planes, [pad] * 4, mode="replicate")
        return [padded[:, y : y + height, x : x + width] for y, x in offsets]

    distances = torch.stack([(other - colours).square().sum(dim=0) for other in neighbours(colours)])
    weights = (distances / (-2 * _COLOUR_SIGMA**2)).softmax(dim=0)
    margin = (best / scores[:1]).log() + _OBJECT_BIAS
    for _ in range(_STEPS):
        margin = (torch.cat(neighbours(margin)) * weights).sum(dim=0, keepdim=True)
    return torch.cat([best * (-blur(margin[None])[0] / 4).exp(), scores[1:]])


def cell_colours(picture: Image.Image, columns: int, rows: int) -> Image.Image:
    """The picture with one pixel for each cell, where it is read as `columns` x `rows` patches."""
    return picture.resize((columns * CELLS, rows * CELLS), Image.Resampling.BOX)


def coarse_scores(maps: Tensor, picture: Image.Image) -> Tensor:
    """The last level's maps `[K, h, w]`, on finer cells and with the object's outline on the picture's edges."""
    return snap_to_edges(maps, to_tensor(cell_colours(picture, maps.shape[2], maps.shape[1])).to(maps.device))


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
        tree = model.factor_tree(patches, stream, False)
        return cls.of(model, model.named_tree(tree, patches, stream) if model.labelled else tree, picture)

    def labels(self, level: int, size: tuple[int, int]) -> np.ndarray:
        """`[H, W]`, for a size given as width and height."""
        if self.merges is not None:
            return self.merges[nested_labels(self.scores, self.parents, size[1], size[0]).numpy()]
        return nested_labels(self.scores[level:], self.parents[level:], size[1], size[0]).numpy()
