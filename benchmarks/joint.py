"""The joint weights: their parts, and how far their patches read the factor tokens."""

import random
from pathlib import Path
from typing import Any

import timm
import torch
from common import KINDS, Results, arguments, held_out, paths
from frozen import Reader
from PIL import Image


@torch.no_grad()
def reading(model: Any, pictures: list[Path]) -> dict[str, float]:
    """How far a patch moves without the tokens, and with another picture's in the last block, over its length."""
    transform = timm.data.create_transform(224, interpolation="bicubic")
    x = torch.stack([transform(Image.open(path).convert("RGB")) for path in pictures])

    def patches(blocks: Any, change: Any) -> torch.Tensor:
        def hook(_: Any, __: Any, options: dict[str, Any]) -> None:
            options["beside"].tokens[:] = change(options["beside"].tokens)

        handles = [block.register_forward_pre_hook(hook, with_kwargs=True) for block in blocks]
        found = model.forward_patches(x)[1].flatten(1, 2)
        for handle in handles:
            handle.remove()
        return found

    own = patches([], None)
    others = {
        "change without them": patches(model.blocks, lambda tokens: []),
        "change with another picture's": patches(model.blocks[-1:], lambda tokens: [tokens[0].roll(1, 0)]),
    }
    return {name: float(((other - own).norm(dim=2) / own.norm(dim=2)).mean()) for name, other in others.items()}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--sizes", nargs="+", choices=("small", "base"), default=["small", "base"])
    args = parser.parse_args()
    results, kinds = Results("joint", args.fresh), {kind: held_out(args.data / kind) for kind in KINDS}
    mixed = random.Random(0).sample([path for data in kinds.values() for path in paths(data.test)], 16)
    for size in args.sizes:
        model = timm.create_model(f"xtra_vit_{size}_patch16_joint", pretrained=True).eval()
        if results.lacks(key := f"{size}: reading"):
            results[key] = reading(model, mixed)
        if results.lacks(key := f"{size}: parts"):
            results[key] = Reader(model, args.cache).nmi(kinds)
