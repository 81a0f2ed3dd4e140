"""One object's mask holds the same pixels, in whatever form it is given."""

import io

import numpy as np
import pytest
import torch
from helpers import figure
from PIL import Image
from scipy import ndimage

from xtra_timm.parts.window import find_window

PHOTO, LABELS = figure(0)[0], np.array(figure(0)[1])


def pixels(mask):
    window, whole = find_window(PHOTO.size, None, mask), np.zeros(LABELS.shape, bool)
    left, top, right, bottom = window.box
    whole[top:bottom, left:right] = window.inside
    return whole


@pytest.mark.parametrize("seed", range(12))
def test_a_soft_mask_is_cut_at_a_half(seed):
    rng = np.random.default_rng(seed)
    low, high = rng.integers(0, 30), rng.integers(180, 256)
    soft = (low + (high - low) * ndimage.gaussian_filter(1.0 * (LABELS > 0), seed % 4)).round().astype(np.uint8)
    arrays = [soft, soft / 255, soft.astype(int), soft.astype(np.float32), soft.astype(np.uint16) * 257]
    images = [Image.fromarray(soft).convert(mode) for mode in ("L", "RGB", "RGBA", "P", "I", "F")]
    for form in (*arrays, *images, Image.fromarray(arrays[-1]), torch.from_numpy(soft)[None]):
        assert np.array_equal(pixels(form), soft > 127)


def test_a_hard_mask_is_all_that_is_not_zero():
    palette = Image.fromarray(LABELS)
    palette.putpalette([255, 255, 255, 200, 0, 0, 0, 0, 200])
    coloured = Image.fromarray(np.array([(0, 0, 0), (64, 0, 0), (0, 255, 0)], np.uint8)[LABELS])
    for form in (LABELS, LABELS > 0, 1.0 * LABELS, 100 * (LABELS > 0), 1000 * (LABELS > 0), palette, coloured):
        assert np.array_equal(pixels(form), LABELS > 0)


def test_a_cut_out_keeps_its_dark_pixels():
    for mode in ("RGB", "L"):
        cut_out = PHOTO.convert(mode)
        cut_out.paste("black", (25, 15, 35, 30))
        cut_out.putalpha(Image.fromarray(255 * np.sign(LABELS)))
        assert np.array_equal(pixels(cut_out), LABELS > 0)


def test_a_jpegs_noise_is_no_paint():
    file = io.BytesIO()
    Image.fromarray(np.array([(0, 0, 0), (255, 250, 240)], np.uint8)[np.sign(LABELS)]).save(file, "JPEG", quality=85)
    assert np.array_equal(pixels(Image.open(file)), LABELS > 0)
