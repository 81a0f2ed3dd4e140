import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage import measure as regions

from xtra_timm.parts.edges import CELL, object_mask, settle
from xtra_timm.parts.grids import looked_up
from xtra_timm.parts.measuring import colour_sums, measure
from xtra_timm.parts.specks import drop_specks


def beetle(side):
    """A dark disc with thin legs, on a pale and noisy ground."""
    mask = Image.new("1", (side, side))
    draw = ImageDraw.Draw(mask)
    draw.circle((side / 2, side / 2), side / 5, fill=1)
    for end in ((0.1, 0.2), (0.9, 0.3), (0.15, 0.85)):
        draw.line([side / 2, side / 2, *(side * np.array(end))], fill=1, width=side // 80)
    noise = np.random.default_rng(0).normal(0, 4, (side, side, 3))
    return Image.fromarray((np.where(np.array(mask), 40, 215)[..., None] + noise).astype(np.uint8)), np.array(mask)


@pytest.mark.parametrize("side", [200, 320, 1500])
def test_a_rim_is_removed_at_the_pictures_own_size(side):
    picture, truth = beetle(side)
    cells = np.array(Image.fromarray(truth).convert("L").resize((80, 80), Image.Resampling.BOX)) > 0
    margin = 1.3 - ndimage.distance_transform_edt(~cells).clip(0, 4) + 2 * ndimage.binary_erosion(cells, iterations=2)
    before = np.array(Image.fromarray(margin).resize((side, side), Image.Resampling.BILINEAR)) > 0
    after = object_mask(margin, picture.resize((80 * CELL,) * 2), picture, -0.2, 0.6)
    assert (before != truth).sum() > 0.25 * truth.sum() and (after != truth).sum() < 0.02 * truth.sum()


def test_colour_that_says_nothing_moves_nothing():
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 255, (160, 160, 3), np.uint8))
    margin = (10 - np.hypot(*(np.indices((40, 40)) - 19.5))).clip(-2, 2)
    disc = np.hypot(*(np.indices((160, 160)) - 79.5))
    found = object_mask(margin, picture, picture, 0, 0)
    assert found[disc < 35].all() and not found[disc > 43].any()


def test_a_border_between_parts_moves_to_a_seam():
    cells = np.full((20, 20, 3), 50, np.uint8)
    cells[:, 10:] = 120
    first = (torch.arange(20) < 9).float().expand(20, 20)
    shares = settle(torch.stack([first, 1 - first]), Image.fromarray(cells), np.ones((20, 20), bool))
    assert (shares.argmax(dim=0) == (torch.arange(20) >= 10)).all() and torch.allclose(shares.sum(dim=0), first * 0 + 1)


@pytest.mark.parametrize("seed", range(5))
def test_specks_go_and_nothing_else_changes(seed):
    rng = np.random.default_rng(seed)
    labels = ndimage.gaussian_filter(rng.normal(size=(4, 50, 60)), (0, 1.5, 1.5)).argmax(axis=0).astype(np.uint8)

    def areas(values):
        pieces = regions.label(values, background=-1)
        return np.bincount(pieces.ravel())[pieces]

    cleaned = labels.copy()
    drop_specks(cleaned, 12)
    assert areas(labels).min() < 12 <= areas(cleaned).min() and (cleaned == labels)[areas(labels) >= 12].all()
    nested = labels.copy()
    drop_specks(nested, 12, labels // 2)
    assert np.array_equal(nested // 2, labels // 2) and (nested != labels).any()


@pytest.mark.parametrize("angle", [0, 30, 90, 135])
def test_a_turned_bar_measures_the_same(angle):
    bar = Image.new("1", (400, 400))
    bar.paste(1, (100, 180, 300, 220))
    bar = bar.rotate(angle)
    found = measure(np.array(bar.crop(bar.getbbox())) > 0, bar.getbbox(), bar.size)
    assert (found.area, found.length, found.width) == pytest.approx((8000, 200, 40), rel=0.03)
    assert found.angle == pytest.approx(angle, abs=0.3) and found.centre == pytest.approx((200, 200), abs=0.3)
    assert found.pieces == 1 and not found.touches_frame


@pytest.mark.parametrize("angle", [0, 7, 20, 45, 61])
def test_a_square_is_square_at_any_angle(angle):
    square = Image.new("L", (800, 800))
    square.paste(255, (200, 200, 600, 600))
    mask = np.array(square.rotate(angle).reduce(4)) > 127
    found = measure(mask, (0, 0, 200, 200), (200, 200))
    assert (found.length, found.width) == pytest.approx((100, 100), abs=0.8)
    assert (found.angle - angle + 45) % 90 - 45 == pytest.approx(0, abs=0.5)


def test_a_part_is_measured_along_its_object_and_without_strays():
    mask = np.zeros((300, 100), bool)
    mask[10:50, 10:90] = mask[280:290, 40:60] = True
    mask[:, 49:51] = False  # a seam
    found = measure(mask, (0, 0, 100, 300), (100, 300), angle=90)
    assert (found.length, found.width) == pytest.approx((40, 80), abs=0.1)
    assert (found.pieces, found.stray_area, found.area) == (4, 180, 3300)


def test_pieces_frame_and_colours():
    found = measure(np.array([[True, False, True]]), (2, 4, 5, 5), (5, 9))
    assert found == (2, pytest.approx(3), pytest.approx(1), pytest.approx(3), 0.0, (3.5, 4.5), 2, 0, True)
    picture = Image.fromarray(np.arange(12, dtype=np.uint8).reshape(1, 4, 3))
    sums = colour_sums(picture, np.array([[2, 0, 2, 2]], np.uint8), np.array([[1, 0, 3, 3]], np.uint8))
    assert sums.tolist() == [[1, 2, 0, 1, 2], [3, 2, 15, 17, 19]]


@pytest.mark.parametrize("shape", [(7,), (0,), (3, 5), (0, 5), (2, 4, 3), (2, 4, 5)])
def test_looking_up_keeps_any_shape(shape):
    rng = np.random.default_rng(0)
    table, labels = rng.integers(256, size=9, dtype=np.uint8), rng.integers(9, size=shape, dtype=np.uint8)
    np.testing.assert_array_equal(looked_up(table, labels), table[labels], strict=True)
