import json
from functools import partial

import numpy as np
import pytest
import torch
from helpers import figure, oriented, tiny, write_ade20k, write_coco

from xtra_timm.downstream import jobs, load_run
from xtra_timm.downstream.detect import Instances, score_detector
from xtra_timm.downstream.pooling import PortablePool
from xtra_timm.downstream.pyramid import FeaturePyramid
from xtra_timm.downstream.segment import Segmenter
from xtra_timm.evaluation import read_dataset


@pytest.mark.parametrize("args", [{}, {"joint": True}, {"patch_size": 14}])
def test_the_pyramid_has_four_strides_and_no_idle_parameter(args):
    pyramid = FeaturePyramid(tiny(**args), 8).train()
    levels = list(pyramid(torch.randn(1, 3, 64, 96)).values())
    assert [level.shape[1:] for level in levels] == [(8, 64 // s, 96 // s) for s in (4, 8, 16, 32)]
    sum(level.square().sum() for level in levels).backward()
    assert all(parameter.grad is not None for parameter in pyramid.parameters())


def test_segmentation_learns_and_loads(xtra, refused, config, tiny_name, tmp_path):
    settings = config(
        model=tiny_name, size=64, channels=16, epochs=15, batch_size=4, lr=1e-2, warmup_steps=2, workers=0
    )
    done = xtra(
        "finetune", "segment", write_ade20k(tmp_path / "data"), "-o", tmp_path / "run", "--config", settings, "--json"
    )
    assert json.loads(done.out)["miou"] > 60
    assert json.loads(done.out) == json.loads((tmp_path / "run" / "results.json").read_text())
    picture, mask, _ = figure(500)
    assert (load_run(tmp_path / "run").predict(picture) == np.asarray(mask)).mean() > 0.8
    assert "load_run" in refused("export", tmp_path / "run", "-o", tmp_path / "model")
    assert "COCO's layout" in refused("finetune", "detect", tmp_path / "data", "-o", tmp_path / "other")


def test_detection_trains_and_loads(xtra, config, tiny_name, tmp_path):
    settings = config(model=tiny_name, size=64, channels=8, proposals=16, epochs=6, batch_size=2, lr=5e-3, workers=0)
    done = xtra(
        "finetune", "detect", write_coco(tmp_path / "data"), "-o", tmp_path / "run", "--config", settings, "--json"
    )
    assert {"box_ap", "box_ap50", "mask_ap"} <= set(json.loads(done.out))
    rows = [json.loads(line) for line in (tmp_path / "run" / "log.jsonl").read_text().splitlines()]
    assert rows[-1]["loss"] < rows[0]["loss"]
    model = load_run(tmp_path / "run")
    assert model.class_names == ["background", "head", "body"]
    assert model.predict(figure(0)[0])["masks"].shape[1:] == (1, 48, 64)


class _ByColour:
    """Finds the red head and the blue body exactly."""

    def predict(self, picture):
        from torchvision.ops import masks_to_boxes

        masks = torch.tensor(np.array([(np.asarray(picture) == c).all(axis=2) for c in ((255, 0, 0), (0, 0, 255))]))
        return {
            "boxes": masks_to_boxes(masks),
            "labels": torch.tensor([1, 2]),
            "scores": [1, 1],
            "masks": masks[:, None],
        }


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_targets_and_scores_stay_aligned_with_turned_pictures(tmp_path, orientation):
    data = read_dataset(write_coco(tmp_path, exif=oriented(orientation)), drawn_on="stored")
    scores = score_detector(_ByColour(), data.test, data.part_names)
    assert scores["box_ap75"] == pytest.approx(100) and scores["mask_ap75"] == pytest.approx(100)
    for i in range(4):
        pixels, target = Instances(data.test, data.part_names)[i]
        left, top, right, bottom = target["boxes"][0].int()
        assert pixels[0, top:bottom, left:right].min() == pixels[0][target["masks"][0] > 0].min() == 1


def test_an_error_in_a_loader_worker_is_one_line(refused, config, tiny_name, tmp_path):
    root = write_ade20k(tmp_path / "data")
    (root / "classes.txt").write_text("background\nhead\n")
    settings = config(model=tiny_name, size=32, channels=8, workers=1)
    assert "has label 2" in refused("finetune", "segment", root, "-o", tmp_path / "run", "--config", settings)


def test_detection_matches_categories_between_splits_by_name(tmp_path):
    file = write_coco(tmp_path) / "annotations" / "instances_val2017.json"
    content = json.loads(file.read_bytes())
    for records, key in ((content["categories"], "id"), (content["annotations"], "category_id")):
        for record in records:
            record[key] = ("first", 0)[record[key]]
    file.write_text(json.dumps(content))
    data = read_dataset(tmp_path)
    assert score_detector(_ByColour(), data.test, data.part_names)["box_ap75"] == pytest.approx(100)


@pytest.mark.parametrize("size", [1, 3, 6])
def test_the_portable_pool_is_torchs(size):
    x = torch.randn(2, 3, 4, 7)
    torch.testing.assert_close(PortablePool(size)(x), torch.nn.AdaptiveAvgPool2d(size)(x))


def test_the_segmenter_has_no_pool_that_mps_refuses():
    kinds = {type(module) for module in Segmenter(tiny(), ["a", "b"], 4, 32).modules()}
    assert PortablePool in kinds and torch.nn.AdaptiveAvgPool2d not in kinds


def test_a_resumed_run_keeps_the_classes_that_it_began_with(xtra, config, tiny_name, tmp_path, monkeypatch):
    data, run = write_coco(tmp_path / "data", names=("left_door", "right_door")), tmp_path / "run"
    settings = config(model=tiny_name, size=32, channels=4, batch_size=2, workers=0)
    command = ("finetune", "segment", data, "-o", run, "--config", settings, "--resume", "--json")
    with monkeypatch.context() as patch:  # as the earlier releases read them
        patch.setattr(jobs, "read_splits", partial(jobs.read_splits, merge_sides=True))
        xtra(*command, "--epochs", 1)
    done = xtra(*command, "--epochs", 2)
    assert "Resuming" in done.err and list(json.loads(done.out)["iou"]) == ["background", "door"]
