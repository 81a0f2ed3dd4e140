"""The shipped weights at size 448 on five kinds of object: every level, the earlier tag, and what the tokens add."""

from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from common import KINDS, Results, arguments, headline, held_out, paths

from xtra_timm.evaluation import evaluate_parts
from xtra_timm.models.features import ContextCache


def score(model: Any, sets: dict[str, Any], cache: Path, factors: int = 8) -> dict[str, float]:
    scores = {kind: evaluate_parts(model, data, factors=factors, cache=cache) for kind, data in sets.items()}
    nmi = {kind: headline(kind_scores) for kind, kind_scores in scores.items()}
    return nmi | {
        "mean": float(np.mean(list(nmi.values()))),
        "people foreground IoU": scores["people"]["foreground_iou"],
    }


def tokens_and_groups(model: Any, sets: dict[str, Any], cache: Path) -> tuple[torch.Tensor, dict[str, float]]:
    """The finest tokens' mean over all the pictures, and how many of the first stage's groups a picture uses."""
    contexts, tokens, assigned, shown = ContextCache(cache, model, 448), [], [], []
    for path in (path for data in sets.values() for path in paths(data.test)):
        patches, stream = contexts.context(path)
        tree = model.tree_from(patches, stream)
        tokens.append(model.mixing.specialise(model.norm(stream)))
        assigned.append(int(tree.assignments[0][0].any(dim=1).sum()))
        shown.append(len(tree.maps[1].argmax(dim=1).unique()))
    return torch.cat(tokens).mean(dim=0), {"with a token": np.mean(assigned), "winning a patch": np.mean(shown)}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--sizes", nargs="+", choices=("base", "small"), default=["base", "small"])
    args = parser.parse_args()
    results, sets = Results("hierarchy", args.fresh), {kind: held_out(args.data / kind) for kind in KINDS}
    torch.set_grad_enabled(False)
    for size in args.sizes:
        for name in timm.list_pretrained(f"xtra_vit_{size}_patch16.*"):
            model = timm.create_model(name, pretrained=True).eval()
            is_default = name.endswith("dinov2_v2")
            for factors in model.level_sizes[::-1] if is_default else [8]:
                if results.lacks(key := f"{name} {factors}"):
                    results[key] = score(model, sets, args.cache, factors)
            if is_default and results.lacks(key := f"{name} mean tokens"):
                mean, results[f"{name} groups"] = tokens_and_groups(model, sets, args.cache)
                model.mixing.specialise = lambda stream, mean=mean: mean.expand(len(stream), -1, -1)
                results[key] = score(model, sets, args.cache)
