"""Annotations as people have them. The seeded tests save one content in many ways, and expect one result."""

import json
import random
import struct
import zlib

import numpy as np
import pytest
from helpers import figure, oriented, save, write_ade20k, write_coco, write_coco_split, write_cub, write_image_folder
from PIL import Image
from pycocotools import mask as codec

from xtra_timm import XtraError
from xtra_timm.annotations.class_lists import read_class_list
from xtra_timm.annotations.sample import check_classes
from xtra_timm.annotations.shapes import IGNORE
from xtra_timm.evaluation import read_dataset
from xtra_timm.io.discovery import find_pictures

NAMES = ["background", "head", "upper body"]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]
TRUTH = np.asarray(figure(100)[1]).astype(np.int32)  # the first validation mask of write_ade20k


def save_grey_png(values, path, bits):
    """Pillow writes no grey PNG of 2 or 4 bits."""
    digits = (values[..., None] >> np.arange(bits)[::-1]) & 1
    rows = np.packbits(digits.reshape(len(values), -1).astype(np.uint8), axis=1)
    header = struct.pack(">IIBBBBB", *values.shape[::-1], bits, 0, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(np.pad(rows, ((0, 0), (1, 0))).tobytes()), b"IEND")
    framed = [struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def save_mask(values, path, form):
    path.unlink()
    if isinstance(form, int):
        return save_grey_png(values, path, form)
    if form in ("int32", "float32"):
        return Image.fromarray(values.astype(form)).save(path.with_suffix(".tif"))
    image = Image.fromarray(values.astype(np.uint8))
    if form == "P":
        image.putpalette(np.random.default_rng(0).bytes(768))
    return image.convert(form).save(path)


def with_masks(root, change, form="L"):
    for path in list(write_ade20k(root, 2).glob("annotations/*/*.png")):
        save_mask(change(np.asarray(Image.open(path)).astype(np.int32)), path, form)
    return root


def edit_json(file, change):
    content = json.loads(file.read_bytes())
    change(content)
    file.write_text(json.dumps(content))


def named_masks(data):
    names = np.array([*data.part_names, "void"])
    return {sample.path.name: names[sample.load().mask].tolist() for sample in data.test}


@pytest.mark.parametrize("form", [2, 4, 8, 16, "P", "LA", "RGB", "RGBA", "int32", "float32"])
def test_a_mask_of_any_depth(tmp_path, capsys, form):
    data = read_dataset(with_masks(tmp_path, lambda mask: mask, form))
    assert np.array_equal(data.test[0].load().mask, TRUTH) and data.part_names == ["0", "1", "2"]
    assert not capsys.readouterr().err


@pytest.mark.parametrize(("white", "form"), [(1, 1), (255, 8), (255, "RGB"), (255, 16), (65535, 16)])
def test_white_on_black_is_two_classes(tmp_path, white, form):
    (with_masks(tmp_path, lambda mask: (mask > 0) * white, form) / "classes.txt").write_text("background\nbird\n")
    data = read_dataset(tmp_path)
    assert np.array_equal(data.test[0].load().mask, TRUTH > 0) and data.part_names == ["background", "bird"]


@pytest.mark.parametrize(
    ("void", "form", "flag"), [(255, 8, None), (65535, 16, None), (-1, "int32", None), (250, 8, 250)]
)
def test_void(tmp_path, void, form, flag):
    data = read_dataset(with_masks(tmp_path, lambda mask: np.where(mask == 2, void, mask), form), flag)
    assert np.array_equal(data.test[0].load().mask, np.where(TRUTH == 2, IGNORE, TRUTH)) and len(data.part_names) == 2


def test_white_that_may_be_a_part_or_void(tmp_path):
    root = with_masks(tmp_path / "greys", lambda mask: np.array([0, 128, 255])[mask])
    with pytest.raises(XtraError, match="may be a part or void. Pass --ignore-label 255"):
        read_dataset(root)
    assert read_dataset(root, 255).part_names == ["0", "128"]
    (root / "classes.txt").write_text("0 sky\n128 head\n255 body\n")
    assert set(np.ravel(named_masks(read_dataset(root))["0.jpg"])) == {"sky", "head", "body"}
    data = read_dataset(with_masks(tmp_path / "large", lambda mask: mask * 30000, 16))
    assert data.part_names == ["0", "30000", "60000"] and np.array_equal(data.test[0].load().mask, TRUTH)


def test_a_bad_validation_mask_is_refused_on_reading(tmp_path):
    path = write_ade20k(tmp_path, 2) / "annotations" / "validation" / "1.png"
    for picture, form, words in (
        (figure(0)[0], "PNG", "anti-aliasing"),
        (figure(0)[1], "JPEG", "JPEG"),
        (figure(0, (32, 24))[1], "PNG", "annotation is 32 x 24"),
        (Image.new("1", (13000, 13000)), "PNG", "megapixels"),
    ):
        picture.save(path, form)
        with pytest.raises(XtraError, match=words):
            read_dataset(tmp_path)


@pytest.mark.parametrize("seed", range(40))
def test_a_class_list_saved_in_any_way(tmp_path, seed):
    rng = random.Random(seed)
    gap = rng.choice([" ", "\t", ",", ": "])
    form, header = rng.choice(
        [("{name}", "name"), ("{name}", "__ignore__"), ("{i}{gap}{name}", f"id{gap}name"), ("{name}{gap}{i}", "Parts")]
    )
    lines = [form.format(i=i, gap=gap, name=name) + rng.choice(["", " ", " # a note"]) for i, name in enumerate(NAMES)]
    if "{i}" in form:
        rng.shuffle(lines)
    lines = [header] * rng.randrange(2) + lines
    for extra in ("", "# 1 comment"):
        lines.insert(rng.randint(0, len(lines)), extra)
    text = rng.choice(["\n", "\r\n", "\r"]).join(lines)
    (tmp_path / "classes.txt").write_bytes(text.encode(rng.choice(ENCODINGS)))
    rows = read_class_list(tmp_path / "classes.txt").numbered(0)
    assert {row.value: row.name for row in rows if row.value >= 0} == dict(enumerate(NAMES))


def test_class_lists_that_repeat_or_are_ambiguous(tmp_path):
    file = write_ade20k(tmp_path, 1) / "classes.txt"
    file.write_text("background\nwing\nwing\n")
    assert read_dataset(tmp_path).part_names == ["background", "wing (1)", "wing (2)"]
    file.write_text("hand\nfinger 1\nfinger 2\n")
    assert read_dataset(tmp_path, first_value=0).part_names == ["hand", "finger 1", "finger 2"]
    for text, words in (("0 a\n1 b\n1 c\n2 d", "names 1 twice"), ("my birds\nbackground\na\nb", "or a title")):
        file.write_text(text)
        with pytest.raises(XtraError, match=words):
            read_dataset(tmp_path)


def resave_coco(content, rng):
    def spell(number):
        return rng.choice([int, str, float])(number)

    image_ids, category_ids = rng.sample(range(99), 4), rng.sample(range(99), 2)
    for image in content["images"]:
        sizes = rng.choice([{}, {"width": None, "height": None}, {"width": spell(64), "height": spell(48)}])
        del image["width"], image["height"]
        image.update(sizes, id=spell(image_ids[image["id"]]))
    for category in content["categories"]:
        category["id"] = spell(category_ids[category["id"]])
    for annotation in content["annotations"]:
        polygon = annotation["segmentation"][0]
        rle = codec.frPyObjects([polygon], 48, 64)[0]
        changes = np.flatnonzero(np.diff(codec.decode(rle).ravel("F"))) + 1
        counts = [rle["counts"].decode(), np.diff([0, *changes, 48 * 64]).tolist()]
        points = np.reshape(polygon, (-1, 2)).tolist()
        shapes = [[polygon], polygon, points, [points], *({"size": [48, 64], "counts": c} for c in counts)]
        annotation.update(id=0, segmentation=rng.choice(shapes), bbox=rng.choice([[], None, annotation["bbox"]]))
        annotation["image_id"] = spell(image_ids[annotation["image_id"]])
        annotation["category_id"] = spell(category_ids[annotation["category_id"]])
    content["images"].append(content["images"][0])
    for records in content.values():
        rng.shuffle(records)


@pytest.mark.parametrize("seed", range(12))
def test_coco_saved_in_any_way(tmp_path, capsys, seed):
    rng = random.Random(seed)
    clean = named_masks(read_dataset(write_coco(tmp_path / "clean")))
    layout = rng.choice(["{}/_annotations.coco.json", "annotations/parts_{}.json", "{}.json"])
    for split in ("train", rng.choice(["valid", "val", "test"])):
        file = tmp_path / "other" / layout.format(split)
        write_coco_split(file, tmp_path / "other" / split)
        edit_json(file, lambda content: resave_coco(content, rng))
        file.write_bytes(file.read_text().encode(rng.choice(ENCODINGS)))
    (tmp_path / "other" / "val_scores.json").write_text('{"images": 4}')
    data = read_dataset(tmp_path / "other")
    assert named_masks(data) == clean and not capsys.readouterr().err
    assert {s.path.parent.name for s in data.train} == {"train"} and data.test[0].path.parent.name == split


@pytest.fixture
def edited(tmp_path):
    """Read a COCO file, after `change` has had one of its lists."""

    def read(key, change):
        write_coco_split(tmp_path / "annotations.json", tmp_path / "images")
        edit_json(tmp_path / "annotations.json", lambda content: change(content[key]))
        return read_dataset(tmp_path)

    return read


def scale(annotations, factors):
    for annotation in annotations:
        annotation["segmentation"] = [(np.reshape(annotation["segmentation"][0], (-1, 2)) * factors).ravel().tolist()]


@pytest.mark.parametrize(
    ("key", "change", "words"),
    [
        ("images", lambda rows: rows[1].update(id=0), "id 0 to both 0.png"),
        ("categories", lambda rows: rows[1].update(id="0"), "id 0 to both head"),
        ("images", lambda rows: rows[1].update(width=32), "annotation is 32 x 48"),
        ("images", lambda rows: rows[1].pop("file_name"), r"images\[1\].file_name"),
        ("annotations", lambda rows: [row.pop("segmentation") for row in rows], "boxes without a segmentation"),
        ("annotations", lambda rows: rows[0].update(segmentation={"size": [2, 3], "counts": [6]}), "RLE of 3 x 2"),
        ("annotations", lambda rows: rows[0].update(segmentation={"size": [48, 64], "counts": [6]}), "add up"),
        ("annotations", lambda rows: scale(rows[:1], 1e9), "mostly outside"),
        ("annotations", lambda rows: scale(rows, 2), "mostly outside"),
        ("annotations", lambda rows: rows[0].update(segmentation={"size": [48, 64], "counts": "d0a0"}), "add up"),
        ("annotations", lambda rows: scale(rows[:1], 1 / 64), "between 0 and 1"),
    ],
)
def test_ambiguous_coco_is_refused(edited, key, change, words):
    with pytest.raises(XtraError, match=words):
        edited(key, change)


def test_boxes_are_drawn_and_strays_are_named(edited, capsys):
    clean = edited("images", len).test[0].load().mask
    assert np.array_equal(
        edited("annotations", lambda rows: rows[0].update(segmentation=[])).test[0].load().mask, clean
    )
    turned = {"segmentation": [], "bbox": [20, 2, 4, 12], "attributes": {"rotation": 90}}
    mask = edited("annotations", lambda rows: rows[0].update(turned)).test[0].load().mask
    assert Image.fromarray(mask == 1).getbbox() == (16, 6, 28, 10)
    edited("images", list.pop)
    assert "2 annotation(s)" in capsys.readouterr().err


def test_one_rule_for_left_and_right(tmp_path):
    names = ["background", "left door", "right door"]
    (write_ade20k(tmp_path / "masks", 1) / "classes.txt").write_text("\n".join(names))
    for root in (tmp_path / "masks", write_coco(tmp_path / "coco", names=names[1:])):
        assert read_dataset(root, keep_sides=True).part_names == names
        assert read_dataset(root).part_names == ["background", "door"]


def test_splits_are_whole_words_and_no_year_is_guessed(tmp_path):
    for name in ("trainval2017", "train_val", "train2014", "val2014", "train2017", "val2017", "test2018"):
        write_coco_split(tmp_path / "annotations" / f"instances_{name}.json", tmp_path / name, 1)
    with pytest.raises(XtraError, match="all of one split.*--only"):
        read_dataset(tmp_path)
    data = read_dataset(tmp_path, only=["*2017*"])
    assert [sample.path.parent.name for sample in data.train + data.test] == ["train2017", "val2017"]


def test_exif_where_the_size_cannot_tell(tmp_path):
    def turn(name, angle, orientation):
        path = tmp_path / "images" / "validation" / name
        Image.open(path).rotate(angle, expand=True).save(path, exif=oriented(orientation))

    write_ade20k(tmp_path, 2)
    turn("0.jpg", 180, 3)
    with pytest.raises(XtraError, match="EXIF orientation.*--drawn-on"):
        read_dataset(tmp_path)
    assert np.array_equal(read_dataset(tmp_path, drawn_on="stored").test[0].load().mask, TRUTH[::-1, ::-1])
    assert np.array_equal(read_dataset(tmp_path, drawn_on="upright").test[0].load().mask, TRUTH)
    turn("1.jpg", 90, 6)  # its mask's size shows that this set was annotated upright
    assert np.array_equal(read_dataset(tmp_path).test[0].load().mask, TRUTH)


@pytest.mark.parametrize("extension", ["png", "tif"])
@pytest.mark.parametrize("orientation", [3, 6])
@pytest.mark.parametrize("tagged", [False, True])
def test_a_mask_of_the_stored_pixels(tmp_path, extension, orientation, tagged):
    picture, mask, _ = figure(0)
    save(picture, tmp_path / "images" / "val" / f"a.{extension}", exif=oriented(orientation))
    save(mask, tmp_path / "annotations" / "val" / f"a.{extension}", exif=oriented(orientation if tagged else 1))
    loaded = read_dataset(tmp_path, drawn_on="stored").test[0].load()
    assert np.array_equal((np.asarray(loaded.picture) == (255, 0, 0)).all(axis=2), loaded.mask == 1)


def rewrite_rows(file, change):
    file.write_text("\n".join(" ".join(map(str, change(*line.split()))) for line in file.read_text().splitlines()))


def test_cub_with_text_ids_and_numbers_from_zero(tmp_path):
    clean = repr((data := read_dataset(write_cub(tmp_path))).train + data.test)
    for file in tmp_path.rglob("*.txt"):
        rewrite_rows(file, lambda image, *rest: (f"bird{image}", *rest))
    for name in ("image_class_labels.txt", "parts/part_locs.txt"):
        rewrite_rows(tmp_path / name, lambda image, number, *rest: (image, int(number) - 1, *rest))
    assert repr((data := read_dataset(tmp_path)).train + data.test) == clean
    rewrite_rows(tmp_path / "images.txt", lambda image, *rest: ("bird1", *rest))
    with pytest.raises(XtraError, match="id bird1 twice"):
        read_dataset(tmp_path)


def test_keypoints_that_do_not_fit(tmp_path, capsys):
    file = write_cub(tmp_path) / "parts" / "part_locs.txt"
    rewrite_rows(
        file, lambda image, part, x, y, shown: (image, part, 500 if (image, part) == ("3", "1") else x, y, shown)
    )
    assert np.isnan(read_dataset(tmp_path).test[0].keypoints[:, 0]).tolist() == [True, False, True]
    assert "outside the picture" in capsys.readouterr().err
    for value, words in ((0.5, "between 0 and 1"), (500, "resized")):
        rewrite_rows(file, lambda image, part, x, y, shown, value=value: (image, part, value, value, shown))
        with pytest.raises(XtraError, match=words):
            read_dataset(tmp_path)


def test_validation_folders_without_the_training_classes(tmp_path):
    val = write_image_folder(tmp_path, 1) / "val"
    (val / "plain").rename(val / "images")
    with pytest.raises(XtraError, match="lacks 1 validation class.*images"):
        check_classes(read_dataset(tmp_path))
    (val / "negative" / "0.png").rename(val / "images" / "1.png")
    (val / "val_annotations.txt").write_text("0.png\tplain\t0\t0\t9\t9\n1.png\tnegative\t0\t0\t9\t9\n")
    assert [sample.label for sample in read_dataset(tmp_path).test] == [1, 0]
    (val / "images").rename(tmp_path / "test")
    val.rename(tmp_path / "old")
    with pytest.raises(XtraError, match="lie directly in it"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("images/7.png", "annotations/7.png"),
        ("JPEGImages/7.jpg", "SegmentationClass/7.png"),
        ("7.jpg", "7.png"),
        ("7.png", "7_mask.png"),
        ("img_7.jpg", "mask-7.tif"),
        ("a/x_7_leftImg8bit.png", "a/x_7_gtFine_labelIds.png"),
    ],
)
def test_masks_are_not_taken_for_photos(tmp_path, capsys, photo, mask):
    picture, labels, _ = figure(0)
    photos = {save(picture, tmp_path / name) for name in (photo, "masks/7.png", "masks/8.png")}
    photos.add(save(labels, tmp_path / "drawings" / "7.png"))
    save(labels, tmp_path / mask)
    assert {found.path for found in find_pictures([tmp_path])} == photos and "1 mask(s)" in capsys.readouterr().err
    assert find_pictures([tmp_path / mask])[0].path == tmp_path / mask
