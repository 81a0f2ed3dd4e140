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


@pytest.mark.parametrize("mode", ["hard", "softmax"])
def test_a_case_worked_out_by_hand(mode):
    """In two dimensions a layer norm gives (1, -1) or (-1, 1), so with W_q = W_k = I the logits are +-2 / sqrt(2)."""
    block = AggregationBlock(2, 2, mode).eval().requires_grad_(False)
    block.groups.copy_(torch.tensor([[10.0, 0], [0, 20]]))
    block.q.weight.copy_(torch.eye(2))
    block.k.weight.copy_(torch.eye(2))
    block.v.weight.copy_(torch.tensor([[2.0, 0], [0, 1]]))
    block.proj.weight.copy_(torch.tensor([[0.0, 1], [1, 0]]))
    tokens, assignment = block(torch.tensor([[[3.0, 1], [0, 4], [7, 1]]]))
    if mode == "hard":  # the means are (5, 1) and (0, 4); W_v doubles x, and W_o swaps x and y
        weights, merged = [[1, 0, 1], [0, 1, 0]], [[11, 10], [4, 20]]
    else:  # 1 / (1 + exp(-2 sqrt(2))) = 0.9442; the means are (9.442, 2.112) / 1.9442 and (0.558, 3.888) / 1.0558
        weights, merged = [[0.9442, 0.0558, 0.9442], [0.0558, 0.9442, 0.0558]], [[11.086, 9.713], [3.683, 21.057]]
    torch.testing.assert_close(assignment[0], torch.tensor(weights).float(), atol=1e-3, rtol=0)
    torch.testing.assert_close(tokens[0], torch.tensor(merged).float(), atol=2e-3, rtol=0)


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
