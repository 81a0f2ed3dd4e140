"""The paper's toy experiment (Appendix A, Table 8): does MVC recover known factors from their mixtures?"""

import numpy as np
import torch
import torch.nn.functional as F
from common import Results, arguments
from scipy.optimize import linear_sum_assignment

from xtra_timm.losses import volume_loss

FACTORS, DIM, POINTS = 4, 32, 500


def make_data(seed: int, cosine: float) -> tuple[torch.Tensor, torch.Tensor]:
    """True factors `[M, D]` with the given cosine between any two, and noisy mixtures `[N, D]` of them."""
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(DIM, FACTORS)))[0].T
    factors = np.linalg.cholesky((1 - cosine) * np.eye(FACTORS) + cosine) @ basis
    weights = rng.dirichlet([0.3] * FACTORS, POINTS)
    weights[: 10 * FACTORS] = 0.02 * weights[: 10 * FACTORS] + 0.98 * np.eye(FACTORS).repeat(10, axis=0)
    return torch.tensor(factors), torch.tensor(weights @ factors + rng.normal(scale=0.005, size=(POINTS, DIM)))


def onto_simplex(rows: torch.Tensor) -> torch.Tensor:
    """The nearest rows that are non-negative and sum to 1."""
    excess = (rows.sort(dim=1, descending=True).values.cumsum(dim=1) - 1) / torch.arange(1, rows.shape[1] + 1)
    return (rows - excess.amax(dim=1, keepdim=True)).clamp(min=0)


def recover(points: torch.Tensor, mvc: float) -> torch.Tensor:
    factors = torch.linalg.svd(points, full_matrices=False).Vh[:FACTORS]
    factors = (factors * (points @ factors.T).sum(dim=0).sign()[:, None]).requires_grad_()
    for step in range(2000):
        weights = onto_simplex(points @ torch.linalg.pinv(factors.detach()))
        loss = (points - weights @ factors).square().sum() / POINTS + mvc * volume_loss(factors, normalize=False)
        factors.data -= 0.05 * 0.8 ** (step // 300) * torch.autograd.grad(loss, factors)[0]
    return factors.detach()


def recovery_error(found: torch.Tensor, truth: torch.Tensor) -> float:
    """Eq. 11."""
    cosines = (F.normalize(found, dim=1) @ truth.T).abs().numpy()
    return float(1 - cosines[linear_sum_assignment(cosines, maximize=True)].mean())


if __name__ == "__main__":
    results = Results("toy", arguments(__doc__, data=False).parse_args().fresh)
    for kind, cosine in (("orthonormal", 0.0), ("correlated", 0.75)):
        for name, mvc in (("with MVC", 1.0), ("without MVC", 0.0)):
            if results.lacks(key := f"{kind}, {name}"):
                cases = (make_data(seed, cosine) for seed in range(5))
                errors = [recovery_error(recover(points, mvc), truth) for truth, points in cases]
                results[key] = {"mean": float(np.mean(errors)), "seeds": errors}
