"""k-means on unit vectors."""

import torch
import torch.nn.functional as F
from torch import Tensor


def _seed_centres(points: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """k-means++."""
    centres, distances = [], torch.full((len(points),), 4.0)
    for _ in range(count):
        centres.append(points[int(torch.multinomial(distances + 1e-9, 1, generator=generator))])
        distances = torch.minimum(distances, (2 - 2 * points @ centres[-1]).clamp(min=0))
    return torch.stack(centres)


def closeness(points: Tensor, centres: Tensor) -> Tensor:
    """`[..., K]`: highest for the nearest centre. For unit points it is half of one minus the squared distance."""
    return points @ centres.T - centres.square().sum(dim=1) / 2


def kmeans(points: Tensor, count: int, starts: int, seed: int = 0, steps: int = 100) -> Tensor:
    """Centres `[count, D]` of the unit vectors `[n, D]`: the best of several starts, by inertia."""
    generator = torch.Generator().manual_seed(seed)
    results = []
    for _ in range(starts):
        centres, previous = _seed_centres(points, count, generator), -torch.inf
        for _ in range(steps):
            values, labels = closeness(points, centres).max(dim=1)
            score = float(values.mean())
            if score - previous < 1e-6:
                break
            members, previous = F.one_hot(labels, count).to(points.dtype), score
            sizes = members.sum(dim=0)[:, None]
            centres = torch.where(sizes > 0, members.T @ points / sizes.clamp(min=1), centres)
        results.append((score, centres))
    return max(results, key=lambda result: result[0])[1]
