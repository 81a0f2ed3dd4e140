import pytest
import torch
import torch.nn.functional as F

from xtra_timm.parts import grids, levels


@pytest.mark.parametrize("size", [(1, 1), (37, 53), (5, 200)])
def test_strips_equal_one_bilinear_resize(size, monkeypatch):
    monkeypatch.setattr(grids, "_STRIP_VALUES", 1000)
    scores = torch.rand(5, 6, 9)
    expected = F.interpolate(scores[None], size, mode="bilinear")[0].argmax(dim=0)
    assert torch.equal(grids.enlarged_argmax(scores, *size).long(), expected)


def test_a_halo_snaps_to_the_objects_edge():
    colours, maps = torch.zeros(3, 64, 64), torch.full((2, 16, 16), 0.2)
    colours[:, 18:46, 18:46] = 1
    maps[1, 4:12, 4:12] = 0.8  # two cells too wide on every side
    maps[0] = 1 - maps[1]
    truth = colours[0].long()
    plain = (grids.enlarged_argmax(maps, 64, 64) != truth).sum()
    assert (levels.snap_to_edges(maps, colours).argmax(dim=0) != truth).sum() < plain / 10


@pytest.mark.parametrize("seed", range(6))
def test_skipping_settled_pixels_changes_no_label_at_any_level(seed, monkeypatch):
    torch.manual_seed(seed)
    monkeypatch.setattr(grids, "_STRIP_VALUES", 5000 << seed)
    size = torch.randint(1, 150, (2,)).tolist()
    coarse, fine, parents = torch.rand(3, 12, 8), torch.rand(7, 3, 2), torch.tensor([0, 1, 1, 2, 2, 2, 1])
    above, enlarged = (F.interpolate(scores[None], size, mode="bilinear")[0] for scores in (coarse, fine))
    expected = enlarged.masked_fill(parents[:, None, None] != above.argmax(dim=0), -1).argmax(dim=0)
    assert (grids.nested_labels([fine, coarse], [parents], *size) != expected).sum() <= 1  # a tie may round either way
