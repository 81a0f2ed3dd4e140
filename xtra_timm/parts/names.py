"""Naming one object, and its parts."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..layers.mixing import blur
from ..layers.vocabulary import Vocabulary
from .labels import looked_up, rough_argmax
from .legend import Legend

UNSURE = 0.3  # a part that scores less is unknown
LEAST_NAMED = 0.25  # of an object. Its kind is unknown if it only looks alike, and lacks the parts
FEW_PARTS = 2  # these may well cover less
SMOOTHING = 0.7
SHARPNESS = 8.0  # from scores to shares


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

    def __init__(self, vocabulary: Vocabulary, count: int) -> None:
        self.vocabulary, self.count = vocabulary, count
        self.legend = Legend.named(vocabulary.words(), count)
        self.index_of = {value: index for index, value in enumerate(self.legend.values)}

    def __call__(self, patches: Tensor, own: np.ndarray) -> Naming:
        """From a view's patches `[h, w, D]`, and those `[h, w]` that are the object's."""
        kind, numbered = self.vocabulary.kind_of(patches[own]), [self.index_of[k] for k in range(self.count)]
        unknown = Naming(None, torch.zeros(1, *own.shape), np.array([numbered], np.uint8))
        if kind is None:
            return unknown
        scores, words = self.vocabulary.scores(patches, kind)
        scores, table = scores.lerp(blur(scores[None])[0], SMOOTHING).cpu(), np.array([numbered] * len(words), np.uint8)
        for row, word in enumerate(words):
            if word.value:
                table[row, 1:] = self.index_of[word.value]
            else:
                scores[row].clamp_(min=UNSURE)
        is_named = np.array([word.value > 0 for word in words])
        if is_named.sum() > FEW_PARTS and is_named[scores.argmax(dim=0).numpy()][own].mean() < LEAST_NAMED:
            return unknown
        for word, factor in self.vocabulary.factor_words():
            if word.kind == kind:
                table[:, factor] = self.index_of[word.value]
        return Naming(kind, scores, table)
