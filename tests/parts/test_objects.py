"""Objects, with the shipped small model on the docs' photos, and with a stand-in for the rest."""

import numpy as np
import pytest
import skimage.data
import torch
from helpers import PHOTOS, figure, tiny
from PIL import Image, ImageDraw, ImageOps

from xtra_timm import PartPredictor, XtraError
from xtra_timm.models import finder, pretrained
from xtra_timm.models.finder import finder_for
from xtra_timm.parts import FitSettings, PartSettings, fit, window
from xtra_timm.parts.closer import same_place
from xtra_timm.parts.encode import Encoder, Features
from xtra_timm.parts.grouping import Instance, group_patches, kind_of
from xtra_timm.parts.islands import find_islands

SETTINGS = PartSettings()


@pytest.fixture(scope="module")
def predict(small):
    return PartPredictor(small, 224)


@pytest.fixture(scope="module")
def cat():
    return ImageOps.fit(Image.open(PHOTOS / "cat.jpg"), (300, 300))


def tray(specimen, places, size):
    picture = Image.new("RGB", size, "white")
    for place in places:
        picture.paste(specimen, place)
    return picture


def test_a_lone_object_stays_whole_and_costs_one_pass(predict, cat, monkeypatch):
    monkeypatch.setattr(predict.encoder, "look", None)
    (found,) = predict(cat.resize((900, 900))).objects
    assert found.number == 1 and found.mask.mean() > 0.5


def test_small_objects_are_numbered_in_rows_and_read_as_if_alone(predict):
    cup = ImageOps.contain(Image.open(PHOTOS / "coffee.jpg"), (300, 300))
    places = [(100, 130), (700, 90), (1300, 110), (150, 750), (720, 700), (1280, 730)]
    parts, alone = predict(tray(cup, places, (1700, 1100))), predict(tray(cup, [(30, 30)], (360, cup.height + 60)))
    assert [found.number for found in parts.objects] == [1, 2, 3, 4, 5, 6]
    assert np.array_equal(parts.object_labels > 0, parts.labels > 0)
    for found, (x, y) in zip(parts.objects, places):
        own, expected = found.mask[y : y + cup.height, x : x + cup.width], alone.labels[30:-30, 30:-30] > 0
        assert (own & expected).sum() / (own | expected).sum() > 0.6
        assert sum(part.area for part in found.parts) == found.mask.sum()
        assert found.box == Image.fromarray(found.mask).getbbox()


def test_a_dense_tray_on_a_dark_ground_is_counted(small):
    coins = Image.fromarray(skimage.data.coins()).convert("RGB")
    found = PartPredictor(small)(coins).objects
    assert len(found) == 24 and max(each.mask.sum() for each in found) < 3600


def test_islands_are_specimens_and_not_dust_a_rim_or_a_scenes_details():
    picture = Image.new("RGB", (600, 400), "white")
    draw = ImageDraw.Draw(picture)
    draw.rectangle((0, 0, 599, 399), outline="black", width=4)
    draw.point((20, 200), "black")
    for i in range(6):
        draw.circle((100 + 70 * i, 200), 28, "brown")
    islands = find_islands(picture, SETTINGS)
    assert islands[200, 100:500:70].tolist() == [1, 2, 3, 4, 5, 6] and islands.max() == 6
    draw.rectangle((132, 100, 550, 300), "white")
    assert find_islands(picture, SETTINGS).max() == 1
    draw.rectangle((0, 0, 599, 399), outline="white", width=4)
    draw.rectangle((300, 200, 599, 399), "green")
    assert find_islands(picture, SETTINGS) is None


def test_a_smooth_objects_spots_are_no_islands():
    picture = Image.effect_noise((400, 400), 40).convert("RGB")
    draw = ImageDraw.Draw(picture)
    draw.ellipse((80, 10, 320, 390), "black")
    for i in range(6):
        draw.circle((200, 75 + 50 * i), 12, "white")
    assert find_islands(picture, SETTINGS) is None


def test_each_object_has_its_own_kinds_parts(predict, cat):
    person = ImageOps.fit(Image.open(PHOTOS / "astronaut.jpg"), (300, 300))
    both = tray(cat, [(0, 0)], (600, 300))
    both.paste(person, (300, 0))
    features, is_left = predict.encoder.encode(both), np.tile(np.arange(28) < 14, (14, 1))
    left, right = (
        kind_of(features, side & features.foreground, predict.encoder, SETTINGS) for side in (is_left, ~is_left)
    )
    assert None not in (left, right) and left != right
    numbers = predict(both).object_labels
    left, right = (np.bincount(side[side > 0]).argmax() for side in (numbers[:, :300], numbers[:, 300:]))
    assert left != right


def test_only_dinov2_has_a_finder(small):
    assert finder_for(small) is not None and finder_for(tiny()) is None
    assert finder_for(tiny(embed_dim=384, depth=12)) is None


def test_a_model_that_was_not_made_from_our_weights_loads_none(pictures, monkeypatch):
    for module in (finder, pretrained):
        monkeypatch.setattr(module, "load_factor_file", pytest.fail)
    model = fit(pictures, "facebook/dinov2-small", FitSettings(factors=3, size=56, steps=1))
    assert model.pretrained_cfg["license"] == "apache-2.0"
    assert PartPredictor(model, 56, fast=True)(PHOTOS / "cat.jpg").labels.shape == (300, 451)
    with pytest.raises(XtraError, match="Names need"):
        PartPredictor(model, names=True)


def test_without_a_finder_pieces_are_objects_and_clutter_is_left_out():
    foreground, patches = np.zeros((20, 20), bool), torch.zeros(20, 20, 2)
    foreground[2:12, 2:12] = foreground[14:18, 2:8] = foreground[2:4, 15:17] = foreground[15:17, 15:17] = True
    patches[..., 0], patches[15:17, 15:17] = 1, torch.tensor([0.0, 1.0])
    for likeness, count in ((None, 3), (np.ones((20, 20)), 4)):  # a taught model finds no clutter
        features = Features((0, 0, 20, 20), None, patches, None, None, None, foreground, None, likeness)
        groups = group_patches(features, Encoder(tiny(), 32), SETTINGS)
        assert len(groups) == count and groups[0].patches[5, 5]
        assert [group.patches[15, 15] for group in groups] == [False, False, False, True][:count]


def test_given_objects_keep_their_order_and_the_smaller_lies_on_top(lively_name):
    predict, (picture, _, _) = PartPredictor(lively_name, 48), figure(0, (96, 64))
    large, little = np.zeros((2, 64, 96), bool)
    large[5:60, 40:90], little[20:40, 30:50] = True, True
    parts = predict(picture, objects=[large, little, (2, 2, 22, 30)])
    first, second, third = parts.objects
    assert np.array_equal(first.mask, large & ~little) and np.array_equal(second.mask, little)
    assert third.mask[2:30, 2:22].sum() == third.mask.sum() > 0 and parts.window is None
    assert {region.object for region in parts.regions()} == {1, 2, 3}
    assert predict(picture, objects=[]).objects == []
    with pytest.raises(XtraError, match="limit of 255"):
        predict(picture, objects=[(1, 1, 9, 9)] * (window.MAX_OBJECTS + 1))
    with pytest.raises(XtraError, match="either"):
        predict(picture, box=(1, 1, 9, 9), objects=[])


def test_a_detectors_box_holds_one_object(small, cat):
    both = tray(cat, [(0, 0)], (600, 300))
    both.paste(ImageOps.fit(Image.open(PHOTOS / "astronaut.jpg"), (300, 300)), (300, 0))
    labels = PartPredictor(small, 224)(both, box=(0, 0, 380, 300)).labels > 0
    assert labels[:, :290].mean() > 0.5 and labels[:, 330:].mean() < 0.01


def test_transformers_detector_and_sam(small):
    picture = Image.open(PHOTOS / "astronaut.jpg").resize((256, 256))
    predict = PartPredictor(small, 224, detector="facebook/detr-resnet-50")
    predict.detector.pipeline.image_processor.size = {"shortest_edge": 320, "longest_edge": 320}
    plain = predict(picture)
    assert plain.object_labels[60, 112] > 0 and plain.object_labels[10, 250] == 0
    mask = plain.object_labels == plain.object_labels[60, 112]
    refined = PartPredictor(small, 224, outline="sam")(picture).labels
    assert 0.6 < (refined == PartPredictor(small, 224)(picture).labels).mean() < 1 and refined[mask].any()
    with pytest.raises(XtraError, match="colour, sam"):
        PartPredictor(small, outline="sharp")


@pytest.mark.parametrize(("bottom", "count"), [(80, 0), (100, 1)])
def test_a_closer_look_may_cut_an_object_only_at_the_pictures_own_edge(bottom, count):
    def seen(box):
        return Instance(Features(box, *[None] * 8), bust, np.ones_like(bust))

    bust = np.zeros((10, 10), bool)
    bust[2:, 2:8] = True
    assert len(same_place([seen((10, 10, 90, bottom))], seen((0, 0, 100, 100)), SETTINGS)) == count
