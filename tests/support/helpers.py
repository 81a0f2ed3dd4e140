"""Small models and synthetic data."""

import base64
import io
import itertools
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import timm
import torch
from PIL import Image, ImageDraw, PngImagePlugin

ROOT = Path(__file__).parents[2]
PHOTOS = ROOT / "docs" / "photos"
SMALL = "xtra_vit_small_patch16"
TINY = {"embed_dim": 32, "depth": 3, "num_heads": 2, "pos_embed_grid": 4}
TIMM_REPO = Path(os.environ.get("TIMM_REPO", "")).resolve()
needs_timm_scripts = pytest.mark.skipif("TIMM_REPO" not in os.environ, reason="TIMM_REPO names no clone of timm")


def tiny(joint=False, seed=0, **args):
    torch.manual_seed(seed)
    return timm.create_model("xtra_vit_tiny_patch16" + "_joint" * joint, **TINY | args).eval()


def figure(seed, size=(64, 48)):
    """A red head on a blue body, on noise: the picture, its mask, and the two parts' boxes."""
    rng = np.random.default_rng(seed)
    width, height = size
    picture = Image.fromarray(rng.integers(90, 130, (height, width, 3), dtype=np.uint8))
    mask = Image.new("L", size)
    x, y = int(width * rng.uniform(0.15, 0.35)), int(height * rng.uniform(0.05, 0.15))
    right, neck = x + width // 2, y + height * 2 // 5
    boxes = [(x, y, right, neck), (x, neck, right, neck + height * 2 // 5)]
    for label, (box, colour) in enumerate(zip(boxes, ("red", "blue")), start=1):
        ImageDraw.Draw(picture).rectangle(box, colour)
        ImageDraw.Draw(mask).rectangle(box, label)
    return picture, mask, boxes


def save(picture, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, **options)
    return path


def write_pictures(folder, count, size=(64, 48)):
    return [save(figure(i, size)[0], folder / f"{i:02}.png") for i in range(count)]


def write_image_folder(root, count=8):
    """Two classes: figures, and their negatives."""
    for offset, split in ((0, "train"), (100, "val")):
        for i in range(count):
            picture = figure(offset + i)[0]
            save(picture, root / split / "plain" / f"{i}.png")
            save(picture.point(lambda v: 255 - v), root / split / "negative" / f"{i}.png")
    return root


def write_ade20k(root, count=8):
    for offset, split in ((0, "training"), (100, "validation")):
        for i in range(count):
            picture, mask, _ = figure(offset + i)
            save(picture, root / "images" / split / f"{i}.jpg", quality=95)
            save(mask, root / "annotations" / split / f"{i}.png")
    return root


def write_cub(root, count=12):
    tables = {name: [] for name in ("images", "train_test_split", "image_class_labels", "bounding_boxes")}
    tables["parts/part_locs"] = []
    for i in range(1, count + 1):
        picture, _, boxes = figure(i)
        save(picture, root / "images" / "001.Bird" / f"bird {i}.png")
        tables["images"].append(f"{i} 001.Bird/bird {i}.png")
        tables["train_test_split"].append(f"{i} {int(i % 3 > 0)}")
        tables["image_class_labels"].append(f"{i} {1 + i % 2}")
        tables["bounding_boxes"].append(f"{i} {boxes[0][0]} {boxes[0][1]} 32 38")
        for part, (left, top, right, bottom) in enumerate(boxes, start=1):
            tables["parts/part_locs"].append(f"{i} {part} {(left + right) / 2} {(top + bottom) / 2} 1")
        tables["parts/part_locs"].append(f"{i} 3 0.0 0.0 0")
    (root / "parts").mkdir()
    for name, lines in tables.items():
        (root / f"{name}.txt").write_text("\n".join(lines) + "\n")
    return root


def write_coco_split(file, folder, count=4, names=("head", "body"), **options):
    content = {"images": [], "annotations": [], "categories": [{"id": i, "name": n} for i, n in enumerate(names)]}
    for i in range(count):
        picture, _, boxes = figure(i)
        save(picture, folder / f"{i}.png", **options)
        content["images"].append({"id": i, "file_name": f"{i}.png", "width": 64, "height": 48})
        for category, (x0, y0, x1, y1) in enumerate(boxes):
            shape = {
                "segmentation": [[x0, y0, x1, y0, x1, y1, x0, y1], [1, 1, 2, 2]],
                "bbox": [x0, y0, x1 - x0, y1 - y0],
            }
            content["annotations"].append({"id": 2 * i + category, "image_id": i, "category_id": category, **shape})
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content))


def write_coco(root, **options):
    for split in ("train2017", "val2017"):
        write_coco_split(root / "annotations" / f"instances_{split}.json", root / split, **options)
    return root


def oriented(value):
    exif = Image.Exif()
    exif[274] = value
    return exif


def python(*args, ranks=1, check=True, env=None, **options):
    """Run Python, or several ranks of it under torchrun, on loopback."""
    launcher = []
    if ranks > 1:
        launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--local-addr=127.0.0.1"]
        launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (Path(__file__).parent, ROOT)))} | (env or {})
    done = subprocess.run(
        [sys.executable, *launcher, *map(str, args)], capture_output=True, text=True, env=env, **options
    )
    assert not check or done.returncode == 0, done.stdout[-3000:] + done.stderr[-5000:]
    return done


MICRO_VCT = {"img_size": 16, "patch_size": 4, "num_concepts": 4, "embed_dim": 16, "head_dim": 8}


def micro_vct(**args):
    torch.manual_seed(0)
    return timm.create_model("vct_tiny", **MICRO_VCT | args).eval()


@contextmanager
def killed(folder, after):
    """Leave a folder as a kill would have, after so many renames and deletions."""
    calls, snapshot = itertools.count(), folder.with_name("snapshot")

    def counted(change):
        def call(*args, **options):
            if next(calls) == after and folder.exists():
                shutil.copytree(folder, snapshot)
            return change(*args, **options)

        return call

    with mock.patch.multiple(Path, replace=counted(Path.replace), unlink=counted(Path.unlink)):
        yield
    if snapshot.exists():
        shutil.rmtree(folder)
        snapshot.rename(folder)


def correct_labels(path):
    """Change one pixel, as an editor that keeps a PNG's text would. Returns the file's new bytes."""
    labels, info = Image.open(path), PngImagePlugin.PngInfo()
    info.add_text("xtra", labels.info["xtra"])
    labels.putpixel((9, 9), 1 + (labels.getpixel((9, 9)) == 1))
    labels.save(path, pnginfo=info)
    return path.read_bytes()


def drawn(canvas):
    """The pixels `[H, W, 3]` of a canvas in a browser."""
    encoded = canvas.evaluate("canvas => canvas.toDataURL()").split(",")[1]
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGB"))
