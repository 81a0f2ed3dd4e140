"""The shipped weights on five kinds of object: every level, and the earlier tags."""

from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from common import KINDS, Results, arguments, headline, held_out

from xtra_timm.evaluation import evaluate_parts

SIZES = {768: 448, 384: 288}  # by the model's width


def score(model: Any, sets: dict[str, Any], cache: Path, factors: int = 8) -> dict[str, float]:
    size = SIZES[model.embed_dim]
    options = {"factors": factors, "refine": False, "cache": cache}
    scores = {kind: evaluate_parts(model, data, size, **options) for kind, data in sets.items()}
    nmi = {kind: headline(kind_scores) for kind, kind_scores in scores.items()}
    return nmi | {
        "size": size,
        "mean": float(np.mean(list(nmi.values()))),
        "people foreground IoU": scores["people"]["foreground_iou"],
    }


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--sizes", nargs="+", choices=("base", "small"), default=["base", "small"])
    args = parser.parse_args()
    results, sets = Results("hierarchy", args.fresh), {kind: held_out(args.data / kind) for kind in KINDS}
    torch.set_grad_enabled(False)
    for size in args.sizes:
        for name in timm.list_pretrained(f"xtra_vit_{size}_patch16.*"):
            model = timm.create_model(name, pretrained=True).eval()
            is_default = name.endswith(timm.get_pretrained_cfg(f"xtra_vit_{size}_patch16").tag)
            for factors in model.level_sizes[::-1] if is_default else [8]:
                if results.lacks(key := f"{name} {factors}"):
                    results[key] = score(model, sets, args.cache, factors)
