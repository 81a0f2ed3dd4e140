"""Like things on a plain ground are counted rightly, and measured within 3%."""

import numpy as np
import pytest
from helpers import SMALL
from PIL import ImageDraw
from trays import KINDS, tray

from xtra_timm import PartPredictor
from xtra_timm.defaults import DEFAULT_MODEL
from xtra_timm.parts.measuring import measure
from xtra_timm.parts.regions import each_value


def assert_measured(parts, things):
    numbers = parts.object_labels
    shapes = {number: measure(mask, box, numbers.shape[::-1]) for number, box, mask in each_value(numbers)}
    assert sorted(numbers[thing.centre[::-1]] for thing in things) == list(shapes)
    for thing in things:
        shape = shapes[numbers[thing.centre[::-1]]]
        expected = thing.area, thing.length or shape.length, thing.width or shape.width
        assert (shape.area, shape.length, shape.width) == pytest.approx(expected, rel=0.03)


@pytest.fixture(scope="module")
def predict(small):
    return PartPredictor(small, 128)


@pytest.mark.parametrize("seed", range(12))
def test_any_kind_and_count(predict, seed):
    picture, things = tray(seed, (1, 2, 3, 4, 9)[seed % 5], KINDS[seed // 2 - 1])
    assert_measured(predict(picture), things)


def test_two_hundred(lively_name):
    picture, things = tray(1, 200, "coin")
    assert_measured(PartPredictor(lively_name, 64)(picture), things)


@pytest.mark.parametrize(
    ("name", "fast"), [(f"{SMALL}.dinov2_v1", False), (f"{SMALL}_joint", False), (DEFAULT_MODEL, True)]
)
def test_other_models(name, fast):
    picture, things = tray(3, 6, "seed")
    assert_measured(PartPredictor(name, 128, fast=fast)(picture), things)


def test_a_ruler_is_not_counted(small):
    picture, things = tray(0, 10, "seed")
    left, top = picture.width // 2 + 30, picture.height - 150
    draw = ImageDraw.Draw(picture)
    draw.rectangle((left, top, left + 300, top + 50), "white", "black", 2)
    for x in range(left, left + 300, 10):
        draw.line((x, top, x, top + 25), "black", 2)
    parts = PartPredictor(small)(picture)
    assert_measured(parts, things)
    assert not np.any(parts.labels[top : top + 50, left : left + 300])
