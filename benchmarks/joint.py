"""The joint weights: their parts, their features beside DINOv2's, and how far their patches read the factors."""

import random
from pathlib import Path
from typing import Any

import timm
import torch
from common import KINDS, Results, arguments, held_out, paths
from hierarchy import score
from PIL import Image

from xtra_timm import evaluation


def features(model: Any, size: int, sets: dict[str, Any], cache: Path) -> dict[str, float]:
    options, scores = {"size": size, "cache": cache}, {}
    for folder in ("cub", "imagewoof"):
        scores[f"knn_{folder}"] = evaluation.evaluate_knn(model, sets[folder], **options)["top1"]
        scores[f"linear_{folder}"] = evaluation.evaluate_linear(model, sets[folder], **options)["top1"]
    return scores | {"part_miou": evaluation.evaluate_part_seg(model, sets["people"], **options)["miou"]}


def sepin(model: Any, pictures: list[Path], cache: Path) -> dict[str, float]:
    scores = evaluation.evaluate_sepin(model, pictures, size=224, cache=cache)
    return {"sepin@1": scores["info_nce"]["1"], "loss": scores["info_nce_loss"]}


@torch.no_grad()
def reading(model: Any, pictures: list[Path]) -> dict[str, float]:
    """The last block's attention to the factors, and how far a patch moves without the right ones, over its length."""
    transform = timm.data.create_transform(224, interpolation="bicubic")
    x = torch.stack([transform(Image.open(path).convert("RGB")) for path in pictures])
    *early, last = model.blocks[model.stream_start :]
    (hidden, lead), count = hidden_states(model, x), model.factor_token.shape[1]
    tokens = torch.cat([lead, hidden, model.factor_token.expand(len(x), -1, -1)], dim=1)
    for block in early:
        tokens = block(tokens)
    sequence, stream = tokens[:, :-count], tokens[:, -count:]

    def patches(factors: torch.Tensor) -> torch.Tensor:
        return model.norm(last(torch.cat([sequence, factors], dim=1)))[:, 1 : sequence.shape[1]]

    q, k, _ = last.attn.qkv(last.norm1(tokens)).unflatten(2, (3, last.attn.num_heads, -1)).permute(2, 0, 3, 1, 4)
    attention = (q[:, :, 1:-count] * last.attn.scale @ k.mT).softmax(dim=3)
    share, own = {"attention": attention[..., -count:].sum(dim=3)}, patches(stream)
    others = {"change without them": stream[:, :0], "change with another picture's": stream.roll(1, 0)}
    changes = {name: (patches(other) - own).norm(dim=2) / own.norm(dim=2) for name, other in others.items()}
    return {name: float(value.mean()) for name, value in (share | changes).items()}


def hidden_states(model: Any, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The patches and CLS where the factor tokens enter."""
    options = {"return_prefix_tokens": True, "output_fmt": "NLC", "stop_early": True, "intermediates_only": True}
    return model.forward_intermediates(x, [model.stream_start - 1], **options)[0]


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--sizes", nargs="+", choices=("small", "base"), default=["small", "base"])
    args = parser.parse_args()
    results, kinds = Results("joint", args.fresh), {kind: held_out(args.data / kind) for kind in KINDS}
    sets = {name: evaluation.read_dataset(args.data / name) for name in ("cub", "imagewoof", "people")}
    mixed = random.Random(0).sample([path for data in sets.values() for path in paths(data.test)], 256)
    for size in args.sizes:
        name = f"xtra_vit_{size}_patch16_joint"
        model = timm.create_model(name, pretrained=True).eval()
        if results.lacks(key := f"{size}: reading"):
            results[key] = reading(model, mixed[:16])
        if results.lacks(key := f"{size}: parts"):
            results[key] = score(model, kinds, args.cache)
        # The tag whose patches are made to read the tokens, and so the one whose features could gain.
        model = timm.create_model(f"{name}.dinov2_v2", pretrained=True).eval()
        if results.lacks(key := f"{size}: features"):
            results[key] = features(model, 224, sets, args.cache)
        if size == "small" and results.lacks(key := "small: SEPIN"):
            results[key] = sepin(model, mixed, args.cache)
    # representation.py has the small DINOv2. Patch 14 at 196 px sees as many patches as patch 16 at 224 px.
    if "base" in args.sizes and results.lacks(key := "DINOv2 base: features"):
        results[key] = features("facebook/dinov2-base", 196, sets, args.cache)
