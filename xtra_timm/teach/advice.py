"""Which pictures are most worth labelling next."""

from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import UnreadablePicture
from ..io.pictures import load_picture
from ..io.preprocess import Preprocess
from ..io.progress import progress
from ..models.xtra_vit import XtraVisionTransformer

SAMPLE = 24
COUNT = 3
SPOTS = 256  # of each picture


def spots_of(patches: Tensor, maps: Tensor) -> Tensor:
    """`[SPOTS, D]` of unit length: a sample of the patches `[h, w, D]` on the objects of the maps `[K, h, w]`."""
    on_object, generator = 1 - maps[0].flatten().float().cpu(), torch.Generator().manual_seed(0)
    rows = torch.multinomial(on_object.square() + 1e-6, SPOTS, replacement=True, generator=generator)
    return F.normalize(patches.flatten(0, 1).float().cpu()[rows], dim=1)


def most_covering(spots: Sequence[Tensor], known: Tensor | None, count: int) -> list[int]:
    """The places of those pictures whose spots would best cover what the `known` patches `[N, D]` do not.

    Each choice counts as covered for the next, so the pictures differ from one another. A lone oddity covers only
    itself, and loses to a picture of a common view that no label shows yet.
    """
    everything = torch.cat(list(spots))
    covered = torch.zeros(len(everything)) if known is None else (everything @ known.T).amax(dim=1)
    covers = torch.stack([(everything @ some.T).amax(dim=1) for some in spots])
    chosen: list[int] = []
    for _ in range(min(count, len(spots))):
        gains = (covers - covered).clamp(min=0).sum(dim=1)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = torch.maximum(covered, covers[chosen[-1]])
    return chosen


def worth_labelling(model: XtraVisionTransformer, paths: Sequence[Path], size: int) -> list[Path]:
    """Of a sample of the paths, those that would add most to a taught model's exemplars."""
    preprocess, readable, spots = Preprocess.for_model(model, size), [], []
    for i in progress(torch.randperm(len(paths))[:SAMPLE].tolist(), "Choosing pictures to label"):
        try:
            pixels = preprocess.whole(load_picture(paths[i]))[None].to(model.factor_token)
        except UnreadablePicture:
            continue
        _, patches, stream = model.forward_backbone(pixels)
        spots.append(spots_of(patches[0], model.tree_from(patches, stream).maps[-1][0]))
        readable.append(paths[i])
    return [readable[i] for i in most_covering(spots, model.naming.exemplars.float().cpu(), COUNT)] if spots else []
