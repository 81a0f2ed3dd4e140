import io
import pickle

import numpy as np
import pytest
import torch
from helpers import figure, write_pictures
from PIL import Image

from xtra_timm import PartPredictor, XtraError
from xtra_timm.parts import Parts, PartSettings, overlay
from xtra_timm.parts.levels import reading_size


@pytest.fixture(scope="module")
def predict(lively_name):
    return PartPredictor(lively_name, 48)


def test_a_picture_in_any_form_gives_the_same_parts(predict, tmp_path):
    paths = write_pictures(tmp_path, 2)
    pixels, expected = np.array(Image.open(paths[0])), predict(paths[0])
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    forms = [paths[0].read_bytes(), pixels, pixels / 255, pixels.astype(float), pixels.astype(np.uint16) * 257]
    forms += [tensor, tensor / 255, tensor.numpy(), np.dstack([pixels, np.full_like(pixels[..., 0], 255)])]
    for parts in [*map(predict, forms), predict(tmp_path)[0], predict(torch.stack([tensor, tensor]))[1]]:
        assert np.array_equal(parts.maps, expected.maps) and np.array_equal(parts.labels, expected.labels)
    assert len(predict(tmp_path)) == 2 and len(predict([tmp_path, pixels])) == 3
    assert overlay(paths[0], expected.labels).tobytes() == expected.overlay().tobytes()


@pytest.mark.parametrize(
    ("picture", "words"),
    [(torch.randn(3, 20, 20), "not normalised"), (np.zeros((9, 9, 9)), "Expected a picture"), (b"text", "Cannot read")],
)
def test_bad_pictures(predict, picture, words):
    with pytest.raises(XtraError, match=words):
        predict(picture)


def test_a_box_or_a_mask_restricts_it_to_one_object(predict):
    picture, mask, _ = figure(0, (96, 64))
    boxed = predict(picture, box=torch.tensor([20.0, 10, 60, 50]))
    assert boxed.labels.shape == (64, 96) and boxed.window == (16, 6, 64, 54)
    alone = predict(picture.crop(boxed.window)).labels[4:-4, 4:-4]
    assert (boxed.labels[10:50, 20:60] == alone).mean() > 0.85 and boxed.labels.sum() == boxed.labels[
        10:50, 20:60
    ].sum() > 0
    assert all(0 < region.confidence <= 1 for region in boxed.regions())
    assert np.array_equal(predict(picture, mask=mask).labels > 0, np.array(mask) > 0)
    for bad, words in (
        ({"box": (5, 5, 5, 9)}, "empty"),
        ({"box": (0.1, 0.1, 0.8, 0.9)}, "fractions"),
        ({"box": (200, 0, 300, 9)}, "no pixel"),
        ({"mask": np.ones((4, 4))}, "shape"),
    ):
        with pytest.raises(XtraError, match=words):
            predict(picture, **bad)
    with pytest.raises(XtraError, match="one picture"):
        predict([picture], box=(0, 0, 9, 9))


def test_regions_worked_out_by_hand():
    labels = np.array([[2, 0, 0, 2], [0, 2, 0, 0]], np.uint8)
    parts = Parts(labels, np.array([[[0.1, 0.3]], [[0.0, 0.1]], [[0.9, 0.6]]]), None)
    assert parts.present == ["factor 2"] and parts.mask(2).sum() == parts.mask("factor 2").sum() == 3
    assert [region[:6] for region in parts.regions()] == [
        ("factor 2", 2, 2, (0, 0, 2, 2), (1.0, 1.0), 0.9),
        ("factor 2", 2, 1, (3, 0, 4, 1), (3.5, 0.5), 0.6),
    ]
    assert parts.regions(1) == []
    with pytest.raises(XtraError, match="no part 'wing'"):
        parts.mask("wing")


def test_a_result_saves_pickles_and_shows_itself(predict, tmp_path):
    parts = pickle.loads(pickle.dumps(predict(figure(0)[0])))
    labels, maps, _ = parts
    for name in ("a.png", "a.jpg", "a.npz"):
        parts.save(tmp_path / name)
    assert np.array_equal(Image.open(tmp_path / "a.png"), labels) and np.array_equal(
        np.load(tmp_path / "a.npz")["maps"], maps
    )
    assert Image.open(io.BytesIO(parts._repr_png_())).tobytes() == parts.overlay().tobytes()
    with pytest.raises(XtraError, match="Cannot tell"):
        parts.save(tmp_path / "a.txt")


def test_saving_never_replaces_the_photo_and_an_overlay_never_shows_another(predict, tmp_path):
    figure(0)[0].save(photo := tmp_path / "bird.jpg")
    before = photo.read_bytes()
    for source in (photo, before, np.array(Image.open(photo))):
        with pytest.raises(XtraError, match="is the picture"):
            predict(source).save(photo)
    parts = predict(photo)
    for _ in range(2):  # its own earlier file is no picture to protect
        parts.save(tmp_path / "tinted.jpg")
    assert photo.read_bytes() == before
    figure(5)[0].save(photo)
    with pytest.raises(XtraError, match="has changed"):
        parts.overlay()


def test_the_maps_are_the_models_own_and_the_labels_crisper(lively_name):
    predictor = PartPredictor(lively_name, device="cpu", precision="fp32")
    assert predictor.size == 336 and reading_size(predictor.model, None, refine=False) == 448
    pixels, features = predictor.encoder.pixels(figure(0)[0]), predictor.encoder.encode(figure(0)[0])
    with torch.no_grad():
        _, patches, stream = predictor.model.forward_backbone(pixels[None])
        smooth, crisp = (predictor.model.tree_from(patches, stream, each).maps[-1] for each in (False, True))
    assert torch.equal(features.tree.maps[-1], smooth) and torch.equal(features.crisp.maps[-1], crisp)
    assert not torch.allclose(smooth, crisp, atol=1e-3)


def test_settings_decide_the_result_and_a_folder_keeps_them(xtra, refused, config, lively_name, tmp_path):
    photos = write_pictures(tmp_path / "in", 2)
    rough = PartPredictor(lively_name, 48, settings=PartSettings(speck=2))
    assert not np.array_equal(rough(photos[1]).labels, PartPredictor(lively_name, 48)(photos[1]).labels)
    xtra("parts", photos[0], "-o", tmp_path / "out", "--model", lively_name, "--size", 48, "--config", config(speck=2))
    assert "1 already done" in xtra("parts", *photos, "-o", tmp_path / "out").err
    assert np.array_equal(Image.open(tmp_path / "out" / "01.labels.png"), rough(photos[1]).labels)
    assert "already" not in xtra("parts", *photos, "-o", tmp_path / "out", "--config", config()).err
    assert not np.array_equal(Image.open(tmp_path / "out" / "01.labels.png"), rough(photos[1]).labels)
    assert "'speck'" in refused("parts", *photos, "-o", tmp_path / "out", "--config", config(speck=-1))
    with pytest.raises(XtraError, match="Unknown setting 'spec'.*speck"):
        PartPredictor(lively_name, settings={"spec": 1})


def test_a_cache_spares_the_second_pass(lively_name, tmp_path, monkeypatch):
    expected = PartPredictor(lively_name, 48, cache=tmp_path)(figure(0)[0])
    again = PartPredictor(lively_name, 48, cache=tmp_path)
    monkeypatch.setattr(again.model, "forward_tapped", pytest.fail)
    assert np.array_equal(again(figure(0)[0]).maps, expected.maps)
