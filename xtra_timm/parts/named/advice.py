"""Which pictures are most worth labelling next."""

from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F

from ...errors import UnreadablePicture
from ...io.pictures import load_picture
from ...io.preprocess import Preprocess
from ...io.progress import progress
from ...models.xtra_vit import XtraVisionTransformer

SAMPLE = 24
COUNT = 3
SPOTS = 256  # of each picture


def worth_labelling(model: XtraVisionTransformer, paths: Sequence[Path], size: int) -> list[Path]:
    """Of a sample of the paths, those whose patches would best cover what the exemplars do not.

    Each choice counts as covered for the next, so the pictures differ from one another. A lone oddity covers only
    itself, and loses to a picture of a common view that no label shows yet.
    """
    preprocess, readable, spots = Preprocess.for_model(model, size), [], []
    for i in progress(torch.randperm(len(paths))[:SAMPLE].tolist(), "Choosing pictures to label"):
        try:
            pixels = preprocess.whole(load_picture(paths[i]))[None].to(model.factor_token)
        except UnreadablePicture:
            continue
        _, patches, stream = model.forward_backbone(pixels)
        on_object = 1 - model.tree_from(patches, stream).maps[-1][0, 0].flatten().float().cpu()
        rows = torch.multinomial(on_object.square() + 1e-6, SPOTS, replacement=True)
        spots.append(F.normalize(patches[0].flatten(0, 1).float().cpu()[rows], dim=1))
        readable.append(paths[i])
    if not readable:
        return []
    everything = torch.cat(spots)
    covered = (everything @ model.naming.exemplars.float().cpu().T).amax(dim=1)
    covers = torch.stack([(everything @ some.T).amax(dim=1) for some in spots])
    chosen: list[int] = []
    for _ in range(min(COUNT, len(readable))):
        gains = (covers - covered).clamp(min=0).sum(dim=1)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = torch.maximum(covered, covers[chosen[-1]])
    return [readable[i] for i in chosen]
