"""Learning which patches belong to the object, from the habit of photographers to centre it."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ...layers.mixing import MixingHead, affinity
from ...losses.unmixing import centre_prior
from .grids import KEPT_GRIDS, Grids

ROUNDS = 4
RIDGE = 6e-3  # strong, so that the probe finds "object" and not "near the centre"
SPREAD = 2.2  # sharpness x the deviation of a picture's patch cosines; it makes DINOv2-B's sharpness about 10


def above_average(scores: Tensor) -> Tensor:
    """The object is what scores well above its picture's mean."""
    return 3 * (scores - scores.mean()) / (scores.std(correction=0) + 1e-6) - 0.6


def above_gap(scores: Tensor) -> Tensor:
    """The object is the higher of its picture's two clusters of scores, whatever its size."""
    threshold = scores.mean()
    for _ in range(5):
        high = scores > threshold
        if high.all() or not high.any():
            break
        threshold = (scores[high].mean() + scores[~high].mean()) / 2
    return 3 * (scores - threshold) / (scores.std(correction=0) + 1e-6) - 0.15


def above_zero(scores: Tensor) -> Tensor:
    """The object is what the probe says that it is, though that be the whole picture."""
    return 5 * scores + 0.3


def fit_sharpness(head: MixingHead, grids: Grids, paths: Sequence[Path]) -> None:
    sample = (grid.flatten(0, 1) for grid in grids.each_thin(paths[:64], "Similarity"))
    deviation = torch.stack([(unit @ unit.T).std(correction=0) for unit in sample]).mean()
    head.log_sharpness.copy_((SPREAD / deviation.clamp(min=1e-3)).log())


def fit_foreground(
    head: MixingHead,
    grids: Grids,
    paths: Sequence[Path],
    probe: Tensor | None = None,
    rule: Callable[[Tensor], Tensor] = above_average,
) -> Tensor:
    """Set the head's objectness, and return it as a probe `[D + 1]`.

    A ridge regression on all pictures' patches learns a centre prior, unless given a `probe` to start from. It then
    learns its own predictions, each time averaged over similar patches and made nearly binary by the `rule`. What the
    pictures share survives; each one's accidents do not.
    """
    dim, rounds = head.proj.in_features + 1, ROUNDS + (probe is None)
    covariance = RIDGE * len(paths) * torch.eye(dim, device=head.prototypes.device)
    kept: dict[int, Tensor] = {}  # the affinities, which are most of a round's work
    for number in range(rounds):
        moment = covariance.new_zeros(dim)
        for i, grid in enumerate(grids.each_thin(paths, f"Object, round {number + 1} of {rounds}")):
            unit = grid.flatten(0, 1)
            similar = kept[i] if i in kept else affinity(unit, head.log_sharpness.exp())
            if i < KEPT_GRIDS and similar.numel() <= unit.numel():  # a panorama's would fill the memory
                kept[i] = similar
            inputs = F.pad(unit, (0, 1), value=1.0)
            if number == 0:
                covariance.addmm_(inputs.T, inputs, alpha=1 / len(inputs))
            if probe is None:
                target = centre_prior(grid.shape[0], grid.shape[1], similar[None])[0]
            else:
                target = torch.tanh(rule(similar @ (similar @ (inputs @ probe.to(inputs)))))
            moment += inputs.T @ target / len(inputs)
        probe = torch.linalg.solve(covariance, moment)
    assert probe is not None
    head.proj.weight[0], head.proj.bias[0] = probe[:-1], probe[-1]
    return probe
