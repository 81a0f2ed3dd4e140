"""Objects and outlines, with the small model: scenes, lone objects and part NMI."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import KINDS, SMALL, Results, arguments, headline, held_out
from PIL import Image
from pycocotools.coco import COCO

from xtra_timm import PartPredictor
from xtra_timm.evaluation import score_labels
from xtra_timm.io.pictures import load_picture

MIN_SHARE = 0.02  # of a scene, for an object to be scored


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


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    results, predictor = Results("objects", args.fresh), PartPredictor(SMALL, cache=args.cache)
    torch.set_grad_enabled(False)
    if results.lacks(key := "scenes"):
        results[key] = scenes(args.data / "scenes", lambda picture: predictor(picture).object_labels)
    for kind in filter(results.lacks, (*KINDS, "beetles")):
        results[kind] = parts_and_counts(predictor, held_out(args.data / kind))
