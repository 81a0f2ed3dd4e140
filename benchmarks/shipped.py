"""The shipped weights at size 224: their agreement with DINOv2."""

import timm
import torch
import torch.nn.functional as F
from common import Results, arguments
from PIL import Image
from transformers import AutoModel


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
    results = Results("shipped", args.fresh)
    for name in (f"xtra_vit_{size}_patch{patch}" for patch in (16, 14) for size in ("base", "small")):
        if results.lacks(key := f"{name} cls cosine"):
            results[key] = agreement(name, sorted((args.data / "photos").iterdir())[::134])
