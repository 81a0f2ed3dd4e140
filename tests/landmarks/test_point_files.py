import json

import numpy as np
import pytest
from helpers import oriented, save
from PIL import Image

from xtra_timm import XtraError
from xtra_timm.annotations.landmarks import read_landmarks
from xtra_timm.annotations.records import LabelOptions
from xtra_timm.io.discovery import find_pictures
from xtra_timm.landmarks.solving import mirrors_by_name
from xtra_timm.landmarks.views import MeanShape, View
from xtra_timm.outputs.drafts import labelme_file, labelme_shape

NAN = float("nan")
EXPECTED = [[[10.5, 20], [30, 8], [NAN, NAN]]]  # in a picture of 60 x 40
NAMED, NUMBERED = ["eye", "tail", "toe"], ["1", "2", "3"]
DLC = "scorer,me,me,me,me,me,me\nbodyparts,eye,eye,tail,tail,toe,toe\ncoords,x,y,x,y,x,y\n"
COCO = {
    "images": [{"id": 1, "file_name": "a.png", "width": 60, "height": 40}],
    "categories": [{"id": 1, "name": "bird", "keypoints": NAMED}],
    "annotations": [{"image_id": 1, "category_id": 1, "keypoints": [10.5, 20, 2, 30, 8, 2, 5, 5, 1]}],
}
POINTS = [labelme_shape("eye", [[10.5, 20]], "point"), labelme_shape("tail", [[30, 8]], "point")]
FILES = [
    ("a.csv", DLC + "labeled-data\\day\\a.png,10.5,20,30,8,,\n", None, NAMED),
    ("a.csv", (DLC + "a.png,10.5,20,30,8,,\n").replace(",", ";").replace("10.5", "10,5"), None, NAMED),
    ("a.tps", "LM=3\r\n10,5 20\r\n30. 32.\r\n-1 -1\r\nIMAGE=C:\\x\\a.png\r\nID=0\r\nSCALE=0,1\r\n", None, NUMBERED),
    ("a.TPS", "lm=3\n10.5 20\n30 32\n-1 -1\nCURVES=1\nPOINTS=2\n1 1\n2 2\nID=a\n", None, NUMBERED),
    ("a.csv", "\ufeffid,X1,Y1,X2,Y2,X3,Y3\na.png,10.5,20,30,32,NA,NA\n", "bottom", NUMBERED),
    ("a.tsv", "file\tsex\teye_x\teye_y\ttail.x\ttail.y\tx_toe\ty_toe\na\tf\t10.5\t20\t30\t8\n", "top", NAMED),
    ("a.csv", "id,X3,Y3,Y2,X2,X1,Y1,image\n7,,,8,30,10.5,20,a.png\n", "top", NUMBERED),
    ("a.json", json.dumps(COCO), None, NAMED),
]


@pytest.fixture
def read(tmp_path):
    save(Image.new("RGB", (60, 40)), tmp_path / "in" / "a.png")

    def run(name, text, y_from=None, **reading):
        if text is not None:
            (tmp_path / name).write_bytes(text.encode())
        return read_landmarks(tmp_path / name, find_pictures([tmp_path / "in"]), LabelOptions(**reading), y_from)

    return run


@pytest.mark.parametrize("name, text, y_from, names", FILES)
def test_every_format_gives_the_same_points(read, name, text, y_from, names):
    labels = read(name, text, y_from)
    assert labels.names == names
    np.testing.assert_array_equal(*labels.pictures.values(), EXPECTED)


def test_cubs_layout(read, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "images.txt").write_text("1 bird/a.png\n2 bird/other.png\n")
    (tmp_path / "parts" / "parts.txt").write_text("1 eye\n2 tail\n3 toe\n")
    (tmp_path / "parts" / "part_locs.txt").write_text("1 1 10.5 20 1\n1 2 30 8 1\n1 3 0 0 0\n2 1 1 1 1\n")
    labels = read(".", None)
    assert labels.names == NAMED
    np.testing.assert_array_equal(*labels.pictures.values(), EXPECTED)


def test_several_specimens(read):
    heads = ["scorer" + ",me" * 10, "individuals,,,p,p,p,p,q,q,q,q", "bodyparts,," + ",eye,eye,tail,tail" * 2]
    text = "\n".join([*heads, "coords,," + ",x,y" * 4, "labeled-data,day,a.png,10.5,20,30,8,1,2,13,14"])
    shapes = [*POINTS, *(labelme_shape(name, [at], "point", 2) for name, at in (("eye", [1, 2]), ("tail", [13, 14])))]
    files = {"a.csv": text, "a.json": json.dumps(labelme_file(shapes, "in/a.png", (60, 40)))}
    files["a.tps"] = "LM=2\n10.5 20\n30 32\nIMAGE=a.png\nLM=2\n1 38\n13 26\nIMAGE=a.png"
    for name, content in files.items():
        (found,) = read(name, content).pictures.values()
        assert found.tolist() == [[[10.5, 20], [30, 8]], [[1, 2], [13, 14]]], name


def test_a_turned_photo_needs_a_flag(read, tmp_path):
    save(Image.new("RGB", (60, 40)), tmp_path / "in" / "b.jpg", exif=oriented(6))
    with pytest.raises(XtraError, match="--drawn-on"):
        read("a.csv", DLC + "b.jpg,10,20,30,8,,\n")
    (found,) = read("a.csv", None, drawn_on="stored").pictures.values()
    assert found[0, :2].tolist() == [[20, 10], [32, 30]]


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("a.csv", "id,X1,Y1,X2,Y2\na.png,1,2,30,30", "--y-from"),
        ("a.csv", "id,length\na.png,3", "no columns of landmarks"),
        ("a.csv", "", "is empty"),
        ("a.csv", DLC + "a.png,10,5,20,30,8,1,1", "more cells than headings"),
        ("a.csv", DLC + "a.png,ten,20,30,8,,", "found 'ten'"),
        ("a.csv", DLC + "a.png,0.1,0.2,0.5,0.6,,", "in pixels"),
        ("a.csv", DLC + "a.png,100,20,30,8,,", "outside"),
        ("a.csv", DLC + "b.png,10,20,30,8,,", "none of these pictures"),
        ("a.tps", "LM=3\n1 2\n30 30\nIMAGE=a.png", "so many lines"),
        ("a.tps", "LM=2\n1 2\n30 30\n", "IMAGE="),
        ("a.tps", "LM3=1\n1 2 3\n", "three dimensions"),
        ("a.json", json.dumps(labelme_file(POINTS * 2, "a.png", (60, 40))), "group id"),
    ],
)
def test_a_bad_file_is_explained(read, name, text, message):
    with pytest.raises(XtraError, match=message):
        read(name, text)


def test_sides_are_told_by_names():
    names = ["wingL", "wingR", "left eye", "Right eye", "forelegL4", "forelegR4", "tail", "rear"]
    assert mirrors_by_name(names).tolist() == [1, 0, 3, 2, 5, 4, 6, 7]


@pytest.mark.parametrize("seed", range(8))
def test_the_aligned_view_undoes_any_turn_scale_and_mirror(seed):
    rng = np.random.default_rng(seed)
    shape = MeanShape(rng.uniform(-4, 4, (6, 2)) @ [1, 1j], np.ones(6), np.arange(6), 12)
    true = View(complex(*rng.uniform(0, 500, 2)), np.exp(complex(*rng.uniform(0, (3, 7)))), 12, 12, bool(seed % 2))
    points = true.to_picture(shape.places)
    points[seed % 6] = np.nan
    found = shape.view_of(points, np.isfinite(points) * 1.0)
    assert found.mirrored == true.mirrored and np.allclose(found[:2], true[:2], atol=1e-2)
