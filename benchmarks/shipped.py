"""The shipped weights at size 224: agreement with DINOv2, and on every sixth test bird the parts and the factors."""

import dataclasses

import timm
import torch
import torch.nn.functional as F
from common import Results, arguments, paths, test_only
from PIL import Image
from transformers import AutoModel

from xtra_timm.evaluation import evaluate_factors, evaluate_parts


@torch.no_grad()
def agreement(name: str, files: list) -> dict[str, float]:
    """CLS cosine with the `transformers` model, which sees the same crop on the same number of patches."""
    ours = timm.create_model(name, pretrained=True).eval()
    repo, revision = ours.pretrained_cfg["hf_hub_id"].split("@")
    theirs = AutoModel.from_pretrained(repo, revision=revision).eval()

    def crops(size: int) -> torch.Tensor:
        transform = timm.data.create_transform(size, interpolation="bicubic", crop_pct=1.0)
        return torch.stack([transform(Image.open(file).convert("RGB")) for file in files])

    expected = theirs(crops(196 if name.endswith("16") else 224)).pooler_output
    cosines = F.cosine_similarity(ours.forward_factors(crops(224)).cls, expected)
    return {"mean": float(cosines.mean()), "min": float(cosines.min())}


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    results, cub = Results("shipped", args.fresh), test_only(args.data / "cub")
    for name in (f"xtra_vit_{size}_patch{patch}" for patch in (16, 14) for size in ("base", "small")):
        if results.lacks(key := f"{name} factors cub"):
            results[key] = evaluate_factors(name, paths(cub.test)[::6], 224)
        if results.lacks(key := f"{name} cls cosine"):
            results[key] = agreement(name, sorted((args.data / "photos").iterdir())[::134])
        if results.lacks(key := f"{name} parts cub"):
            results[key] = evaluate_parts(name, dataclasses.replace(cub, test=cub.test[::6]), 224, cache=args.cache)
