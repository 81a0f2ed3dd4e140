import pytest
import torch
import torch.nn.functional as F

from xtra_timm.layers import upsample
from xtra_timm.layers.attention import OneWayAttention
from xtra_timm.layers.readout import orthonormalize


@pytest.mark.parametrize("fused", [True, False])
def test_one_way_attention_is_masked_attention(fused):
    from timm.layers import Attention

    ours, theirs, x = OneWayAttention(16, 2, qkv_bias=True), Attention(16, 2, qkv_bias=True), torch.randn(2, 9, 16)
    theirs.load_state_dict(ours.state_dict())
    ours.fused_attn = fused
    mask = torch.zeros(9, 9)
    mask[:6, 6:] = -torch.inf
    torch.testing.assert_close(ours(x, 3), theirs(x, attn_mask=mask))


def test_orthonormalize_is_the_polar_factor():
    rows = torch.randn(5, 8, 32) * torch.logspace(0, -2, 8)[:, None]
    u, _, vh = torch.linalg.svd(rows, full_matrices=False)
    torch.testing.assert_close(orthonormalize(rows), u @ vh, atol=1e-3, rtol=0)


@pytest.mark.parametrize("size", [(1, 1), (37, 53), (5, 200)])
def test_strips_equal_one_bilinear_resize(size, monkeypatch):
    monkeypatch.setattr(upsample, "_STRIP_VALUES", 1000)
    scores = torch.rand(5, 6, 9)
    expected = F.interpolate(scores[None], size, mode="bilinear")[0].argmax(dim=0)
    assert torch.equal(upsample.strongest(scores, *size).long(), expected)


def test_a_halo_snaps_to_the_objects_edge():
    colours, maps = torch.zeros(3, 64, 64), torch.full((2, 16, 16), 0.2)
    colours[:, 18:46, 18:46] = 1
    maps[1, 4:12, 4:12] = 0.8  # two cells too wide on every side
    maps[0] = 1 - maps[1]
    truth = colours[0].long()
    plain = (upsample.strongest(maps, 64, 64) != truth).sum()
    assert (upsample.snap_to_edges(maps, colours).argmax(dim=0) != truth).sum() < plain / 10
