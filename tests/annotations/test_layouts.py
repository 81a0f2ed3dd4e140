import numpy as np
import pytest
from helpers import figure, oriented, save, write_ade20k, write_coco, write_coco_split, write_cub, write_image_folder

from xtra_timm import XtraError
from xtra_timm.annotations.sample import Sample
from xtra_timm.annotations.shapes import IGNORE
from xtra_timm.evaluation import read_dataset


def as_windows_saves_it(path):
    path.write_bytes(b"\xef\xbb\xbf\r\n" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))


def test_image_folder(tmp_path):
    data = read_dataset(write_image_folder(tmp_path, 3))
    assert [(s.path.parent.name, s.label) for s in data.test] == [("negative", 0)] * 3 + [("plain", 1)] * 3
    assert len(data.train) == 6 and not read_dataset(tmp_path / "val").train


def test_cub_in_any_text_convention(tmp_path):
    root = write_cub(tmp_path / "CUB_200_2011")
    clean = read_dataset(tmp_path)
    assert (len(clean.train), len(clean.test)) == (8, 4) and np.isnan(clean.test[0].keypoints[2]).all()
    for file in root.rglob("*.txt"):
        as_windows_saves_it(file)
    assert repr(read_dataset(root)) == repr(clean)
    (root / "bounding_boxes.txt").write_text("1 2 3 4 5\n2 x\n")
    with pytest.raises(XtraError, match="bounding_boxes.txt, line 2"):
        read_dataset(root)


def test_ade20k(tmp_path):
    root = write_ade20k(tmp_path, 2)
    assert read_dataset(root).part_names == ["0", "1", "2"]
    assert set(read_dataset(root, 0).test[0].load().mask.ravel()) == {IGNORE, 1, 2}
    (root / "classes.txt").write_text("0 background\n1 head\n2 upper body\n")
    as_windows_saves_it(root / "classes.txt")
    assert read_dataset(root).part_names == ["background", "head", "upper body"]
    (root / "classes.txt").unlink()
    (root / "objectInfo150.txt").write_text(
        "Idx\tRatio\tTrain\tVal\tName\n1\t0.1\t5\t5\twall\n2\t0.1\t5\t5\tsky, air\n"
    )
    assert read_dataset(root).ignore_label == 0 and read_dataset(root).part_names[2] == "sky, air"
    (root / "annotations" / "training" / "1.png").unlink()
    with pytest.raises(XtraError, match="1.jpg has no annotation"):
        read_dataset(root)


@pytest.mark.parametrize(
    ("file", "folder"),
    [("annotations.json", "JPEGImages"), ("annotations/val/val.json", "images/val"), ("val.json", "val/n01")],
)
def test_polygons(tmp_path, file, folder):
    write_coco_split(tmp_path / file, tmp_path / folder)
    as_windows_saves_it(tmp_path / file)
    data = read_dataset(tmp_path)
    assert data.part_names == ["background", "head", "body"] and not data.train
    assert (data.test[0].load().mask == np.asarray(figure(0)[1])).mean() > 0.95


def test_left_and_right_merge(tmp_path):
    data = read_dataset(write_coco(tmp_path, names=("back_left_door", "back_right_door")))
    assert data.part_names == ["background", "back_door"] and data.test[0].load().mask.max() == 1


@pytest.mark.parametrize("orientation", range(1, 9))
def test_annotations_turn_with_their_picture(tmp_path, orientation):
    picture, mask, (head, _) = figure(0)
    path = save(picture, tmp_path / "a.png", exif=oriented(orientation))
    point, box = np.array([head[:2]]) + 1.5, np.reshape(head, (2, 2)) + [[0, 0], [1, 0]]
    loaded = Sample(path, read_mask=lambda size: np.asarray(mask, np.int32), keypoints=point, box=box).load()
    red = (np.asarray(loaded.picture) == (255, 0, 0)).all(axis=2)
    assert np.array_equal(red, loaded.mask == 1) and red[tuple(loaded.keypoints[0, ::-1].astype(int))]
    assert np.array_equal(loaded.box[:, ::-1], [np.argwhere(red).min(axis=0), np.argwhere(red).max(axis=0) + 1])


def test_a_wrong_layout_says_what_was_expected(pictures):
    with pytest.raises(XtraError, match="Expected ImageFolder.*CUB-200-2011.*ADE20K.*COCO"):
        read_dataset(pictures)
