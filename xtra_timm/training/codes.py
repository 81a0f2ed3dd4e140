"""Part codes: the directions in feature space that tell an object's parts apart.

On plain patches, Eq. 3 spends its factors on species and on places in the frame. A part is what varies within one
object, and neither between objects nor with the place. The directions with the best ratio of the one variance to the
others solve a generalised eigenproblem.
"""

import scipy.linalg
import torch
import torch.nn.functional as F
from torch import Tensor, nn

BETWEEN_OBJECTS, BETWEEN_PLACES, SHRINKAGE = 0.5, 0.6, 0.2  # the weights of the unwanted variances
PLACES = 6  # a side of the grid of places
MEMORY = 0.995  # of the moments, from one batch to the next
REFRESH = 50  # batches, between solutions once training is under way
SPOTS = 40  # of each picture's patches, that the moments take


class PartCodes(nn.Module):
    """Follows the moments of the batches that it sees. It has no parameters."""

    within: Tensor
    between: Tensor
    mean: Tensor
    places: Tensor
    directions: Tensor

    def __init__(self, dim: int, width: int) -> None:
        super().__init__()
        shapes = {"within": (dim, dim), "between": (dim, dim), "mean": (dim,), "places": (PLACES**2, dim)}
        for name, shape in (shapes | {"directions": (dim, min(width, dim))}).items():
            self.register_buffer(name, torch.zeros(shape))
        self.batches = 0

    def get_extra_state(self) -> int:
        return self.batches

    def set_extra_state(self, state: int) -> None:
        self.batches = state

    def _solve(self) -> None:
        between = self.between - self.mean.outer(self.mean)
        unwanted = BETWEEN_OBJECTS * between + BETWEEN_PLACES * torch.cov(self.places.T)
        floor = (SHRINKAGE * self.within.diagonal().mean() + 1e-6) * torch.eye(len(between), device=between.device)
        vectors = scipy.linalg.eigh(self.within.cpu().double(), (unwanted + floor).cpu().double())[1]
        self.directions.copy_(torch.from_numpy(vectors[:, -self.directions.shape[1] :].copy()))

    def _follow(self, centred: Tensor, inside: Tensor, means: Tensor, grid: tuple[int, int]) -> None:
        self.batches += 1
        count, weights = self.batches, inside[:, :, None] / inside.sum(dim=1)[:, None, None].clamp(min=1e-6)
        step = max(1, centred.shape[1] // SPOTS) | 1
        spots = (weights.sqrt() * centred)[:, count % step :: step].flatten(0, 1)
        sums = (inside[:, :, None] * centred).mean(dim=0).T.unflatten(1, grid)
        places = F.adaptive_avg_pool2d(sums, PLACES) / F.adaptive_avg_pool2d(inside.mean(dim=0).view(1, *grid), PLACES)
        seen = spots.T @ spots * step / len(means), means.T @ means / len(means), means.mean(dim=0), places.flatten(1).T
        for moment, value in zip((self.within, self.between, self.mean, self.places), seen):
            moment.lerp_(torch.where(value.isfinite().all(), value, moment), max(1 - MEMORY, 1 / count))
        if count % REFRESH == 0 or count in (1, 4, 16):
            self._solve()

    @torch.no_grad()
    def forward(self, patches: Tensor, inside: Tensor, means: Tensor, grid: tuple[int, int]) -> Tensor:
        """Unit codes `[B, N, C]`, from unit patches `[B, N, D]` and their `means` `[B, D]` over the object `[B, N]`."""
        centred = patches - means[:, None]
        self._follow(centred, inside, means, grid)
        return F.normalize(centred @ self.directions, dim=2)
