import pytest
import torch
import torch.nn.functional as F

from xtra_timm import XtraError
from xtra_timm.layers import AggregationBlock

MODES = ("hard", "gumbel", "softmax")


def random_block(mode, groups=4):
    block = AggregationBlock(16, groups, mode)
    for parameter in block.parameters():
        parameter.data.normal_(std=0.5)
    return block


@pytest.mark.parametrize("mode", MODES)
def test_matches_equations_12_to_14(mode):
    block, x = random_block(mode).eval(), torch.randn(3, 7, 16)
    out = block(x)
    for b in range(3):
        weights = (block.q(block.norm_groups(block.groups[0])) @ block.k(block.norm_tokens(x[b])).T / 4).softmax(dim=0)
        if mode == "hard":
            weights = F.one_hot(weights.argmax(dim=0), 4).T.float()
        torch.testing.assert_close(out.assignment[b], weights)
        for i in range(4):
            merged = sum(weights[i, j] * block.v(x[b, j]) for j in range(7)) / max(weights[i].sum(), 1)
            torch.testing.assert_close(out.tokens[b, i], block.groups[0, i] + block.proj(merged), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("mode", MODES)
def test_order_of_tokens_does_not_matter(mode):
    block, x = random_block(mode).eval(), torch.randn(2, 9, 16)
    torch.testing.assert_close(block(x).tokens, block(x[:, torch.randperm(9)]).tokens, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("mode", MODES)
def test_noise_only_in_gumbel_training(mode):
    block, x = AggregationBlock(16, 4, mode), torch.randn(8, 9, 16)
    assert torch.equal(block(x).tokens, block(x).tokens) == (mode == "softmax")
    assert torch.equal(block.eval()(x).tokens, block(x).tokens)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_empty_groups_give_finite_modest_gradients(dtype):
    block = AggregationBlock(16, 12, dtype=dtype)
    out = block(torch.randn(64, 3, 16, dtype=dtype))
    assert set(out.assignment.flatten().tolist()) == {0.0, 1.0}
    assert (out.assignment.sum(dim=2) == 0).any()
    out.tokens.float().square().mean().backward()
    assert all(parameter.grad.float().norm() < 100 for parameter in block.parameters())
    assert block.q.weight.grad.abs().sum() > 0  # through the straight-through estimator


def test_unknown_mode():
    with pytest.raises(XtraError, match="hard, gumbel, softmax"):
        AggregationBlock(16, 4, "soft")
