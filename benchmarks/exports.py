"""Whether `xtra parts --polygons --yolo --labelme` comes back, through our reader and through other tools' importers.

Each region over 400 pixels is compared with the label file. First: pip install supervision label-studio-sdk labelme
"""

import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import supervision
from common import SMALL_V2, Results, arguments, xtra_here
from label_studio_sdk.converter.imports.coco import convert_coco_to_ls
from labelme._label_file import read_label_file
from labelme.utils import shapes_to_label
from PIL import Image
from pycocotools import mask as codec
from scipy import ndimage

from xtra_timm.annotations.labels import read_labels
from xtra_timm.io.discovery import find_pictures

PICTURES, MIN_AREA = 12, 400
NUMBERS = {"background": 0} | {f"factor {k}": k for k in range(1, 8)}
Read = Iterator[tuple[str, np.ndarray]]  # each picture's stem, and its labels


def ours(source: Path, photos: Path) -> Read:
    labels = read_labels(source, find_pictures([photos]))
    for sample in labels.samples:
        yield sample.path.stem, np.array([NUMBERS[name] for name in labels.names])[sample.load_mask()]


def laid_on_each_other(masks: list[np.ndarray], names: list[str]) -> np.ndarray:
    labels = np.zeros(masks[0].shape, int)
    for mask, name in sorted(zip(masks, names), key=lambda pair: -int(pair[0].sum())):
        labels[mask > 0] = NUMBERS[name]
    return labels


def by_supervision(data: supervision.DetectionDataset) -> Read:
    for path, found in data.annotations.items():
        yield Path(path).stem, laid_on_each_other(list(found.mask), [data.classes[i] for i in found.class_id])


def by_label_studio(out: Path) -> Read:
    """It keeps polygons as percentages, which are filled here as pycocotools does."""
    convert_coco_to_ls(str(out / "coco.json"), str(out.parent / "tasks.json"), image_root_url="/photos/")
    for task in json.loads((out.parent / "tasks.json").read_bytes()):
        items = [item for item in task["annotations"][0]["result"] if item["type"] == "polygonlabels"]
        width, height = items[0]["original_width"], items[0]["original_height"]
        paths = [(np.array(item["value"]["points"]) * (width, height) / 100).ravel().tolist() for item in items]
        masks = [codec.decode(runs) for runs in codec.frPyObjects(paths, height, width)]
        names = [item["value"]["polygonlabels"][0] for item in items]
        yield Path(task["data"]["image"]).stem, laid_on_each_other(masks, names)


def by_labelme(out: Path) -> Read:
    for file in (out / "labelme").glob("*.json"):
        content = read_label_file(str(file))  # which opens the photo too
        size = Image.open(file.parent / content.image_path).size
        yield file.stem, shapes_to_label(size[::-1], content.shapes, NUMBERS)[0]


def region_ious(truth: np.ndarray, back: np.ndarray) -> Iterator[float]:
    """A pixel that comes back with a part counts for the nearest region of that part."""
    for part in np.unique(truth[truth > 0]):
        regions, count = ndimage.label(truth == part, np.ones((3, 3)))
        nearest = regions[tuple(ndimage.distance_transform_edt(regions == 0, return_indices=True)[1])]
        areas = np.bincount(regions.ravel())[1:]
        shared, found = (np.bincount(owners[back == part], minlength=count + 1)[1:] for owners in (regions, nearest))
        yield from (shared / (areas + found - shared))[areas > MIN_AREA]


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    results = Results("exports", args.fresh)
    with tempfile.TemporaryDirectory() as scratch:
        photos, out = Path(scratch, "photos"), Path(scratch, "out")
        photos.mkdir()
        for path in sorted((args.data / "people" / "images" / "validation").iterdir())[:PICTURES]:
            shutil.copy(path, photos)
        xtra_here("parts", photos, "-o", out, "--model", SMALL_V2, "--size", 224, "--polygons", "--yolo", "--labelme")
        datasets, yolo = supervision.DetectionDataset, (str(out / "yolo" / name) for name in ("labels", "data.yaml"))
        coco = str(photos), str(out / "coco.json"), True
        readers = {f"ours, {name}": ours(out / name, photos) for name in ("coco.json", "yolo", "labelme")} | {
            "supervision, coco.json": by_supervision(datasets.from_coco(*coco, mask_rasterizer="pycocotools")),
            "supervision's own fill": by_supervision(datasets.from_coco(*coco, mask_rasterizer="supervision")),
            "supervision, yolo": by_supervision(datasets.from_yolo(str(photos), *yolo, True)),
            "Label Studio, coco.json": by_label_studio(out),
            "LabelMe, labelme": by_labelme(out),
        }
        for name, pictures in readers.items():
            truths = ((np.array(Image.open(out / f"{stem}.labels.png")), back) for stem, back in pictures)
            ious = [iou for truth, back in truths for iou in region_ious(truth, back)]
            results[name] = {"regions": len(ious), "lowest": float(min(ious)), "mean": float(np.mean(ious))}
        notes = json.loads((out / "coco.json").read_bytes())["annotations"]
        sizes = [len(note["segmentation"][0]) // 2 for note in notes if note["area"] > MIN_AREA]
        results["median points in a polygon"] = float(np.median(sizes))
