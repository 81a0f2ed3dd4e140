"""What labelling tools, painting programs and spreadsheets really write gives the right labels, or names its cause."""

import base64
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import figure, oriented, save
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from pycocotools import mask as codec

from xtra_timm import XtraError
from xtra_timm.annotations.labels import read_labels
from xtra_timm.annotations.records import LabelOptions
from xtra_timm.evaluation import read_dataset
from xtra_timm.io.discovery import find_pictures
from xtra_timm.parts.window import find_window

PHOTO, MASK = figure(0)[0], np.array(figure(0)[1])
TRUTH = np.array(["background", "head", "body"])[MASK]
COLOURS = np.array([(0, 0, 0), (250, 50, 83), (51, 221, 255)], np.uint8)
SQUARE = [[16, 12], [32, 12], [32, 24], [16, 24]]
COPY = "a_png.rf.{}.jpg"


@pytest.fixture(autouse=True)
def _with_one_photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(PHOTO, Path("in/a.png"))


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(name)
    else:
        Path(name).write_text(content if isinstance(content, str) else json.dumps(content))


def read_all(source="labels", pictures="in", **flags):
    labels = read_labels(source, find_pictures([pictures]), LabelOptions(**flags))
    return {sample.path.name: np.array([*labels.names, "?"])[sample.load().mask] for sample in labels.samples}


def read(source="labels", **flags):
    """Each pixel's name, in the only labelled picture."""
    (names,) = read_all(source, **flags).values()
    return names


def refused(words, source="labels", **flags):
    with pytest.raises(XtraError, match=words):
        read_all(source, **flags)


def box_of(names, part="wheel"):
    return Image.fromarray(names == part).getbbox()


def coco(images, shapes, file="labels/result.json", **more):
    """One wheel for each image record."""
    shapes = [shape if isinstance(shape, dict) else [np.ravel(shape).tolist()] for shape in shapes]
    notes = [{"image_id": i, "category_id": 1, "segmentation": shape} for i, shape in enumerate(shapes)]
    records = [{"id": i, "width": 64, "height": 48} | image for i, image in enumerate(images)]
    write(file, {"images": records, "annotations": notes, "categories": [{"id": 1, "name": "wheel"}], **more})


def labelme(*shapes, file="labels/a.json", **more):
    write(file, {"shapes": [{"label": n, "shape_type": kind, "points": points} for n, kind, points in shapes], **more})


@pytest.mark.parametrize(
    "text",
    [
        "Pixel Value, Class\n0, background\n1, head\n2, body\n",
        '"Pixel Value","Class"\n"0","background"\n"2","body"\n"1","head"\n',
        "Pixel Value,Class\n0.0,background\n1.0,head\n2.0,body\n,\n",
        "sep=;\nBeetles 2024;;\n;;\nname;note;id\nbody;big, dark;2,0\nhead;;1,0\n",
        ",value,name\n0,2,body\n1,1,head\n",
        "Wert\tKlasse\n0\tbackground\n1\thead\n2\tbody",
        "body 2\nhead 1",
        "head\nbody",
        "background,head,body",
        "__ignore__\n_background_\nhead\nbody",
        "id,name,r,g,b\n2,body,9,9,200\n1,head,200,9,9",
    ],
)
def test_lists_of_values(text):
    write("labels/a.png", MASK)
    write("labels/_classes.csv", text)
    assert np.array_equal(read(), TRUTH)


@pytest.mark.parametrize(
    "text",
    [
        "# label:color_rgb:parts:actions\nbackground:0,0,0::\nbody:51,221,255::\nhead:250,50,83:eye,ear:\n",
        "name;r;g;b\nbackground;0;0;0\nhead;250;50;83\nbody;51;221;255\n",
        "b,g,r,name,note\n83,50,250,head,ok\n255,221,51,body,ok\n",
        "name,r,g,b\nunlabeled,0,0,0\nhead,250,50,83\nbody,51,221,255",
        "250 50 83\thead\n51 221 255\tbody",
        'name,color\nhead,#FA3253\nbody,"(51, 221, 255)"',
    ],
)
def test_lists_of_colours(text):
    write("labels/a.png", COLOURS[MASK])
    write("labels/class_dict.csv", text)
    assert np.array_equal(read(), TRUTH)


@pytest.mark.parametrize(("head", "body"), [(1, 2), (128, 255)])
def test_a_grey_colour_has_the_name_on_its_line(head, body):
    write("labels/SegmentationClass/a.png", np.array([[0] * 3, [head] * 3, [body] * 3], np.uint8)[MASK])
    write("labels/labelmap.txt", f"background:0,0,0::\nbody:{body},{body},{body}::\nhead:{head},{head},{head}::")
    assert np.array_equal(read(), TRUTH) and np.array_equal(read("labels/SegmentationClass"), TRUTH)


@pytest.mark.parametrize(
    ("text", "words", "flags"),
    [
        ("head\nbody\ntail", "--first-value", {"first_value": 1}),
        ("background:0,0,0::\nhead:9,0,0::\nbody:0,9,0::", "--first-value 0", {"first_value": 0}),
        ("0 background\n1 head\nbody\n3 tail", "line 3", None),
        ("value,name\n1,head\ntwo,body", "line 3", None),
        ("Pixel Value,Class", "columns", None),
        ("0,0,background\n1,1,head\n2,2,body", "columns", None),
        ("head:1,1,1::\ntail:1,1,1::", "#010101 twice", None),
        ("background:0,0,0::\ntyre:0,0,0::", "#000000 twice", None),
    ],
)
def test_a_list_with_two_readings(text, words, flags):
    write("labels/a.png", MASK)
    write("labels/classes.txt", text)
    refused(words)
    assert flags is None or np.array_equal(read(**flags), TRUTH)


def test_which_list_counts():
    write("home/cars/masks/a.png", MASK)
    write("home/labels.txt", "background\nhead\nbody")
    assert set(read("home/cars/masks").ravel()) == {"background", "1", "2"}
    assert np.array_equal(read("home/cars/masks", classes="home/labels.txt"), TRUTH)
    write("home/cars/classes.txt", "background\nhead\nbody")
    assert np.array_equal(read("home/cars/masks"), TRUTH)
    write("home/cars/labels.txt", "background\nbody\nhead")
    refused("differently. Choose with --classes", "home/cars/masks")


@pytest.mark.parametrize("paint", [(0, 0, 0), (255, 255, 255), (255, 0, 0)])
@pytest.mark.parametrize(("hidden", "opacity", "mode"), [(0, 255, "RGBA"), (255, 100, "RGBA"), (255, 255, "P")])
def test_paint_on_a_clear_layer(paint, hidden, opacity, mode):
    layer = np.where(MASK[..., None] > 0, (*paint, opacity), (hidden, hidden, hidden, 0)).astype(np.uint8)
    layer[0, :5] = (*paint, opacity // 3 * (mode != "P"))  # a soft brush's rim
    save(Image.fromarray(layer).convert(mode), Path("labels/a.png"))
    write("labels/classes.txt", "background\nbeetle")
    assert np.array_equal(read() == "beetle", MASK > 0)
    assert find_window(PHOTO.size, None, Image.open("labels/a.png")).inside.sum() == (MASK > 0).sum()


def test_black_that_may_be_paint():
    write("labels/a.png", np.array([(0, 0, 0, 0), (0, 0, 0, 255), (255, 0, 0, 255)], np.uint8)[MASK])
    refused("black may be paint")
    write("labels/labelmap.txt", "head:0,0,0::\nbody:255,0,0::")
    assert np.array_equal(read(), TRUTH)
    write("ink/a.png", np.where(MASK > 0, 0, 255).astype(np.uint8))
    write("ink/classes.txt", "background\nbeetle")
    refused("white all round", "ink")
    write("ink/classes.txt", "0 beetle\n255 background")
    assert np.array_equal(read("ink") == "beetle", MASK > 0)


@pytest.mark.parametrize("seed", range(16))
def test_soft_edges_go_to_the_nearer_paint(seed):
    rng, large = np.random.default_rng(seed), Image.new("L", (512, 384))
    for part in (1, 2)[: 1 + seed % 2]:
        x, y = rng.integers(20, 60, 2) + (200 * (part - 1), 0)
        ImageDraw.Draw(large).ellipse((x, y, x + 240, y + 280), part)
    painted = Image.fromarray(COLOURS[np.array(large)]) if seed % 4 else large.point(lambda value: 255 * value)
    soft = painted.resize((128, 96), list(Image.Resampling)[1 + seed % 5])
    save(soft.filter(ImageFilter.GaussianBlur(seed // 8)), Path("labels/a.png"))
    save(PHOTO.resize((128, 96)), Path("in/a.png"))
    names, truth = read(), np.array(large)[2::4, 2::4]
    expected = np.array(["background", "#fa3253" if seed % 4 else "255", "#33ddff"])[truth]
    assert set(names.ravel()) == set(expected.ravel()) and (names == expected).mean() > 0.985
    assert find_window((128, 96), None, Image.open("labels/a.png")).inside.sum() == (names != "background").sum()


def test_thin_parts_are_no_soft_edge():
    colours = COLOURS[MASK]
    colours[2, 5:40], colours[45, 5:40] = (125, 25, 41), (0, 255, 0)
    write("labels/a.png", colours)
    assert [(read() == name).sum() for name in ("#7d1929", "#00ff00")] == [35, 35]


def test_blank_labels_are_not_labelled_yet():
    save(PHOTO, Path("in/b.png"))
    write("labels/a.png", MASK)
    write("labels/b.png", 0 * MASK)
    assert list(read_all()) == ["a.png"]
    assert (read_all(keep_blank=True)["b.png"] == "background").all()


@pytest.mark.parametrize("masks", ["SegmentationClassPNG", "SegmentationClass"])
def test_labelmes_voc_export(masks):
    for folder in ("JPEGImages", "SegmentationClassVisualization"):
        save(PHOTO, Path("voc", folder, "a.jpg"))
    write(f"voc/{masks}/a.png", MASK)
    write("voc/SegmentationObject/a.png", MASK // 2)
    write("voc/class_names.txt", "_background_\nhead\nbody")
    assert np.array_equal(read("voc", pictures="voc"), TRUTH) and np.array_equal(read("voc"), TRUTH)


def test_two_formats_need_a_choice():
    write("labels/a.png", MASK)
    labelme(("wheel", "polygon", SQUARE))
    refused("--only labelme or --only masks")
    assert box_of(read(only=["labelme"])) == (16, 12, 33, 25)


@pytest.mark.parametrize(
    ("kind", "points"),
    [
        *((kind, SQUARE) for kind in (None, "rectangle", "rotation", "quadrilateral", "oriented_rectangle")),
        ("cuboid", [[16, 12], [28, 12], [28, 20], [16, 20], [20, 16], [32, 16], [32, 24], [20, 24]]),
    ],
)
def test_every_shape_with_an_area_is_drawn(kind, points):
    labelme(("wheel", kind, points))
    assert box_of(read()) == (16, 12, 33, 25) and read()[18, 24] == "wheel"


def test_slips_in_labelmes_files():
    save(PHOTO, Path("in/b.png"))
    labelme(("wheel", "circle", [[20, 20], [20, 25]]))
    labelme(("wheel ", "polygon", SQUARE), ("WHEEL", "polygon", SQUARE), file="labels/b.json")
    assert {name.lower() for names in read_all().values() for name in names.ravel()} == {"background", "wheel"}
    assert box_of(np.char.lower(read_all()["a.png"])) == (15, 15, 26, 26)
    labelme(("wheel", "spline", SQUARE))
    refused("unknown type 'spline'")
    write("labels/a.json", "")
    refused("a.json is not valid JSON")


def test_renumbered_labelme_pairs():
    save(figure(1)[0].rotate(180), Path("in/b.png"))
    for shown in ("a.png", "b.png"):
        data = base64.b64encode(Path("in", shown).read_bytes()).decode()
        labelme(("wheel", "polygon", SQUARE), file="in/b.json", imagePath="a.png", imageData=data)
        assert list(read_all("in")) == [shown]
    labelme(("wheel", "polygon", SQUARE), file="in/b.json", imagePath="a.png")
    refused("--pair-by", "in")
    assert [list(read_all("in", pair_by=way)) for way in ("name", "content")] == [["b.png"], ["a.png"]]


def test_points_and_lines_leave_the_rest_unknown():
    marks = [("wheel", "point", [[5, 5]]), ("door", "linestrip", [[10, 30], [30, 30], [30, 40]])]
    labelme(*marks)
    assert [read()[y, x] for x, y in ((5, 5), (55, 9))] == ["wheel", "?"]
    labelme(*marks, ("background", "rectangle", [[50, 0], [63, 47]]))
    assert [read()[y, x] for x, y in ((5, 5), (20, 30), (55, 9), (25, 36))] == ["wheel", "door", "background", "?"]
    labelme(*marks, ("roof", "polygon", SQUARE))
    assert [read()[y, x] for x, y in ((5, 5), (8, 5), (55, 9))] == ["wheel", "?", "background"]
    save(PHOTO, Path("in/b.png"))
    labelme(file="labels/b.json", flags={"background": True})
    assert (read_all()["b.png"] == "background").all()


@pytest.mark.parametrize(
    "name", ["my-car-v1-2_JPG.rf.5e5e.jpg", "images\\0a1b2c3d-my_car_v1.2.jpg", "0a1b2c3d__my%20car%20v1.2.jpg"]
)
def test_a_renamed_picture(name):
    save(PHOTO, Path("in/my car v1.2.jpg"))
    coco([{"file_name": name}], [SQUARE])
    assert box_of(read_all()["my car v1.2.jpg"]) == (16, 12, 32, 24)


def test_a_stretched_copy_counts_where_that_is_certain():
    coco([{"file_name": COPY.format(1), "width": 32, "height": 32}], [[[8, 8], [16, 8], [16, 16], [8, 16]]])
    refused("--stretched")
    assert box_of(read(stretched=True)) == (16, 12, 32, 24)
    write("labels/README.roboflow.txt", "* Resize to 32x32 (Stretch)\n\nNo image augmentation techniques were applied.")
    assert box_of(read()) == (16, 12, 32, 24)
    write("labels/README.roboflow.txt", "* Resize to 32x32 (Fit (black edges))")
    refused("export's own pictures")
    save(PHOTO.resize((32, 32)), Path("labels", COPY.format(1)))
    assert box_of(read()) == (16, 12, 32, 24)
    save(ImageOps.pad(PHOTO, (32, 32)), Path("labels", COPY.format(1)))
    refused("export's own pictures")


@pytest.mark.parametrize("plain", [0, 1])
def test_a_mirrored_copy_does_not_land_on_the_photo(plain):
    shapes = [np.array(SQUARE) + (16 * (i != plain), 0) for i in range(2)]
    coco([{"file_name": COPY.format(i), "extra": {"name": "a.png"}} for i in range(2)], shapes)
    refused("labelled twice")
    for i in range(2):
        save(PHOTO if i == plain else ImageOps.mirror(PHOTO), Path("labels", COPY.format(i)))
    assert box_of(read()) == (16, 12, 32, 24)


def test_a_record_of_another_folders_picture():
    images = [{"file_name": "other/a.png"}, {"file_name": "in/a.png"}]
    for shapes in ([SQUARE], [SQUARE, SQUARE]):
        coco(images, shapes)
        refused("labelled twice")
    coco(images[::-1], [SQUARE])
    assert box_of(read()) == (16, 12, 32, 24)


@pytest.mark.parametrize(("orientation", "size"), [(3, (64, 48)), (6, (48, 64))])
def test_label_studios_phone_photo(orientation, size):
    save(PHOTO, Path("in/a.png"), exif=oriented(orientation))
    coco([{"file_name": "images/a.png"}], [np.array(SQUARE) / size * (64, 48)], info={"contributor": "Label Studio"})
    assert box_of(read()) == (16, 12, 32, 24) and read().shape == size[::-1]


@pytest.mark.parametrize("seed", range(10))
def test_run_lengths_are_pycocotools(seed):
    rng = np.random.default_rng(seed)
    pixels = (rng.random((6, 8)) < rng.uniform(0.1, 1)).repeat(8, axis=0).repeat(8, axis=1)
    runs = codec.encode(np.asfortranarray(pixels, np.uint8))
    coco([{"file_name": "a.png"}], [runs | {"counts": runs["counts"].decode()}])
    assert np.array_equal(read() == "wheel", pixels)


def test_yolo_folders():
    line = "1 0.25 0.25 0.5 0.25 0.5 0.5 0.25 0.5"
    for split in ("train", "valid"):
        save(PHOTO, Path("set", split, "images", "a.png"))
        write(f"set/{split}/labels/a.txt", line)
    write("set/data.yaml", "names:\n  1: on\n  0: off")
    data = read_dataset("set")
    assert data.part_names == ["background", "off", "on"] and data.test[0].path.parts[1] == "valid"
    assert box_of(data.train[0].load().mask, 2) == (16, 12, 32, 24)
    write("labels/classes.txt", "door\nwheel")
    for bad, words in (("2" + line[1:], "class 2"), (line + " 0.9", "pairs"), ("1 16 12 32 12 32 24", "fractions")):
        write("labels/a.txt", f"{line}\n{bad}")
        refused(f"line 2.*{words}")
    write("labels/a.txt", "1 0.5 0.5 0.2 0.2")
    refused("boxes without a segmentation")


def test_memory_does_not_grow_with_the_outlines():
    save(PHOTO.resize((1000, 750)), Path("in/a.png"))
    peaks = []
    for count in (2, 200):
        labelme(*(("wheel", "polygon", (np.array(SQUARE) + 3 * i).tolist()) for i in range(count)))
        sample = read_labels("labels", find_pictures(["in"])).samples[0]
        tracemalloc.start()
        sample.load_mask()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.05 * peaks[0]


def test_labels_find_their_picture_by_the_folder_that_they_lie_in():
    for day, name in (("day1", "wheel"), ("day2", "door")):
        save(PHOTO, Path("in", day, "b.png"))
        labelme((name, "polygon", SQUARE), file=f"labelme/{day}/b.json", imagePath="D:\\old\\b.png")
        write(f"yolo/{day}/b.txt", "0 0.25 0.25 0.5 0.25 0.5 0.5")
        write(f"yolo/{day}/classes.txt", name)
    for source in ("labelme", "yolo"):
        labels = read_labels(source, find_pictures(["in"]))
        found = {sample.path.parent.name: labels.names[sample.load_mask().max()] for sample in labels.samples}
        assert found == {"day1": "wheel", "day2": "door"}


def test_a_date_is_no_tools_prefix():
    coco([{"file_name": "20240131-a.png"}], [SQUARE])
    refused("not among the pictures")


def test_a_training_split_alone_may_be_unfinished():
    save(PHOTO, Path("in/b.png"))
    coco([{"file_name": "a.png"}, {"file_name": "b.png"}], [SQUARE], file="in/annotations/instances_Train.json")
    assert [sample.path.name for sample in read_dataset("in").test] == ["a.png"]
