"""Objects and outlines, with the base model: scenes, lone objects, part NMI and time.

"Before" is the model's maps of the whole picture at size 448, whose connected blobs count as the objects.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import BASE, KINDS, Results, arguments, cpu_seconds, headline, held_out, paths
from PIL import Image
from pycocotools.coco import COCO
from scipy import ndimage

from xtra_timm import PartPredictor
from xtra_timm.evaluation import score_labels
from xtra_timm.evaluation.remembered import remember_passes
from xtra_timm.io.pictures import load_picture
from xtra_timm.parts.decode import MAPS_SIZE, Levels

MIN_SHARE = 0.02  # of a scene, for an object to be scored


def whole_picture(predictor: PartPredictor, picture: Image.Image) -> np.ndarray:
    (view,) = predictor.encoder([predictor.encoder.prepare(picture)])
    return Levels.decode(predictor.model, view.patches, view.stream, picture).labels(-1, picture.size)


def scenes(root: Path, find: Callable[[Image.Image], np.ndarray]) -> dict[str, float]:
    """Each true object's best IoU with a found one, in pictures that have two or more."""
    coco, scores = COCO(root / "instances.json"), []
    for image in coco.imgs.values():
        least = MIN_SHARE * image["width"] * image["height"]
        notes = [note for note in coco.imgToAnns[image["id"]] if not note["iscrowd"] and note["area"] > least]
        if len(notes) > 1:
            numbers = find(load_picture(root / "images" / image["file_name"]))
            areas, classes = np.bincount(numbers.ravel(), minlength=2), [note["category_id"] for note in notes]
            for note in notes:
                shared = np.bincount(numbers[coco.annToMask(note) > 0], minlength=len(areas))
                best = (shared / (areas + shared.sum() - shared))[1:].max()
                scores.append((100 * best, classes.count(note["category_id"]) > 1))
    ious, is_twin = np.transpose(scores)
    return {
        "objects": len(ious),
        "iou": ious.mean(),
        "twins": int(is_twin.sum()),
        "twins' iou": ious[is_twin > 0].mean(),
    }


def part_scores(data: Any, find: Callable[[Image.Image], np.ndarray]) -> dict[str, float]:
    scores = score_labels(data, lambda _, loaded: find(loaded.picture), 8)
    return {"nmi": headline(scores)} | ({"foreground": scores["foreground_iou"]} if "foreground_iou" in scores else {})


def parts_and_counts(predictor: PartPredictor, data: Any) -> dict[str, float]:
    counts = []

    def label(picture: Image.Image) -> np.ndarray:
        parts = predictor(picture)
        counts.append(parts.object_labels.max())
        return parts.labels

    return part_scores(data, label) | {"one object": 100 * np.equal(counts, 1).mean()}


def time_ratio(photos: list[Path]) -> dict[str, float]:
    pictures, before, after = [load_picture(photo) for photo in photos], 0.0, 0.0
    predictor, plain = PartPredictor(BASE), PartPredictor(BASE, MAPS_SIZE)
    predictor(pictures[0])
    for picture in pictures:
        before += cpu_seconds(functools.partial(whole_picture, plain, picture))
        after += cpu_seconds(functools.partial(predictor, picture))
    return {"seconds before": before / len(pictures), "ratio": after / before}


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    results, predictor = Results("objects", args.fresh), remember_passes(PartPredictor(BASE), args.cache)
    before = functools.partial(whole_picture, remember_passes(PartPredictor(BASE, MAPS_SIZE), args.cache))
    torch.set_grad_enabled(False)
    if results.lacks(key := "scenes, before"):
        touching = np.ones((3, 3))
        results[key] = scenes(args.data / "scenes", lambda x: ndimage.label(before(x), touching)[0])
    if results.lacks(key := "scenes"):
        results[key] = scenes(args.data / "scenes", lambda picture: predictor(picture).object_labels)
    for kind in (*KINDS, "beetles"):
        if results.lacks(key := f"{kind}, before"):
            results[key] = part_scores(held_out(args.data / kind), before)
        if results.lacks(kind):
            results[kind] = parts_and_counts(predictor, held_out(args.data / kind))
    birds = paths(held_out(args.data / "cub").test)
    if results.lacks("time"):
        results["time"] = time_ratio(birds[:: len(birds) // 6])
