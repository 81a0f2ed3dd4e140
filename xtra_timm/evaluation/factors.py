"""Whether a model's factor tokens are orthogonal, and rebuild its patches."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from ..io.device import resolve_device
from ..io.pictures import load_picture
from ..io.preprocess import Preprocess
from ..io.progress import progress
from ..metrics.factors import orthogonality, residuals
from ..models.loading import ModelSource, open_model


@torch.no_grad()
def evaluate_factors(
    model: ModelSource, pictures: Sequence[Path], size: int = 224, *, device: str | torch.device | None = None
) -> dict[str, Any]:
    """Means over whole pictures.

    "residual_ratio" compares maps x factors with each picture's mean patch. "token_match" is the percentage of the
    parts that appear whose mean patch is nearer to their own token than to any other.
    """
    vit = open_model(model).as_xtra().to(resolve_device(device)).eval()
    preprocess, sums = Preprocess.for_model(vit, size), torch.zeros(5)
    for path in progress(pictures, "Factors"):
        out = vit.forward_factors(preprocess.whole(load_picture(path))[None].to(vit.factor_token))
        members = F.one_hot(out.maps[0].argmax(dim=0).flatten(), vit.num_factors).float()
        nearest = (members.T @ F.normalize(out.patches[0].float(), dim=1) @ out.factors[0].float().T).argmax(dim=1)
        present = members.any(dim=0).nonzero()[:, 0]
        values = (orthogonality(out.factors), *residuals(out.patches, out.factors, out.maps))
        sums += torch.tensor([*map(float, values), int((nearest[present] == present).sum()), len(present)])
    distance, residual, baseline, matched, parts = (sums / len(pictures)).tolist()
    return {
        "orthogonality": distance,
        "residual": residual,
        "residual_ratio": residual / baseline,
        "token_match": 100 * matched / parts,
    }
