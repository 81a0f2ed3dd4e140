"""Names: the base model, against annotations that are merged into the vocabulary's words."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import SMALL, Results, arguments, held_out
from pycocotools.coco import COCO

from xtra_timm import PartPredictor
from xtra_timm.io.pictures import load_picture
from xtra_timm.parts import Parts

KINDS = {"cub": "bird", "quadrupeds": "mammal", "people": "person", "cars": "car"}
CUB = "body beak body body head head head leg wing head head leg wing tail head"
# Names beyond the main words, each with its word in the annotations.
FURTHER = {
    "cub": {"bird head/beak": "beak"},
    "faces": {"person head/hair": "hair"},
    "cars": {"car trunk": "trunk", "car mirror": "mirror"},
    "beetles": {"insect head": "head", "insect thorax": "pronotum", "insect abdomen": "elytra"}
    | {"insect leg": "legs", "insect antenna": "antennae"},
}
KEYPOINTS = {"cub": CUB.split(), "quadrupeds": [*["head"] * 5, *["leg"] * 12, "body", "body", "tail"]}
# A part of the masks goes by the last word of its name, but for these. The car's six parts leave out the last three.
MERGED = {"glass": "window", "mirror": "", "trunk": "", "tailgate": "", "background": ""}
MAMMALS = ("cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe")
MIN_SHARE = 0.02  # of a scene, for an object to be scored


def annotated(name: str, data: Any, loaded: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows, columns and true words."""
    if name in KEYPOINTS:
        visible = ~np.isnan(loaded.keypoints[:, 0])
        x, y = loaded.keypoints[visible].astype(int).clip(0, np.array(loaded.picture.size) - 1).T
        return y, x, np.array([word.replace("beak", "head") for word in KEYPOINTS[name]])[visible]
    words = np.array([MERGED.get(word := part.split("_")[-1], word) for part in data.part_names] + [""])
    y, x = (words != "")[loaded.mask].nonzero()
    return y, x, words[loaded.mask[y, x]]


def kind_under(parts: Parts, places: Any) -> str:
    """That of the object which has most of these pixels."""
    counts = np.bincount(parts.object_labels[places], minlength=2)[1:]
    return {found.number: found.kind for found in parts.objects}.get(counts.argmax() + 1) if counts.any() else "none"


def named_rightly(predictor: PartPredictor, name: str, data: Any) -> dict[str, Any]:
    """A name of another kind is wrong, and so are "unknown" and the background. Precision is on annotated places."""
    legend, kind = predictor.legend, KINDS[name]
    said = [part.split("/")[0] if own == kind else "" for part, own in zip(legend.parts, legend.kinds)]
    counts, fine, kinds = Counter(), Counter(), Counter()
    for sample in data.test:
        loaded = sample.load()
        parts, (y, x, true) = predictor(loaded.picture), annotated(name, data, loaded)
        words, codes = np.unique(true, return_inverse=True)
        pairs, repeats = np.unique(256 * codes + legend.to_indices(parts.labels[y, x]), return_counts=True)
        for pair, count in zip(pairs.tolist(), repeats.tolist()):
            counts[str(words[pair // 256]), said[pair % 256]] += count
            fine[legend.names[pair % 256]] += count
        kinds[kind_under(parts, (y, x))] += len(y) > 0

    def right(word: str, side: int) -> float:
        return 100 * counts[word, word] / max(1, sum(count for pair, count in counts.items() if pair[side] == word))

    words, total = sorted({true for true, _ in counts}), counts.total()
    return {
        "right": 100 * sum(counts[word, word] for word in words) / total,
        "background": 100 * fine["background"] / total,
        "unknown": 100 * sum(count for word, count in fine.items() if word.startswith("unknown")) / total,
        "kind": 100 * kinds[kind] / kinds.total(),
        "kinds": dict(kinds),
        "recall and precision": {word: [right(word, 0), right(word, 1)] for word in words},
    }


def further_names(predictor: PartPredictor, name: str, data: Any) -> dict[str, list[float]]:
    """Each one's recall and precision, on annotated places. A tailgate counts as a trunk."""
    counts, words = Counter(), KEYPOINTS.get(name) or [part.replace("tailgate", "trunk") for part in data.part_names]
    for sample in data.test:
        loaded = sample.load()
        parts = predictor(loaded.picture)
        if name in KEYPOINTS:
            y, x, _ = annotated(name, data, loaded)
            true = np.array(words)[~np.isnan(loaded.keypoints[:, 0])]
        else:
            y, x = (loaded.mask > 0).nonzero()
            true = np.array(words)[loaded.mask[y, x]]
        for said, word in FURTHER[name].items():
            found = parts.mask(said)[y, x]
            counts.update(
                {(said, 0): (true == word).sum(), (said, 1): found.sum(), said: (found & (true == word)).sum()}
            )
    return {said: [100 * counts[said] / max(1, counts[said, side]) for side in (0, 1)] for said in FURTHER[name]}


def others_in_scenes(predictor: PartPredictor, root: Path) -> dict[str, Any]:
    """Each true object of another class is given by its mask, and is also looked up among those that are found."""
    coco, called = COCO(root / "instances.json"), {"given": Counter(), "found": Counter()}
    for image in coco.imgs.values():
        picture, least = (
            load_picture(root / "images" / image["file_name"]),
            MIN_SHARE * image["width"] * image["height"],
        )
        notes = [note for note in coco.imgToAnns[image["id"]] if not note["iscrowd"] and note["area"] > least]
        parts = predictor(picture)
        for note in notes:
            if (name := coco.cats[note["category_id"]]["name"]) not in (*KINDS.values(), *MAMMALS):
                mask = coco.annToMask(note) > 0
                is_found = (parts.object_labels[mask] > 0).mean() > 0.5
                called["found"][name, kind_under(parts, mask) if is_found else "none"] += 1
                called["given"][name, kind_under(predictor(picture, mask=mask), mask)] += 1
    scores = {}
    for way, counts in called.items():
        wrong = {f"{name} as {kind}": count for (name, kind), count in counts.items() if kind in KINDS.values()}
        scores[way] = {"objects": counts.total(), "wrongly": 100 * sum(wrong.values()) / counts.total(), "cases": wrong}
    return scores


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    results, predictor = Results("names", args.fresh), PartPredictor(SMALL, names=True, cache=args.cache)
    torch.set_grad_enabled(False)
    for name in KINDS:
        if results.lacks(name):
            results[name] = named_rightly(predictor, name, held_out(args.data / name))
    for name in FURTHER:
        if results.lacks(key := f"{name}, further names"):
            results[key] = further_names(predictor, name, held_out(args.data / name))
    if results.lacks(key := "other classes"):
        results[key] = others_in_scenes(predictor, args.data / "scenes")
