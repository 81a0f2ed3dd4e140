"""Results for labelling tools come back through our reader, and never beat what the user has drawn."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import figure, oriented, save
from PIL import Image
from scipy import ndimage

from xtra_timm import XtraError
from xtra_timm.annotations.labels import read_labels
from xtra_timm.annotations.records import LabelOptions
from xtra_timm.annotations.shapes import Shape, paint
from xtra_timm.io.discovery import find_pictures
from xtra_timm.outputs.polygons import polygon_of
from xtra_timm.parts.legend import Legend
from xtra_timm.parts.regions import find_regions

PHOTOS = {"a.png": "a.png", "a.jpg": "a.jpg", "sub/a.png": "sub/a", "sub/b é.jpg": "sub/b é"}  # with their stems


@pytest.fixture
def parts(xtra, lively_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for i, name in enumerate(PHOTOS):
        save(figure(i, (96, 72))[0], Path("in", name), exif=oriented((1, 3, 1, 6)[i]))
    return lambda *flags, out="out": xtra("parts", "in", "--model", lively_name, "--size", 64, "-o", out, *flags)


def read(source, **flags):
    labels = read_labels(source, find_pictures(["in"]), LabelOptions(**flags))
    return {s.path.relative_to("in").as_posix(): np.array(labels.names)[s.load_mask()] for s in labels.samples}


@pytest.mark.parametrize("fill", ["outline", "polygon"])
@pytest.mark.parametrize("seed", range(8))
def test_regions_with_holes_and_islands_come_back(seed, fill):
    noise = np.random.default_rng(seed).normal(size=(90, 120))
    field = ndimage.gaussian_filter(noise, 1.5 + seed)
    labels = np.digitize(field, np.quantile(field, [0.2, 0.7, 0.9])).astype(np.uint8)
    legend = Legend.unnamed(4)
    regions = list(find_regions(labels, np.sign(labels), np.ones((4, 1, 1)), legend))
    shapes = [Shape(str(i), fill, [polygon_of(region, fill)]) for i, region in enumerate(regions)]
    back = paint(shapes, {str(i): i + 1 for i in range(len(regions))}, 0, (120, 90))
    ious = []
    for number, region in enumerate(regions, start=1):
        left, top, right, bottom = region.box
        shared = (back[top:bottom, left:right] == number)[region.mask].sum()
        ious += [shared / (region.area + (back == number).sum() - shared)] * (region.area > 400)
    assert min(ious) >= 0.98


def test_every_export_comes_back_on_its_own_picture(parts, tmp_path):
    parts("--coco", "--polygons", "--yolo", "--labelme")
    truth = {name: np.array(Image.open(f"out/{stem}.labels.png")) for name, stem in PHOTOS.items()}
    for source in ("out/coco.json", "out/yolo", "out/yolo/labels", "out/labelme", "out"):
        back = read(source)
        assert back.keys() == truth.keys()
        for name, labels in truth.items():
            assert (back[name] == np.array(["background", *Legend.unnamed(8).names[1:]])[labels]).mean() > 0.98
    assert all(
        np.array_equal(names != "background", truth[name] > 0) for name, names in read("out", only=["masks"]).items()
    )
    content = json.loads(Path("out/labelme/sub/a.json").read_bytes())
    assert content["imagePath"] == "../../../in/sub/a.png"
    assert not [file for file in Path("out").rglob("*.*") if file.is_file() and bytes(tmp_path) in file.read_bytes()]


def test_coco_keeps_the_form_last_asked_for(parts):
    for flags, form in (["--coco"], dict), (["--coco", "--polygons"], list), ([], list), (["--coco"], dict), ([], dict):
        parts(*flags)
        (file,) = Path("out").glob("coco*")
        assert {type(note["segmentation"]) for note in json.loads(file.read_bytes())["annotations"]} == {form}


def test_drafts_give_way_to_the_users_labels(parts):
    parts("--coco", "--yolo", "--labelme", out="in/out")
    with pytest.raises(XtraError, match="only labels in in are the drafts"):
        read("in")
    corrected = Path("in/out/labelme/sub/a.json")
    content = json.loads(corrected.read_bytes())
    content["shapes"] = [{"label": "wheel", "points": [[4, 4], [20, 20]], "shape_type": "rectangle"}]
    corrected.write_text(json.dumps(content))
    parts(out="in/out")
    assert json.loads(corrected.read_bytes()) == content and corrected.with_name("a~new.json").exists()
    for source in ("in", "in/out", "in/out/labelme"):
        assert {name: set(names.ravel()) for name, names in read(source).items()} == {
            "sub/a.png": {"background", "wheel"}
        }
    with_drafts = read("in/out/labelme", keep_drafts=True)
    assert with_drafts.keys() == PHOTOS.keys() and "wheel" in with_drafts["sub/a.png"]
    shutil.copy("in/out/coco.json", "in/copied.json")
    assert list(read("in")) == ["sub/a.png"]
