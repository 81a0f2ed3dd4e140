import dataclasses
import json

import numpy as np
import pytest
import timm
import torch
from helpers import figure, save, tiny, write_ade20k, write_coco_split, write_cub, write_image_folder
from sklearn.neighbors import KNeighborsClassifier

from xtra_timm import PartPredictor, XtraVisionTransformer
from xtra_timm.evaluation import (
    evaluate_knn,
    evaluate_parts,
    knn_accuracy,
    patch_tokens,
    read_dataset,
    score_labels,
    sepin_scores,
)


@pytest.mark.parametrize("chunk", [7, 4096])
def test_knn_against_scikit_learn(chunk):
    labels = torch.randint(5, (400,))
    x = torch.randn(5, 8)[labels] + 1.5 * torch.randn(400, 8)
    for k, score in knn_accuracy(x[:300], labels[:300], x[300:], labels[300:], chunk=chunk).items():
        reference = KNeighborsClassifier(int(k), metric="cosine", weights=lambda d: np.exp((1 - d) / 0.07))
        assert score == pytest.approx(100 * reference.fit(x[:300], labels[:300]).score(x[300:], labels[300:]))


def test_scores_are_pooled_so_identity_counts(tmp_path):
    data = read_dataset(write_ade20k(tmp_path))
    perfect = score_labels(data, lambda _, loaded: loaded.mask, 3)
    assert [perfect[key] for key in ("nmi", "foreground_ari", "foreground_iou")] == pytest.approx([100] * 3)
    assert perfect["overlap"]["2"] == {"factor": 2, "iou": 100}
    swapping = score_labels(data, lambda s, loaded: (3 - loaded.mask) % 3 if int(s.path.stem) % 2 else loaded.mask, 3)
    assert swapping["foreground_nmi"] < 1 and swapping["foreground_iou"] == 100


def test_keypoints(tmp_path):
    data = read_dataset(write_cub(tmp_path))

    def truth(sample, _):
        return np.array(figure(int(sample.path.stem.split()[1]))[1])

    assert score_labels(data, truth, 3) == pytest.approx({"nmi": 100, "ari": 100, "landmark_error": 0}, abs=1e-3)
    assert "landmark_error" not in score_labels(dataclasses.replace(data, train=[]), truth, 3)


def test_parts_scores_the_predictors_labels(tmp_path):
    data, model = read_dataset(write_ade20k(tmp_path)), tiny()
    predictor = PartPredictor(model, 96)
    expected = score_labels(data, lambda sample, _: predictor(sample.path).labels, 8)["nmi"]
    assert expected > 1 and evaluate_parts(model, data, 96)["nmi"] == pytest.approx(expected, abs=0.2)


def test_the_cache_is_reused_only_when_nothing_changed(tmp_path, monkeypatch):
    data, calls = read_dataset(write_image_folder(tmp_path / "data", 2)), []
    original = XtraVisionTransformer._patchify
    monkeypatch.setattr(XtraVisionTransformer, "_patchify", lambda self, x: calls.append(1) or original(self, x))

    def computes(model, size=32):
        calls.clear()
        evaluate_knn(model, data, size)
        vectors = len(calls)
        patch_tokens(model, size)(data.test[0].path)
        return vectors > 0, len(calls) > vectors

    assert computes(tiny()) == (True, True)
    assert computes(tiny()) == (False, False)
    assert computes(tiny(), 48) == computes(tiny(seed=1)) == computes(tiny(num_heads=4)) == (True, True)
    other_factors = tiny()
    other_factors.factor_token.data += 1
    assert computes(other_factors) == (True, False)
    save(figure(77)[0], data.test[0].path)
    assert computes(tiny()) == (True, True)
    for file in (tmp_path / "cache").rglob("*.safetensors"):
        file.write_bytes(b"damaged")
    assert computes(tiny()) == (True, True)


@pytest.fixture
def scores(xtra, tiny_name):
    def run(task, data, *flags, model=tiny_name):
        return json.loads(xtra("eval", task, data, "--model", model, "--size", 64, "--json", *flags).out)

    return run


@pytest.mark.parametrize("task", ["knn", "linear"])
@pytest.mark.parametrize("features", ["backbone", "factors", "both"])
def test_classification(scores, tmp_path, task, features):
    assert scores(task, write_image_folder(tmp_path / "data"), "--features", features)["top1"] > 80


def test_sepin_says_when_samples_are_too_few(scores, pictures):
    result = scores("sepin", pictures)
    assert result["gaussian"] is None and "too few" in result["note"]
    assert (result["samples"], result["dimensions"]) == (16, 32)


def test_sepin_finds_the_one_dimension_that_two_views_share():
    first, second = torch.randn(2, 8192, 16)
    second[:, 3] = 0.8 * first[:, 3] + 0.6 * second[:, 3]
    result, nats = sepin_scores(first, second), -0.5 * np.log(1 - 0.8**2)
    expected = [nats, nats / 10, nats / 16]
    assert [result["gaussian"][k] for k in ("1", "10", "all")] == pytest.approx(expected, rel=0.1)
    assert result["info_nce"]["1"] > 0.3 and result["info_nce"]["10"] < result["info_nce"]["1"] / 3


def test_part_segmentation(scores, tmp_path):
    root = write_ade20k(tmp_path / "data", 24)
    assert scores("part-seg", root, "--size", 128)["miou"] > 70
    assert set(scores("part-seg", root, "--ignore-label", 0, "--features", "both")["iou"]) == {"1", "2"}


def test_a_plain_vit_is_clustered(scores, refused, tmp_path):
    timm.models.save_for_hf(timm.create_model("test_vit"), tmp_path / "vit", safe_serialization=True)
    write_coco_split(tmp_path / "data" / "annotations.json", tmp_path / "data" / "images")
    name = f"local-dir:{tmp_path / 'vit'}"
    result = scores("parts", tmp_path / "data", "--clusters", 3, "--size", 160, model=name)
    assert result["method"] == "k-means" and result["foreground_nmi"] > 50
    assert "no factors" in refused("eval", "sepin", tmp_path / "data", "--model", name, "--features", "factors")
    assert "training split" in refused("eval", "part-seg", tmp_path / "data", "--model", name)
    assert "needs a class" in refused("eval", "knn", tmp_path / "data", "--model", name)


def test_the_table(xtra, tiny_name, tmp_path):
    table = xtra("eval", "parts", write_cub(tmp_path / "data"), "--model", tiny_name, "--size", 32).out
    assert {"nmi", "ari", "landmark_error"} <= {line.split()[0] for line in table.splitlines()}
