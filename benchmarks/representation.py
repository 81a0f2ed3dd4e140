"""Tables 1, 2 and 15 and Fig. 4, with the small model: kNN, linear probe, part segmentation and SEPIN."""

import random
from pathlib import Path

import timm
import torch
from common import SMALL_V1, Results, arguments, paths
from PIL import Image

from xtra_timm import evaluation

# Patch 14 at 196 px sees as many patches as patch 16 at 224 px.
MODELS = {
    "DINOv2": ("facebook/dinov2-small", 196, "backbone"),
    "DINOv2 with registers": ("facebook/dinov2-with-registers-small", 196, "backbone"),
    "ours, backbone": (SMALL_V1, 224, "backbone"),
    "ours, factors": (SMALL_V1, 224, "factors"),
    "ours, both": (SMALL_V1, 224, "both"),
}


@torch.no_grad()
def sepin_by_stage(pictures: list[Path]) -> dict:
    """Of CLS, and of the mean factor token, after each aggregation stage and at the output."""
    model = timm.create_model(SMALL_V1, pretrained=True).eval()
    seen: dict[str, list[torch.Tensor]] = {}

    def keep(name: str, value: torch.Tensor) -> None:
        seen.setdefault(name, []).append(value.clone())

    for stage, count in enumerate(model.stage_blocks, start=1):
        model.blocks[count - 1].register_forward_hook(lambda _, __, y, s=stage: keep(f"CLS, stage {s}", y[:, 0]))
        model.aggregations[stage - 1].register_forward_hook(
            lambda _, __, y, s=stage: keep(f"factors, stage {s}", y.tokens.mean(dim=1))
        )
    torch.manual_seed(0)
    random.seed(0)
    augment = timm.data.create_transform(224, is_training=True, scale=(0.4, 1.0), grayscale_prob=0.2)
    for start in 2 * list(range(0, len(pictures), 16)):
        out = model.forward_factors(
            torch.stack([augment(Image.open(p).convert("RGB")) for p in pictures[start : start + 16]])
        )
        keep("CLS, output", out.cls)
        keep("factors, output", out.factors.mean(dim=1))
    scores = {name: evaluation.sepin_scores(*torch.cat(values).chunk(2)) for name, values in seen.items()}
    return {name: {"sepin@1": s["info_nce"]["1"], "loss": s["info_nce_loss"]} for name, s in scores.items()}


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
    if results.lacks("sepin by stage"):
        results["sepin by stage"] = sepin_by_stage(mixed)
