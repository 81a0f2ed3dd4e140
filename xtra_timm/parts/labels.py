"""The fourth step: an object's maps of parts, its kind, and its parts' names."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..layers.vocabulary import Vocabulary
from ..models.xtra_vit import Tree
from .encode import Encoder, Features
from .grids import looked_up, rough_argmax
from .grouping import Instance
from .legend import Legend
from .regions import Box
from .settings import PartSettings
from .window import Window

FEW_PARTS = 2  # the parts of a kind that has no more may well cover little of it
SHARPNESS = 8.0  # from the names' scores to their shares


class Naming(NamedTuple):
    """An object's kind, and the way from its factors to its named parts."""

    kind: str | None
    scores: Tensor  # [R, h, w]: see `Vocabulary.scores`
    table: np.ndarray  # [R, K]: the index in the legend, for a pixel of this row and this factor

    def labels(self, factors: np.ndarray) -> np.ndarray:
        """Indices `[H, W]` in the legend, from the factors' labels over the box that the scores span."""
        if len(self.table) == 1:
            return looked_up(self.table[0], factors)
        rows = rough_argmax(self.scores, *factors.shape).astype(np.min_scalar_type(self.table.size))
        return looked_up(self.table.ravel(), rows * self.table.shape[1] + factors.astype(rows.dtype))

    def maps(self, factors: Tensor, count: int) -> Tensor:
        """`[1, count, h, w]` in the legend's order, from the factors' maps `[1, K, h, w]`."""
        joint = (SHARPNESS * self.scores).softmax(dim=0)[:, None] * factors
        places = torch.from_numpy(self.table).flatten().long()
        return joint.new_zeros(count, *joint.shape[2:]).index_add_(0, places, joint.flatten(0, 1))[None]


class Namer:
    """Names the objects of a model whose level has `count` factors."""

    def __init__(self, vocabulary: Vocabulary, count: int, settings: PartSettings) -> None:
        self.vocabulary, self.count, self.settings = vocabulary, count, settings
        self.legend = Legend.named(vocabulary.words(), count)
        self.index_of = {value: index for index, value in enumerate(self.legend.values)}

    def __call__(self, patches: Tensor, own: np.ndarray) -> Naming:
        """From patches `[h, w, D]`, and those `[h, w]` that are the object's."""
        settings = self.settings
        numbered = [self.index_of[factor] for factor in range(self.count)]
        unknown = Naming(None, torch.zeros(1, *own.shape), np.array([numbered], np.uint8))
        kind = self.vocabulary.kind_of(patches[own], settings.kind_votes, settings.kind_likeness)
        if kind is None:
            return unknown
        scores, words = self.vocabulary.scores(patches, kind)
        table = np.array([numbered] * len(words), np.uint8)
        for row, word in enumerate(words):
            if word.value:
                table[row, 1:] = self.index_of[word.value]
            else:
                scores[row].clamp_(min=settings.name_score)
        is_named = np.array([word.value > 0 for word in words])
        named_share = is_named[scores.argmax(dim=0).numpy()][own].mean()
        if is_named.sum() > FEW_PARTS and named_share < settings.named_share:
            return unknown
        for word, factor in self.vocabulary.factor_words():
            if word.kind == kind:
                table[:, factor] = self.index_of[word.value]
        return Naming(kind, scores, table)


class ObjectMaps(NamedTuple):
    """All that is kept of an instance, once its features have gone."""

    box: Box  # that the maps span
    maps: list[Tensor]  # [1, K, h, w] for each level, finest first, and then for the names if there are any
    crisp: Tree  # as in `Features`
    territory: np.ndarray  # as in `Instance`
    window: Window | None
    naming: Naming | None


def label(instance: Instance, encoder: Encoder, namer: Namer | None) -> ObjectMaps:
    """Divide an object into its parts, and name them if there is a `namer`."""
    features, territory = instance.features, instance.territory
    tree, crisp = features.tree, features.crisp
    if encoder.routes and instance.has_neighbours:
        tree, crisp = encoder.routed_trees(features, instance.patches)
    maps, naming = list(tree.maps), None
    if namer is not None:
        on_parts = territory & (maps[-1][0].argmax(dim=0) > 0).numpy()
        naming = namer(features.patches, on_parts if on_parts.any() else territory)
        level = encoder.model.level_sizes.index(namer.count)
        maps.append(naming.maps(maps[level], len(namer.legend.names)))
    return ObjectMaps(features.box, maps, crisp._replace(tokens=[]), territory, instance.window, naming)


def joined_maps(whole: Features, objects: Sequence[ObjectMaps], legends: Sequence[Legend]) -> list[Tensor]:
    """Maps `[1, K, h, w]` over the whole picture by each legend: each object's own, and elsewhere background."""
    joined = [torch.zeros(1, len(legend.names), *whole.foreground.shape) for legend in legends]
    first, last = np.reshape(whole.box, (2, 2))
    grid = np.array(whole.foreground.shape[::-1])
    for each in reversed(objects):
        edges = ((np.reshape(each.box, (2, 2)) - first) * grid / (last - first)).round().astype(int)
        left, top = start = np.minimum(edges[0], grid - 1)
        right, bottom = np.maximum(edges[1], start + 1)
        shape = bottom - top, right - left
        own = F.adaptive_avg_pool2d(torch.from_numpy(each.territory)[None].float(), shape) > 0
        for maps, level in zip(joined, each.maps):
            level = F.adaptive_avg_pool2d(level if each.window is None else each.window.restrict(level), shape)
            place = maps[:, :, top:bottom, left:right]
            is_clearer = level[:, 1:].sum(dim=1) >= place[:, 1:].sum(dim=1)
            place.copy_(torch.where(own & is_clearer, level, place))
    for maps, first_reading in zip(joined, whole.tree.maps):
        maps += first_reading * (maps.sum(dim=1) == 0) * (first_reading.argmax(dim=1) == 0)
    for maps in joined:
        maps[:, 0] += maps.sum(dim=1) == 0  # what was left out as clutter
    return joined


def mean_patches(maps: Tensor, features: Features) -> Tensor:
    """`[K + 1, D]` of unit length: the mean patch under each of the maps `[1, K, h, w]`, and then CLS."""
    # The maps are soft on purpose. Sharpened, they weigh little but the part's own patches.
    weights = (8 * maps[0].flatten(1).clamp(min=1e-9).log()).softmax(dim=1)
    means = weights @ F.normalize(features.patches.flatten(0, 1), dim=1)
    return F.normalize(torch.cat([means, features.cls[None]]), dim=1)
