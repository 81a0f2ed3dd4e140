"""Taking scenes apart and putting them together, by VCT's concepts (C.2)."""

import torch
from torch import Tensor

from ..errors import XtraError
from .vct_model import VctModel


def _changes(model: VctModel, concepts: Tensor, others: Tensor) -> Tensor:
    """`[B, M]`: how far each picture moves when one of its concepts is replaced."""
    before = model.decode(concepts)
    after = (model.swap(concepts, others, slot) for slot in range(model.num_concepts))
    return torch.stack([(pixels - before).abs().mean(dim=(1, 2, 3)) for pixels in after], dim=1)


@torch.no_grad()
def background_token(model: VctModel, concepts: Tensor) -> Tensor:
    """The token `[D]` that stands for no object, found in the concepts `[B, M, D]` of some scenes.

    It is the one whose swap with the next scene's changes its picture least.
    """
    if len(concepts) < 2:
        raise XtraError("Finding the background token takes at least 2 scenes.")
    return concepts.flatten(0, 1)[_changes(model, concepts, concepts.roll(1, dims=0)).argmin()]


def decompose(model: VctModel, concepts: Tensor, background: Tensor) -> Tensor:
    """`[B, M, C, H, W]`: each concept drawn with the background token in every other slot."""
    empty = background.expand_as(concepts)
    return torch.stack([model.swap(empty, concepts, slot) for slot in range(model.num_concepts)], dim=1)


def recombine(model: VctModel, first: Tensor, second: Tensor, background: Tensor) -> Tensor:
    """Pictures with the objects of two scenes' concepts. Where both fill one slot, the one that shows more stays."""
    shown = [_changes(model, concepts, background.expand_as(concepts)) for concepts in (first, second)]
    return model.decode(torch.where((shown[1] > shown[0])[..., None], second, first))
