"""Objects in the files of `xtra parts`. They are given here, so that the right values are known."""

import codecs
import csv
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import oriented, save
from PIL import Image

from xtra_timm.parts import window

BOXES = [(50, 10, 90, 20), (0, 20, 20, 60)]
COLOURS = [(200, 10, 30), (20, 40, 250)]


@pytest.fixture
def parts(xtra, lively_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture = Image.new("RGB", (96, 64), "grey")
    for box, colour in zip(BOXES, COLOURS):
        picture.paste(colour, box)
    save(picture, Path("in/a.png"))
    write_coco(["a.png", "elsewhere.png"])
    return lambda *flags, code=0: xtra("parts", *flags, "-o", "out", "--model", lively_name, "--size", 48, code=code)


def write_coco(names, boxes=BOXES):
    images = [{"id": i, "file_name": name} for i, name in enumerate(names)]
    outlines = [[[x0, y0, x1, y0, x1, y1, x0, y1]] for x0, y0, x1, y1 in boxes]
    notes = [{"image_id": i, "category_id": 1, "segmentation": each} for i in range(len(names)) for each in outlines]
    content = {"images": images, "annotations": notes, "categories": [{"id": 1, "name": "bar"}]}
    Path("bars.json").write_text(json.dumps(content))


def table(name):
    with open(f"out/{name}.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def objects(stem="a"):
    return np.array(Image.open(f"out/{stem}.objects.png"))


def test_the_table_has_the_right_values(parts):
    parts("in", "--objects", "bars.json", "--scale", 10)
    wholes = [list(row.values())[1:] for row in table("objects") if not row["part"]]
    assert [",".join(row) for row in wholes] == [
        "1,,,mm,4,4,1,0.0,7,1.5,200.0,10.0,30.0,1,0,",
        "2,,,mm,8,4,2,90.0,1,4,20.0,40.0,250.0,1,1,",
    ]
    labels = np.array(Image.open("out/a.labels.png"))
    for row in (row for row in table("objects") if row["part"]):
        pixels = ((objects() == int(row["object"])) & (labels == int(row["label"]))).sum()
        regions = [each for each in table("parts") if (each["object"], each["part"]) == (row["object"], row["part"])]
        assert round(100 * float(row["area"])) == pixels == sum(int(each["area"]) for each in regions)
        assert int(row["pieces"]) == len(regions) and float(row["red"]) == COLOURS[int(row["object"]) - 1][0]


def test_a_scale_stays_with_its_pictures(parts):
    save(Image.open("in/a.png").point(lambda value: value // 2), Path("later/b.png"))
    write_coco(["a.png", "b.png"])

    def lengths(*flags):
        parts(*flags, "--objects", "bars.json")
        return [row["length"] + row["unit"] for row in table("objects") if row["object"] == "1" and not row["part"]]

    assert lengths("in", "--scale", 10) == lengths("in") == ["4mm"]
    assert lengths("later") == ["4mm", "40px"] and lengths("later", "--scale", 20) == ["4mm", "2mm"]
    assert lengths("later", "--scale", "none") == ["4mm", "40px"]
    for bad in ("0", "nan", "12,5"):
        assert "pixels in a millimetre" in parts("in", "--scale", bad, code=2).err


def test_every_export_names_the_objects_and_gives_them_back(parts):
    parts("in", "--objects", "bars.json", "--csv", "--coco", "--yolo", "--labelme", "--crops")
    expected, numbers = objects(), [int(row["object"]) for row in table("parts")]
    assert [note["object"] for note in json.loads(Path("out/coco.json").read_text())["annotations"]] == numbers
    assert list(map(int, Path("out/yolo/objects/a.csv").read_text().split())) == numbers
    shapes = json.loads(Path("out/labelme/a.json").read_text())["shapes"]
    assert sorted(shape["group_id"] for shape in shapes) == sorted(numbers)
    assert np.array_equal(Image.open("out/objects/a.2.crop.png"), Image.new("RGBA", (20, 40), COLOURS[1]))
    for name in ("coco.json", "labelme/a.json"):
        Path("a.json").write_bytes(Path("out", name).read_bytes())
        parts("in", "--objects", "a.json")
        assert len(np.unique(expected * 3 + objects())) == 3


def test_yolo_boxes_lie_on_the_upright_photo(parts):
    save(Image.open("in/a.png"), Path("turned/t.jpg"), exif=oriented(6))
    save(Image.open("in/a.png"), Path("turned/without.png"))
    Path("t.txt").write_text("0 0.5 0.25 0.5 0.25\n")
    assert "1 picture(s), such as" in parts("turned", "--objects", "t.txt").err
    assert objects("t").shape == (96, 64) and objects("t").sum() == objects("t")[12:36, 16:48].sum() > 0
    assert not objects("without").any()


def test_changed_objects_are_done_again(parts):
    parts("in", "--objects", "bars.json")
    assert "already done" in parts("in", "--objects", "bars.json").err
    write_coco(["a.png"], BOXES[:1])
    parts("in", "--objects", "bars.json")
    assert objects().max() == 1


def test_mistakes_and_the_limit(parts, monkeypatch):
    assert "No such file" in parts("in", "--objects", "typo.json", code=1).err
    write_coco(["other.png"])
    assert "none of these pictures" in parts("in", "--objects", "bars.json", code=1).err
    save(Image.open("in/a.png"), Path("in/b.png"))
    write_coco(["a.png"], BOXES * 128)
    report = parts("in", "--objects", "bars.json", code=1).err
    assert "a.png: The picture has more objects than the limit of 255" in report and "1 refused" in report
    assert [path.name for path in Path("out").glob("*.labels.png")] == ["b.labels.png"]
    monkeypatch.setattr(window, "MAX_OBJECTS", 0)
    assert "2 refused" in parts("in", "--objects", "auto", code=1).err


def test_a_missing_part_has_a_row_and_its_picture_comes_first(parts, xtra, lively_name):
    parts("in", "--objects", "bars.json", "--csv")
    present = {row["label"] for row in table("objects") if row["object"] == "1"} - {""}
    absent = next(k for k in range(1, 8) if str(k) not in present)
    xtra("name", lively_name, "-o", "m", f"Flügel={absent}", f"body={','.join(present)}")
    save(Image.new("RGB", (96, 64)), Path("in/0 empty.png"))
    report = xtra("parts", "in", "-o", "out", "--model", "m", "--objects", "bars.json").err
    assert "No object was found in 1 picture(s): 0 empty.png" in report
    (row,) = (row for row in table("objects") if (row["object"], row["part"]) == ("1", "Flügel"))
    assert (row["area"], row["length"], row["check"]) == ("0", "", "missing")
    assert Path("out/objects.csv").read_bytes().startswith(codecs.BOM_UTF8)
    page = Path("out/index.html").read_text("utf-8")
    assert page.index('"name":"a.png"') < page.index('"name":"0 empty.png"') and "gel: missing" in page


def test_each_piece_has_a_row_in_millimetres(parts, xtra, lively_name):
    xtra("name", lively_name, "-o", "m", "legs=1,2,3,4,5,6,7")
    outlines = [[x, 10, x + 6, 10, x + 6, 10 + length, x, 10 + length] for x, length in ((10, 40), (22, 30))]
    note = {"image_id": 1, "category_id": 1, "segmentation": outlines}
    content = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "annotations": [note],
        "categories": [{"id": 1, "name": "x"}],
    }
    Path("legs.json").write_text(json.dumps(content))
    xtra("parts", "in", "-o", "out", "--model", "m", "--size", 48, "--objects", "legs.json", "--scale", 10)
    sizes = [float(row[key]) for row in table("parts") for key in ("area_mm2", "length_mm", "span_mm")]
    assert sizes == pytest.approx([2.4, 4, 4, 1.8, 3, 3], rel=0.03)
