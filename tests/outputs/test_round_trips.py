"""Our COCO, LabelMe and YOLO files, given back, give the same objects with the same numbers on the same photos."""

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
from xtra_timm.annotations.objects import GivenObjects
from xtra_timm.io.discovery import find_pictures

EXPORTS = ("coco.json", "labelme", "yolo")
FLAGS = ("--coco", "--polygons", "--labelme", "--yolo")


@pytest.fixture
def parts(xtra, lively_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *flags, out="out": xtra("parts", *flags, "-o", out, "--model", lively_name, "--size", 64)


def blobs(seed, size):
    """Objects `[H, W]` that touch, have holes and pieces, and are numbered with gaps. One is a single pixel."""
    rng = np.random.default_rng(seed)
    fields = ndimage.gaussian_filter(rng.normal(size=(5, *size[::-1])), (0, 7, 7))
    numbers = rng.choice(range(1, 256), 5, replace=False).astype(np.uint8)
    objects = np.array([0, *numbers[1:]], np.uint8)[fields.argmax(axis=0)]
    objects[rng.integers(size[1]), rng.integers(size[0])] = numbers[0]
    return objects


def write_objects(objects, file="given.json"):
    """`objects` has each picture's, by its name."""
    images, notes = [], []
    for i, (name, numbers) in enumerate(objects.items()):
        images.append({"id": i, "file_name": name, "upright": True})
        for number in np.unique(numbers)[1:].tolist():
            changes = np.flatnonzero(np.diff((numbers == number).ravel("F"), prepend=False))
            runs = {"size": numbers.shape, "counts": np.diff([0, *changes, numbers.size]).tolist()}
            notes.append({"image_id": i, "category_id": 1, "segmentation": runs, "object": number})
    Path(file).write_text(json.dumps({"images": images, "annotations": notes, "categories": [{"id": 1, "name": "x"}]}))


def read_back(source, *pictures):
    found = find_pictures(pictures or ["in"])
    objects = GivenObjects(Path(source), found, None)
    return {
        each.path.as_posix(): {number: mask for number, mask, is_outline in objects.masks(each.path) if is_outline}
        for each in found
        if objects.file_of(each.path)
    }


def assert_same(masks, numbers, least=0.97):
    assert list(masks) == np.unique(numbers)[1:].tolist()
    for number, mask in masks.items():
        assert (mask & (numbers == number)).sum() / (mask | (numbers == number)).sum() >= least


@pytest.mark.parametrize("seed", range(4))
def test_the_same_objects_come_back(parts, seed):
    truth = {}
    for i, name in enumerate(("in/a.jpg", "in/sub/a.jpg", "in/sub/a.png", "in/b é.1.jpg")):
        orientation = (1, 3, 6, 8)[(seed + i) % 4]
        save(figure(i, (120, 90))[0], Path(name), exif=oriented(orientation))
        truth[name] = blobs([seed, i], (120, 90) if orientation < 5 else (90, 120))
    write_objects(truth)
    parts("in", "--objects", "given.json", *FLAGS)
    parts("in", "--objects", "given.json", "--coco", out="masks")
    shutil.copytree("out/yolo", "elsewhere/yolo")
    shutil.copytree("out/labelme", "elsewhere/labelme")
    sources = [*(f"out/{name}" for name in EXPORTS), "out", "out/yolo/labels", "elsewhere/yolo", "elsewhere/labelme"]
    for source in ("masks/coco.json", *sources):
        back = read_back(source)
        assert back.keys() == truth.keys()
        for name, numbers in truth.items():
            assert_same(back[name], numbers, 1 if source == "masks/coco.json" else 0.97)
    parts("in", "--objects", f"out/{EXPORTS[seed % 3]}", out="again")
    again = np.array(Image.open("again/a.objects.png"))
    assert_same({number: again == number for number in np.unique(again)[1:].tolist()}, truth["in/a.jpg"])


@pytest.fixture
def two_photos(parts):
    truth = {f"in/{name}.png": blobs(seed, (120, 90)) for seed, name in enumerate("ab")}
    for seed, name in enumerate(truth):
        save(figure(seed, (120, 90))[0], Path(name))
    write_objects(truth)
    parts("in", "--objects", "given.json", *FLAGS)
    return truth


def test_untouched_drafts_count_beside_corrected_ones(two_photos):
    file, numbers = Path("out/labelme/a.json"), two_photos["in/a.png"]
    content, dropped = json.loads(file.read_text()), numbers[numbers > 0].min()
    file.write_text(json.dumps(content | {"shapes": [s for s in content["shapes"] if s["group_id"] != dropped]}))
    for source in ("out/labelme", "out"):
        back = read_back(source)
        assert_same(back["in/a.png"], numbers * (numbers != dropped))
        assert_same(back["in/b.png"], two_photos["in/b.png"])


def test_yolos_lines_and_their_objects_must_agree(two_photos):
    files = Path("out/yolo/labels/a.txt"), Path("out/yolo/objects/a.csv")
    lines, numbers = (file.read_text().splitlines() for file in files)
    files[0].write_text("\n".join(lines[:2]))
    with pytest.raises(XtraError, match="a.csv does not give one object's number for each of the 2 lines"):
        read_back("out/yolo")
    files[1].write_text("\r\n".join(numbers[:2]), encoding="utf-8-sig")
    assert set(read_back("out/yolo")["in/a.png"]) == set(map(int, numbers[:2]))
    files[0].write_text("")
    assert read_back("out/yolo")["in/a.png"] == {}


def test_our_files_know_their_photo_wherever_it_goes(two_photos):
    shutil.copytree("out/labelme", "copied/labelme")
    shutil.copy("out/coco.json", "copied/coco.json")
    Path("in").rename("moved")
    for seed, name in enumerate("ab", start=5):  # the next card
        save(figure(seed, (120, 90))[0], Path(f"in/{name}.png"))
    for source in (*(f"out/{name}" for name in EXPORTS), "copied/labelme", "copied/coco.json"):
        assert read_back(source, "in", "moved").keys() == {"moved/a.png", "moved/b.png"}
        with pytest.raises(XtraError, match="another photo of that name, and not in/a.png"):
            read_back(source, "in")
    for source in ("out/labelme", "out/yolo", "out/a.labels.png"):
        with pytest.raises(XtraError, match="another photo of that name"):
            read_labels(source, find_pictures(["in"]))


def test_a_photo_whose_metadata_changed_keeps_its_drafts(two_photos):
    save(Image.open("in/a.png").copy(), Path("in/a.png"), dpi=(300, 300))
    for name in EXPORTS:
        assert_same(read_back(f"out/{name}")["in/a.png"], two_photos["in/a.png"])


@pytest.mark.parametrize("start", ["x" * 245, "鳥" * 81], ids=["ascii", "wide"])
def test_names_that_are_cut_in_our_files(parts, start):
    truth = {f"in/{start}{seed}.png": blobs(seed, (120, 90)) for seed in range(2)}
    for seed, name in enumerate(truth):
        save(figure(seed, (120, 90))[0], Path(name))
    write_objects(truth)
    parts("in", "--objects", "given.json", *FLAGS)
    for export in EXPORTS:
        back = read_back(f"out/{export}")
        for name, numbers in truth.items():
            assert_same(back[name], numbers)


def test_yolos_note_advises_no_link(two_photos):
    """Ultralytics follows a linked folder first, and then looks for the labels beside the photos."""
    assert "copy the photos to images/" in Path("out/yolo/data.yaml").read_text()
