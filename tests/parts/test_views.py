import numpy as np
import torch
import torch.nn.functional as F
from helpers import save, tiny
from PIL import Image

from xtra_timm.parts.fitting.views import sample_at, view_cache


def test_a_mirrored_views_patches_lie_where_it_says(tmp_path, monkeypatch):
    """Red rises to the right and green downwards, and the backbone is replaced by each patch's mean colour."""
    y, x = np.mgrid[:192, :256]
    colours = np.stack([x, y, 0 * x], axis=2).astype(np.uint8)
    model = tiny()
    model.pretrained_cfg.update(mean=(0, 0, 0), std=(1 / 255,) * 3)
    monkeypatch.setattr(model, "forward_patches", lambda pixels: (None, F.avg_pool2d(pixels, 16).permute(0, 2, 3, 1)))
    view = view_cache(tmp_path, model, 96)[save(Image.fromarray(colours), tmp_path / "ramp.png")]
    seen = view["patches"].float()
    assert (seen[:, 0, 0] > seen[:, -1, 0] + 100).all()  # it is mirrored
    expected = sample_at(torch.from_numpy(colours).permute(2, 0, 1).float(), view["places"])
    torch.testing.assert_close(seen.flatten(0, 1), expected, atol=1, rtol=0)
