import math

import pytest
import torch
import torch.nn.functional as F

from xtra_timm import XtraError
from xtra_timm.losses import factor_loss, info_nce_loss, maps_loss, volume_loss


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


def levels(side=2):
    return [(3 * torch.randn(2, count, side, side)).softmax(dim=1) for count in (6, 3)]


@pytest.mark.parametrize("share", [0, 0.1])
def test_maps_loss_is_the_mean_divergence_over_levels_and_patches(share):
    student, teacher, means = levels(), levels(), []
    for ours, theirs in zip(student, teacher):
        ours, theirs = ((1 - share) * maps + share / maps.shape[1] for maps in (ours, theirs))
        pairs = zip(ours.movedim(1, 3).flatten(0, 2).tolist(), theirs.movedim(1, 3).flatten(0, 2).tolist())
        means.append(sum(t * math.log(t / s) for own, wanted in pairs for s, t in zip(own, wanted)) / 8)
    assert float(maps_loss(student, teacher, smoothing=share)) == pytest.approx(sum(means) / 2, rel=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_maps_loss_is_least_at_the_teachers_maps_on_any_grid(seed):
    torch.manual_seed(seed)
    flat = levels(1)
    student, teacher = ([level.expand(-1, -1, *grid) for level in flat] for grid in torch.randint(1, 9, (2, 2)))
    assert float(maps_loss(student, teacher)) == pytest.approx(0, abs=1e-5)
    assert maps_loss([level.roll(1, dims=1) for level in student], teacher) > 0.01  # it tells the parts' identity


def test_an_empty_map_has_a_bounded_gradient_and_the_teacher_none():
    student, teacher = (F.one_hot(torch.tensor([[[k]]]), 3).movedim(3, 1).float().requires_grad_() for k in (0, 1))
    maps_loss([student], [teacher]).backward()
    assert -30 < student.grad[0, 1] < 0 and teacher.grad is None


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
        maps = maps_loss([w[..., None]], [w.flip(0)[..., None]])
        return torch.stack([factor_loss(p, f, w), volume_loss(f), info_nce_loss(p[0], p[1]), maps])

    with torch.autocast("cpu", dtype):
        half = losses(*inputs)
    assert torch.equal(half, losses(*(x.float() for x in inputs)))


def test_bad_input():
    patches, factors, maps = mixture()
    with pytest.raises(XtraError, match="do not fit"):
        factor_loss(patches, factors, maps.transpose(1, 3))
    with pytest.raises(XtraError, match="same levels"):
        maps_loss(levels(), levels()[::-1])
    with pytest.raises(XtraError, match="logdet"):
        volume_loss(factors, "gram")
    with pytest.raises(XtraError, match=r"\[B, D\]"):
        info_nce_loss(patches[0], factors[0])
