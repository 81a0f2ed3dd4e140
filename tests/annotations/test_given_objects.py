"""What detectors and labelling tools write gives the objects that they mean, on the photo that they mean."""

import base64
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import figure, save
from PIL import Image, PngImagePlugin
from pycocotools import mask as codec

from xtra_timm import XtraError
from xtra_timm.annotations.drafts import PIXEL_HASH, find_drafts, pixel_hash
from xtra_timm.annotations.labels import read_labels
from xtra_timm.annotations.objects import GivenObjects
from xtra_timm.annotations.records import LabelOptions
from xtra_timm.io.discovery import find_pictures

SQUARE, BOX = [[16, 12], [32, 12], [32, 24], [16, 24]], (16, 12, 32, 24)
CENTRED, OUTLINE = "0.375 0.375 0.25 0.25", "0.25 0.25 0.5 0.25 0.5 0.5 0.25 0.5"  # the same, as YOLO has it


@pytest.fixture(autouse=True)
def _with_one_photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(figure(0)[0], Path("in/a.png"))


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))


def given(source="labels", pictures="in", **flags):
    return GivenObjects(Path(source), find_pictures(pictures.split()), LabelOptions(**flags))


def boxes(source="labels", picture="in/a.png"):
    return {number: Image.fromarray(mask).getbbox() for number, mask, _ in given(source).masks(picture)}


def coco(file, notes, name="a.png", **more):
    notes = [{"id": i, "image_id": 1, "category_id": 1} | note for i, note in enumerate(notes)]
    images, categories = [{"id": 1, "file_name": name}], [{"id": 1, "name": "leaf"}]
    write(file, {"images": images, "annotations": notes, "categories": categories, **more})


def runs(left):
    mask = np.zeros((48, 64), np.uint8, order="F")
    mask[10:20, left : left + 10], mask[14, left + 4] = 1, 0
    return {"size": [48, 64], "counts": codec.encode(mask)["counts"].decode()}


def test_masks_that_a_tool_calls_crowds_are_objects():
    notes = [{"segmentation": runs(40), "iscrowd": 1}, {"segmentation": [np.ravel(SQUARE).tolist()], "iscrowd": 0}]
    coco("labels/a.json", notes, info={"url": ""})
    assert boxes() == {1: (40, 10, 50, 20), 2: BOX}
    (sample,) = read_labels("labels", find_pictures(["in"])).samples
    assert [(each.crowd, each.mask.sum()) for each in sample.instances()] == [(False, 99), (False, 192)]


@pytest.mark.parametrize(
    ("crowd", "single", "info"),
    [
        ({"segmentation": runs(40), "id": 900100184613}, {"bbox": [2, 10, 10, 10]}, {}),
        ({"segmentation": runs(40)}, {"bbox": [2, 10, 10, 10]}, {"url": "http://cocodataset.org"}),
        ({"segmentation": runs(40)}, {"segmentation": runs(2), "iscrowd": 0}, {}),
        ({"bbox": [40, 10, 10, 10]}, {"bbox": [2, 10, 10, 10]}, {}),
    ],
)
def test_true_crowds_are_left_out_with_a_word(crowd, single, info, capsys):
    coco("labels/a.json", [crowd | {"iscrowd": 1}, single], info=info)
    assert boxes() == {1: (2, 10, 12, 20)} and "1 crowd(s)" in capsys.readouterr().err


@pytest.mark.parametrize("has_score", [False, True])
@pytest.mark.parametrize("is_tracked", [False, True])
@pytest.mark.parametrize("task", ["detect", "segment", "pose"])
def test_ultralytics_predictions(task, has_score, is_tracked):
    rng = np.random.default_rng(0)
    write("runs/args.yaml", "task: detect")
    for _ in range(20):
        lines, expected = [], {}
        for number in range(1, 1 + rng.integers(1 + (task == "segment" and has_score and is_tracked), 4)):
            x, y = (np.sort(rng.choice(range(0, side + 1, 8), 2, replace=False)) for side in (64, 48))
            expected[number], x, y = (x[0], y[0], x[1], y[1]), x / 64, y / 48
            values = [x.mean(), y.mean(), np.ptp(x), np.ptp(y)]
            if task == "segment":
                values = [x[0], y[0], x[0], y[1], x[1], y[1], x[1], y[0]]
            elif task == "pose":
                values += rng.uniform((x[0], y[0], 0), (x[1], y[1], 1), (17, 3)).ravel().tolist()
            values += [rng.uniform(0.25, 1)] * has_score + [number] * is_tracked
            lines.append(" ".join(f"{value:g}" for value in (rng.integers(80), *values)))
        write("runs/labels/a.txt", "\n".join(lines))
        assert boxes("runs") == expected, lines


def test_a_last_1_is_an_id_or_a_corner():
    for line, expected in {
        f"0 {CENTRED} 0.91 1": BOX,
        "0 0.25 0.25 0.75 0.25 0.5 1": (16, 12, 48, 47),
        "0 0.25 0.25 0.5 0.25 0.5 1 0.25 1": (16, 12, 32, 48),
        "0 0 0 1 0 1 1 0 1": (0, 0, 64, 48),
    }.items():
        write("labels/a.txt", line)
        assert boxes() == {1: expected}
    write("labels/a.txt", f"0 {OUTLINE} 0.375 1")
    with pytest.raises(XtraError, match="line 1 ends in 1, which may be a tracker's id"):
        boxes()
    for other, is_id in ((f"0 {OUTLINE} 0.8 1", True), (f"0 {OUTLINE} 0.8 7", True), (f"0 {OUTLINE}", False)):
        write("labels/b.txt", other)
        assert (boxes() == {1: BOX}) == is_id


def test_ultralytics_own_drawing_is_no_other_photo():
    write("runs/detect/predict2/labels/a.txt", f"0 {CENTRED} 0.9")
    save(figure(1)[0], Path("runs/detect/predict2/a.jpg"))
    assert boxes("runs/detect/predict2") == {1: BOX}


def test_an_empty_file_speaks_of_its_picture():
    save(figure(1)[0], Path("in/b.png"))
    write("labels/a.txt", "")
    objects = given()
    assert objects.file_of("in/a.png") == Path("labels/a.txt") and objects.count("in/a.png") == 0
    assert objects.file_of("in/b.png") is None and not list(objects.masks("in/b.png"))


def test_only_our_groups_are_numbers():
    corners = [[[10 * i, 0], [10 * i + 4, 4]] for i in range(4)]
    shapes = [{"label": "x", "shape_type": "rectangle", "points": each} for each in corners]
    shapes = [shape | {"group_id": group} for shape, group in zip(shapes, (None, 7, 3, 7))]
    first, second, third = (0, 0, 5, 5), (10, 0, 35, 5), (20, 0, 25, 5)
    write("labels/a.json", {"shapes": shapes})
    assert boxes() == {1: first, 2: second, 3: third}
    write("labels/a.json", {"shapes": shapes, "flags": {"background": False}})
    assert boxes() == {8: first, 7: second, 3: third}


def test_seams_between_an_objects_polygons_are_no_holes():
    def notched(edge, side):
        """Half of a square, with a shallow and a deep notch in the edge that meets the other half."""
        notches = [(32, 12), (32 + side, 12), (32 + side, 18), (32, 18), (32, 24), (32 + 4 * side, 24)]
        return np.ravel([(edge, 8), (32, 8), *notches, (32 + 4 * side, 32), (32, 32), (32, 40), (edge, 40)]).tolist()

    coco("labels/a.json", [{"segmentation": [notched(*half)], "object": 4} for half in ((16, -1), (48, 1))])
    expected = np.zeros((48, 64), bool)
    expected[8:40, 16:48], expected[24:32, 28:36] = True, False
    ((number, mask, _),) = given().masks("in/a.png")
    assert number == 4 and np.array_equal(mask, expected)


def labelme(file, picture, **more):
    write(file, {"shapes": [{"label": "leaf", "points": SQUARE}], "imagePath": picture, **more})


def a_mask(file):
    save(figure(0)[1], Path(file))


NOTES = [{"segmentation": [np.ravel(SQUARE).tolist()]}]
# The folder of the photos, with the labels' source and what writes them.
LAYOUTS = [
    ("{}", "labels", lambda: labelme("labels/a.json", "../day1/a.jpg")),
    ("{}", "labels", lambda: labelme("labels/a.json", "D:\\photos\\day1\\a.jpg")),
    ("{}", "day1", lambda: labelme("day1/a.json", "a.jpg")),
    ("{}", "labels/x.json", lambda: coco("labels/x.json", NOTES, "day1/a.jpg")),
    ("{}/images", "x.json", lambda: coco("x.json", NOTES, "/data/day1/images/a.jpg")),
    ("{}", "day1/x.json", lambda: coco("day1/x.json", NOTES, "a.jpg")),
    ("{}/images/default", "day1", lambda: coco("day1/annotations/instances_default.json", NOTES, "a.jpg")),
    ("{}/images/train", "day1/labels", lambda: write("day1/labels/train/a.txt", f"0 {OUTLINE}")),
    ("{}", "day1/labels", lambda: write("day1/labels/a.txt", f"0 {OUTLINE}")),
    ("photos/{}", "labels", lambda: write("labels/day1/a.txt", f"0 {OUTLINE}")),
    ("{}", "day1", lambda: a_mask("day1/a_mask.png")),
    ("photos/{}", "masks/day1", lambda: a_mask("masks/day1/a.png")),
]


@pytest.mark.parametrize(("folder", "source", "write_labels"), LAYOUTS)
def test_labels_never_land_on_a_namesake(folder, source, write_labels):
    own, other, third, copy = map(folder.format, ("day1", "day2", "day3", "copy"))
    for seed, place in enumerate((own, other, third)):
        save(figure(seed)[0], Path(place, "a.jpg"), quality=95)
    save(Image.open(f"{own}/a.jpg"), Path(copy, "a.jpg"), quality=70)
    write_labels()

    def labelled(*folders, **flags):
        return [
            str(sample.path.parent)
            for sample in read_labels(source, find_pictures(folders), LabelOptions(**flags)).samples
        ]

    assert labelled(own) == labelled(other, own, third) == [own] and labelled(copy) == [copy]
    for folders in ([other], [other, third]):
        with pytest.raises(XtraError, match=f"labels .*{own}/a.jpg, and not {other}/a.jpg"):
            labelled(*folders)
    assert labelled(other, pair_by="name") == [other]


def test_objects_of_another_days_photo_are_left_out(capsys):
    for seed, name in enumerate(("day1/a", "day2/a", "day2/b")):
        save(figure(seed)[0], Path(f"{name}.png"))
    held = base64.b64encode(Path("day1/a.png").read_bytes()).decode()
    labelme("labels/a.json", "../day1/a.png", imageData=held)
    with pytest.raises(XtraError, match="day1/a.png, and not day2/a.png"):
        given(pictures="day2")
    labelme("labels/b.json", "../day2/b.png")
    objects = given(pictures="day2")
    assert (objects.file_of("day2/a.png"), objects.count("day2/b.png")) == (None, 1)
    assert "1 label(s) of other photos" in capsys.readouterr().err
    shutil.rmtree("day1")
    with pytest.raises(XtraError, match="picture inside"):
        given(pictures="day2")


def test_the_picture_in_a_labelme_file_tells_like_specimens_apart():
    specimen = figure(0)[0]
    save(specimen.point(lambda value: value // 2 + 40), Path("held.jpg"), quality=90)
    labelme("labels/a.json", "a.png", imageData=base64.b64encode(Path("held.jpg").read_bytes()).decode())
    assert given().count("in/a.png") == 1
    specimen.paste((140, 140, 140), (2, 2, 8, 8))
    save(specimen, Path("in/a.png"))
    with pytest.raises(XtraError, match="picture inside"):
        given()


def test_a_copied_label_file_is_a_draft_until_its_pixels_change():
    labels, info, path = figure(0)[1].convert("P"), PngImagePlugin.PngInfo(), Path("a.labels.png")
    info.add_text("xtra", json.dumps({"format": 5, PIXEL_HASH: pixel_hash(labels)}))
    assert find_drafts([save(labels, path, pnginfo=info)])[0] == {path}
    assert not find_drafts([save(labels, path)])[0]
    labels.putpixel((0, 0), 1)
    assert not find_drafts([save(labels, path, pnginfo=info)])[0]
