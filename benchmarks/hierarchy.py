"""The shipped weights on five kinds of object: every level, the earlier tags, and the tokens as descriptions."""

from typing import Any

import numpy as np
import timm
import torch.nn.functional as F
from common import BASE, KINDS, SMALL, Results, arguments, held_out, paths
from frozen import Reader

LEVELS = {"dinov2_v4": (8, 16, 32), "dinov2_v3": (8, 16, 32), "dinov2_v2": (8,), "dinov2_v1": (8,)}


def agreement(small: Reader, base: Reader, data: Any) -> float:
    """Per cent of the patches on the base model's object to which the small model gives the same factor."""
    same = []
    for path in paths(data.test):
        theirs = base.tree(path).maps[-1]
        ours = F.interpolate(small.tree(path).maps[-1], theirs.shape[2:], mode="bilinear").argmax(dim=1)
        same.append((ours == theirs.argmax(dim=1))[theirs.argmax(dim=1) > 0].numpy())
    return 100 * float(np.concatenate(same).mean())


def stages(reader: Reader, sets: dict[str, Any]) -> dict[str, Any]:
    """The members of each stage's groups in one picture, and the per cent of pictures that merge otherwise."""
    trees = [reader.tree(path) for data in sets.values() for path in paths(data.test)[::5]]
    merges = [tuple(tuple(each[0].argmax(dim=0).tolist()) for each in tree.assignments) for tree in trees]
    usual = max(set(merges), key=merges.count)
    return {"parents": [list(each) for each in usual], "otherwise": 100 - 100 * merges.count(usual) / len(merges)}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--sizes", nargs="+", choices=("base", "small"), default=["base", "small"])
    args = parser.parse_args()
    results, sets = Results("hierarchy", args.fresh), {kind: held_out(args.data / kind) for kind in KINDS}

    def reader(name: str, size: int | None = None) -> Reader:
        return Reader(timm.create_model(name, pretrained=True), args.cache, size)

    for name in (f"xtra_vit_{size}_patch16" for size in args.sizes):
        for tag, levels in LEVELS.items():
            for factors in levels:
                if results.lacks(key := f"{name}.{tag} {factors}"):
                    results[key] = reader(f"{name}.{tag}").nmi(sets, factors)
        for folder in ("cub", "imagewoof"):
            if results.lacks(key := f"{name} neighbours, {folder}"):
                results[key] = reader(f"{name}.dinov2_v4", 288).neighbours(held_out(args.data / folder).test)
        if results.lacks(key := f"{name} stages"):
            results[key] = stages(reader(f"{name}.dinov2_v4"), sets)
    if len(args.sizes) == 2 and results.lacks("agreement"):
        pair = reader(f"{SMALL}.dinov2_v4"), reader(f"{BASE}.dinov2_v4")
        results["agreement"] = {kind: agreement(*pair, data) for kind, data in sets.items()}
