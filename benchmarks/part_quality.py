"""Part discovery with the base model at size 448: as shipped, after `xtra fit`, and k-means on the same features."""

import dataclasses
import time
from pathlib import Path
from typing import Any

from common import BASE, Results, arguments, paths

from xtra_timm.evaluation import evaluate_parts, patch_tokens, read_dataset
from xtra_timm.parts import FitSettings, fit

FACTORS = {"cars": 12, "cub": 17, "people": 8}


def splits(root: Path) -> tuple[Any, Any]:
    """The data set, and its test split alone. people/ keeps 100 training pictures, the fewest that fit is for."""
    data = read_dataset(root)
    if root.name == "people":
        data = dataclasses.replace(data, train=data.train[:100])
    return data, dataclasses.replace(data, train=[])


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--sets", nargs="+", choices=FACTORS, default=list(FACTORS))
    args = parser.parse_args()
    results, tokens = Results("part_quality", args.fresh), patch_tokens(BASE, cache=args.cache)
    for folder in args.sets:
        (data, test), count = splits(args.data / folder), FACTORS[folder]
        if results.lacks(key := f"{folder} shipped"):
            results[key] = evaluate_parts(BASE, data, cache=args.cache)
        if results.lacks(key := f"{folder} k-means"):
            for path in paths(data.train):  # the backbone's time is the same for all, and is left out
                tokens(path)
            start = time.perf_counter()
            scores = evaluate_parts(BASE, data, clusters=count, cache=args.cache)
            results[key] = scores | {"seconds": time.perf_counter() - start}
        for seed in range(3):
            if results.lacks(key := f"{folder} fitted, seed {seed}"):
                # The maps are fixed before the factor tokens are trained, so that stage is cut short here.
                settings = FitSettings(factors=count, seed=seed, token_pictures=1, token_steps=1)
                start = time.perf_counter()
                model = fit(paths(data.train or data.test), BASE, settings, cache=args.cache)
                scores = evaluate_parts(model, test if seed else data, cache=args.cache)
                results[key] = scores | {"seconds": time.perf_counter() - start}
