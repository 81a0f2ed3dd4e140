import numpy as np
import pytest
import torch

from xtra_timm.vct.bottleneck import dependence_loss, rate_loss, spread_loss


def test_they_match_plain_references():
    concepts = torch.randn(12, 3, 5)
    covariances = [np.cov(slot.T, bias=True) for slot in concepts.unbind(1)]
    rates = [np.log1p(np.linalg.eigvalsh(c) / 0.3**2).sum() / 2 for c in covariances]
    assert rate_loss(concepts, 0.3).item() == pytest.approx(np.square(rates).sum(), rel=1e-4)
    assert spread_loss(concepts).item() == pytest.approx(np.mean([c.trace() ** 0.5 for c in covariances]), rel=1e-4)


def test_a_repeat_costs_more_and_so_does_sharing_a_slot():
    first, second = torch.randn(2, 64)
    apart, repeated, shared = torch.zeros(3, 64, 3, 2)
    apart[:, 0, 0], apart[:, 1, 0] = first, second
    repeated[:, 0, 0], repeated[:, 1, 0], repeated[:, 2, 0] = first, second / 2**0.5, second / 2**0.5
    shared[:, 0, 0], shared[:, 0, 1] = first, second
    assert spread_loss(apart) < spread_loss(repeated)
    assert rate_loss(apart, 0.3) < rate_loss(shared, 0.3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_constant_concepts_cost_nothing(dtype):
    concepts = torch.ones(4, 3, 5, dtype=dtype, requires_grad=True)
    loss = spread_loss(concepts) + rate_loss(concepts, 0.3) + dependence_loss(concepts, 0.3)
    loss.backward()
    assert loss < 1e-3 and (concepts.grad == 0).all()


def test_dependence_is_one_for_a_repeat_in_any_form_and_none_on_average_without():
    first = 100 * torch.randn(64, 2)
    turned = 3 * first.flip(1) + 7
    assert dependence_loss(torch.stack([first, turned], dim=1), 0.3) == pytest.approx(1, abs=1e-3)
    assert dependence_loss(torch.stack([first, first.abs()], dim=1), 0.3) > 0.08  # which is uncorrelated
    assert dependence_loss(torch.stack([first, 1e-5 * first], dim=1), 0.3) < 0.01
    assert abs(np.mean([dependence_loss(100 * torch.randn(8, 2, 3), 0.3) for _ in range(400)])) < 0.03
