"""Learning which patches belong to the object, from the habit of photographers to centre it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._progress import progress
from ...features.cache import FeatureCache
from ...layers.mixing import MixingHead, affinity

ROUNDS = 4
RIDGE = 6e-3  # strong, so that the probe finds "object" and not "near the centre"
SPREAD = 2.2  # sharpness x the deviation of a picture's patch cosines; it makes DINOv2-B's sharpness about 10


def unit_grids(cache: FeatureCache, paths: Sequence[Path], head: MixingHead, what: str) -> Iterator[Tensor]:
    """Each picture's unit-length patches `[h, w, D]`."""
    for path in progress(paths, what):
        yield F.normalize(cache[path]["patches"].to(head.prototypes), dim=2)


def _standardize(x: Tensor) -> Tensor:
    return (x - x.mean(dim=0)) / (x.std(dim=0, correction=0) + 1e-6)


def _centre_priors(rows: int, columns: int) -> Tensor:
    """`[N, 2]`: nearness to the centre, and not touching the border."""
    y, x = (((torch.arange(count) + 0.5) / count * 2 - 1).abs() for count in (rows, columns))
    inner = torch.zeros(rows, columns)
    inner[1:-1, 1:-1] = 1
    return torch.stack([-torch.maximum(y[:, None], x[None]), inner], dim=2).flatten(0, 1)


def fit_foreground(head: MixingHead, cache: FeatureCache, paths: Sequence[Path]) -> None:
    """Set the head's sharpness and objectness.

    A ridge regression on all pictures' patches learns a centre prior, and then its own predictions, each time averaged
    over similar patches and made nearly binary. What the pictures share survives; each one's accidents do not.
    """
    sample = (grid.flatten(0, 1) for grid in unit_grids(cache, paths[:64], head, "Similarity"))
    deviation = torch.stack([(unit @ unit.T).std(correction=0) for unit in sample]).mean()
    head.log_sharpness.copy_((SPREAD / deviation.clamp(min=1e-3)).log())
    dim = head.proj.in_features + 1
    covariance = RIDGE * len(paths) * torch.eye(dim, device=deviation.device)
    probe = None
    for number in range(ROUNDS + 1):
        moment = covariance.new_zeros(dim)
        for grid in unit_grids(cache, paths, head, f"Object, round {number + 1} of {ROUNDS + 1}"):
            unit = grid.flatten(0, 1)
            similar, inputs = affinity(unit, head.log_sharpness.exp()), F.pad(unit, (0, 1), value=1.0)
            if probe is None:
                covariance += inputs.T @ inputs / len(inputs)
                target = _standardize(similar @ (similar @ _centre_priors(*grid.shape[:2]).to(unit))).mean(dim=1)
            else:
                target = torch.tanh(3 * _standardize(similar @ (similar @ (inputs @ probe))) - 0.6)
            moment += inputs.T @ target / len(inputs)
        probe = torch.linalg.solve(covariance, moment)
        head.proj.weight[0], head.proj.bias[0] = probe[:-1], probe[-1]
