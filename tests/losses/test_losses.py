import math

import pytest
import torch
import torch.nn.functional as F

from xtra_timm import XtraError
from xtra_timm.losses import factor_loss, info_nce_loss, volume_loss


def unit(x):
    return x / x.norm(dim=-1, keepdim=True)


def mixture():
    return torch.randn(3, 6, 10), torch.randn(3, 4, 10), torch.randn(3, 4, 2, 3).softmax(dim=1)


def test_info_nce_is_equations_8_and_9():
    student, teacher = torch.randn(2, 5, 7)

    def direction(a, b):
        scores = [[math.exp(float(unit(u) @ unit(v)) / 0.2) for v in b] for u in a]
        return -sum(math.log(row[i] / sum(row)) for i, row in enumerate(scores)) / 5

    expected = direction(student, teacher) + direction(teacher, student)
    assert float(info_nce_loss(student, teacher, 0.2)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("form", ["log", "smooth_l1"])
def test_factor_loss_is_equation_3(form):
    patches, factors, maps = mixture()
    total = 0
    for p, f, w in zip(unit(patches), unit(factors), maps.flatten(2)):
        errors = torch.stack([p[i] - sum(w[k, i] * f[k] for k in range(4)) for i in range(6)])
        huber = torch.where(errors.abs() < 1, errors**2 / 2, errors.abs() - 0.5)
        total += 0.5 * math.log((errors**2).sum() / 6 + 1e-6) if form == "log" else huber.sum() / 6
    assert float(factor_loss(patches, factors, maps, form)) == pytest.approx(float(total) / 3, abs=1e-5)


def test_patches_are_only_targets():
    patches, factors, maps = (x.requires_grad_() for x in mixture())
    factor_loss(patches, factors, maps).backward()
    assert patches.grad is None and factors.grad.any() and maps.grad.any()


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize(
    ("form", "of_singular_values"),
    [
        ("orthogonality", lambda s: (s**2 - 1) ** 2),
        ("svd", lambda s: s**2),
        ("logdet", lambda s: (s**2 + 1e-4).log()),
    ],
)
def test_volume_forms(form, of_singular_values, normalize):
    factors = torch.randn(3, 4, 10)
    expected = of_singular_values(torch.linalg.svdvals(unit(factors) if normalize else factors)).sum(dim=1).mean()
    torch.testing.assert_close(volume_loss(factors, form, normalize), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("form", ["orthogonality", "svd", "logdet"])
def test_collapse_has_a_finite_gradient(form):
    factors = torch.ones(2, 4, 10, requires_grad=True)
    volume_loss(factors, form).backward()
    assert factors.grad.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_and_autocast_change_nothing(dtype):
    inputs = [(300 * torch.randn(2, 500, 64)).to(dtype), torch.randn(2, 8, 64).to(dtype)]
    inputs.append(F.softmax(torch.randn(2, 8, 500), dim=1).to(dtype))

    def losses(p, f, w):
        return torch.stack([factor_loss(p, f, w), volume_loss(f), info_nce_loss(p[0], p[1])])

    with torch.autocast("cpu", dtype):
        half = losses(*inputs)
    assert torch.equal(half, losses(*(x.float() for x in inputs)))


def test_bad_input():
    patches, factors, maps = mixture()
    with pytest.raises(XtraError, match="do not fit"):
        factor_loss(patches, factors, maps.transpose(1, 3))
    with pytest.raises(XtraError, match="logdet"):
        volume_loss(factors, "gram")
    with pytest.raises(XtraError, match=r"\[B, D\]"):
        info_nce_loss(patches[0], factors[0])
