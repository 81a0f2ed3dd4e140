"""Taking scenes apart and putting them together, by VCT's concepts (C.2)."""

import torch
from torch import Tensor

from .model import VctModel


@torch.no_grad()
def background_token(model: VctModel, concepts: Tensor) -> Tensor:
    """The token `[D]` that stands for no object, found in the concepts `[B, M, D]` of some scenes.

    It is the one that, put in every slot, draws most of its own scene. C.2 takes the token whose swap changes nothing,
    but under a mask decoder that one draws nothing, not even a backdrop.
    """
    scenes = model.decode(concepts)
    filled = (model.decode(token[:, None].expand_as(concepts)) for token in concepts.unbind(1))
    errors = torch.stack([(pixels - scenes).abs().mean(dim=(1, 2, 3)) for pixels in filled], dim=1)
    return concepts.flatten(0, 1)[errors.argmin()]


def decompose(model: VctModel, concepts: Tensor, background: Tensor) -> Tensor:
    """`[B, M, C, H, W]`: each concept drawn with the background token in every other slot."""
    empty = background.expand_as(concepts)
    return torch.stack([model.swap(empty, concepts, slot) for slot in range(model.num_concepts)], dim=1)


def recombine(model: VctModel, first: Tensor, second: Tensor, background: Tensor) -> Tensor:
    """Pictures with the objects of two scenes' concepts. Where both fill one slot, the one that shows more stays."""
    empty = model.decode(background.expand_as(first[:1]))
    shown = [(decompose(model, scene, background) - empty).flatten(2).norm(dim=2) for scene in (first, second)]
    return model.decode(torch.where((shown[1] > shown[0])[..., None], second, first))
