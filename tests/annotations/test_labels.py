"""The same labels, saved as each tool saves them, give the same masks."""

import base64
import io
import json

import numpy as np
import pytest
from helpers import figure, oriented, save, write_pictures
from PIL import Image

from xtra_timm import XtraError
from xtra_timm.annotations.labels import read_labels
from xtra_timm.io.discovery import find_pictures

NAMES = ["background", "left part", "right part"]
COLOURS = np.array([(0, 0, 0), (0, 0, 200), (10, 200, 10)], np.uint8)
LABELLED = (1, 3)
LIST = "\r\n".join(NAMES)


def corners(box, closed=1):
    left, top, right, bottom = box
    return [[left, top], [right + closed, top], [right + closed, bottom + closed], [left, bottom + closed]]


def coco(root, roboflow=False):
    content = {"categories": [{"id": i, "name": name} for i, name in enumerate(["things", *NAMES[1:]])]}
    content["images"] = [{"id": i, "file_name": f"C:\\task\\{i:02}.png", "width": 64, "height": 48} for i in range(6)]
    for image in content["images"] if roboflow else ():
        image |= {"file_name": f"{image['id']:02}_png.rf.8f3a.jpg", "extra": {"name": f"{image['id']:02}.png"}}
    content["annotations"] = [
        {"image_id": i, "category_id": part, "segmentation": [sum(corners(box), [])]}
        for i in LABELLED
        for part, box in enumerate(figure(i)[2], start=1)
    ]
    (root / "labels" / "train").mkdir(parents=True)
    (root / "labels" / "train" / "_annotations.coco.json").write_text(json.dumps(content), encoding="utf-8-sig")
    return root / "labels"


def roboflow(root):
    return coco(root, roboflow=True) / "train" / "_annotations.coco.json"


def labelme(root):
    for i in LABELLED:
        head, body = figure(i)[2]
        piece = io.BytesIO()
        Image.new("1", (body[2] - body[0] + 1, body[3] - body[1] + 1), 1).save(piece, "PNG")
        shapes = [
            {"label": NAMES[1], "points": corners(head, 0), "shape_type": "polygon"},
            {"label": NAMES[2], "points": [body[2:], body[:2]], "shape_type": "rectangle"},
        ]
        if i == 3:
            shapes[1] |= {"shape_type": "mask", "mask": base64.b64encode(piece.getvalue()).decode()}
        content = {"shapes": shapes, "imagePath": f"..\\old\\{i:02}.png", "imageWidth": 64, "imageHeight": 48}
        (root / "in" / f"{i:02}.json").write_text(json.dumps(content))
    return root / "in"


def yolo(root):
    (root / "export" / "labels" / "train").mkdir(parents=True)
    (root / "export" / "data.yaml").write_text(f"names: {NAMES[1:]}")
    for i in range(5):
        paths = [(np.array(corners(box)) / (64, 48)).ravel() for box in figure(i)[2] if i in LABELLED]
        lines = [" ".join(map(str, [part, *path])) for part, path in enumerate(paths)]
        (root / "export" / "labels" / "train" / f"{i:02}.txt").write_text("\r\n".join(lines))
    return root / "export"


def masks(root, make=lambda mask: mask, name="labels/{:02}.png", listing=("classes.txt", LIST)):
    for i in LABELLED:
        path = save(make(figure(i)[1]), root / name.format(i))
    (path.parent / listing[0]).write_text(listing[1])
    return path.parent


def beside_the_pictures(root):
    return masks(root, name="in/{:02}_mask.png")


def sixteen_bits(root):
    return masks(root, lambda mask: Image.fromarray(np.array(mask, np.uint16)), "labels/{:02}.png.tif")


def in_colour(root, make=lambda mask: Image.fromarray(COLOURS[np.array(mask)])):
    lines = [f"{name}:{r},{g},{b}::" for name, (r, g, b) in zip(NAMES, COLOURS)]
    return masks(root, make, listing=("labelmap.txt", "\n".join(["# label:color_rgb:parts:actions", *lines])))


def optimised_palettes(root):
    orders = iter([(0, 1, 2), (2, 0, 1)])

    def shuffled(mask):
        order = np.array(next(orders), np.uint8)
        image = Image.fromarray(order[np.array(mask)])
        image.putpalette(COLOURS[order.argsort()].tobytes())
        return image

    return in_colour(root, shuffled)


@pytest.mark.parametrize(
    "write", [coco, roboflow, labelme, yolo, masks, beside_the_pictures, sixteen_bits, in_colour, optimised_palettes]
)
def test_every_form_gives_the_same_labels(tmp_path, write):
    files = write_pictures(tmp_path / "in", 5)
    labels = read_labels(write(tmp_path), find_pictures([tmp_path / "in"]))
    assert labels.names == NAMES and [sample.path for sample in labels.samples] == [files[i] for i in LABELLED]
    for i, sample in zip(LABELLED, labels.samples):
        assert (sample.load().mask != np.array(figure(i)[1])).sum() <= 33  # the one row where the boxes overlap


def test_labelme_draws_on_the_upright_picture(tmp_path):
    path = save(figure(0)[0], tmp_path / "a.jpg", exif=oriented(3))
    shapes = [{"label": "x", "points": [[0, 0], [9, 4]], "shape_type": "rectangle"}]
    path.with_suffix(".json").write_text(json.dumps({"shapes": shapes, "imageWidth": 64, "imageHeight": 48}))
    mask = read_labels(tmp_path, find_pictures([tmp_path])).samples[0].load().mask
    assert mask[:5, :10].all() and mask.sum() == 50


def test_what_is_ambiguous_or_wrong_is_named(tmp_path):
    def fails(labels, words):
        with pytest.raises(XtraError, match=words):
            read_labels(labels, find_pictures([tmp_path / "in"]))

    write_pictures(tmp_path / "in" / "a", 2)
    fails(tmp_path / "nothing", "No such")
    fails(tmp_path / "in", "no labels")
    fails(coco(tmp_path), "03.png, which is not among the pictures")
    fails(save(figure(0)[1], tmp_path / "lossy" / "00.jpg").parent, "JPEG")
    fails(save(figure(0, (32, 32))[1], tmp_path / "small" / "00.png").parent, "annotation is 32 x 32")
    fails(save(Image.new("L", (64, 48)), tmp_path / "blank" / "00.png").parent, "nothing but background")
    write_pictures(tmp_path / "in" / "b", 1)
    fails(save(figure(0)[1], tmp_path / "flat" / "00.png").parent, "could be")
    nested = save(figure(0)[1], tmp_path / "nested" / "b" / "00.png").parents[1]
    assert read_labels(nested, find_pictures([tmp_path / "in"])).samples[0].path == tmp_path / "in" / "b" / "00.png"


def test_segmentation_trains_on_the_same_forms(xtra, config, tiny_name, tmp_path):
    for i in range(4):
        save(figure(i)[0], tmp_path / "in" / f"{i:02}.png")
        save(figure(i)[1], tmp_path / "masks" / f"{i:02}.png")
    (tmp_path / "masks" / "classes.txt").write_text("\n".join(NAMES))
    recipe = config(model=tiny_name, size=32, channels=4, epochs=1, batch_size=2, workers=0)
    done = xtra(
        "finetune",
        "segment",
        tmp_path / "in",
        "--labels",
        tmp_path / "masks",
        "-o",
        tmp_path / "run",
        "--config",
        recipe,
        "--json",
    )
    assert list(json.loads(done.out)["iou"]) == NAMES
