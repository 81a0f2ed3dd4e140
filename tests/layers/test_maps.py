import pytest
import torch

from xtra_timm.layers.attention import Beside, OneWayAttention
from xtra_timm.layers.readout import orthonormalize


@pytest.mark.parametrize("fused", [True, False])
def test_one_way_attention_is_masked_attention(fused):
    from timm.layers import Attention

    ours, theirs, x = OneWayAttention(16, 2, qkv_bias=True), Attention(16, 2, qkv_bias=True), torch.randn(2, 9, 16)
    theirs.load_state_dict(ours.state_dict())
    ours.fused_attn = fused
    mask = torch.zeros(9, 9)
    mask[:6, 6:] = -torch.inf
    beside, expected = Beside([x[:, 6:]], False, 0, 0), theirs(x, attn_mask=mask)
    torch.testing.assert_close(torch.cat([ours(x[:, :6], beside=beside), *beside.tokens], dim=1), expected)
    torch.testing.assert_close(ours(x, attn_mask=mask), expected)


def test_orthonormalize_is_the_polar_factor():
    rows = torch.randn(5, 8, 32) * torch.logspace(0, -2, 8)[:, None]
    u, _, vh = torch.linalg.svd(rows, full_matrices=False)
    torch.testing.assert_close(orthonormalize(rows), u @ vh, atol=1e-3, rtol=0)
