"""Tables 1, 2 and 15, with the small model: kNN, linear probe, part segmentation and SEPIN."""

import random

from common import SMALL, Results, arguments, paths

from xtra_timm import evaluation

# Patch 14 at 196 px sees as many patches as patch 16 at 224 px.
MODELS = {
    "DINOv2": ("facebook/dinov2-small", 196, "backbone"),
    "DINOv2 with registers": ("facebook/dinov2-with-registers-small", 196, "backbone"),
    "ours, backbone": (SMALL, 224, "backbone"),
    "ours, factors": (SMALL, 224, "factors"),
    "ours, both": (SMALL, 224, "both"),
    "joint, backbone": (f"{SMALL}_joint", 224, "backbone"),
}


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    results = Results("representation", args.fresh)
    sets = {name: evaluation.read_dataset(args.data / name) for name in ("cub", "imagewoof", "people")}
    mixed = [path for data in sets.values() for path in paths(data.test)]
    mixed = random.Random(0).sample(mixed, 256)
    for name, (model, size, features) in MODELS.items():
        if results.lacks(name):
            options = {"size": size, "features": features, "cache": args.cache}
            scores = {"sepin": evaluation.evaluate_sepin(model, mixed, **options)}
            for folder in ("cub", "imagewoof"):
                scores[f"knn_{folder}"] = evaluation.evaluate_knn(model, sets[folder], **options)["top1"]
                scores[f"linear_{folder}"] = evaluation.evaluate_linear(model, sets[folder], **options)["top1"]
            results[name] = scores | {"part_seg_people": evaluation.evaluate_part_seg(model, sets["people"], **options)}
