"""Part discovery with the base model at size 448: as shipped, after `xtra fit`, and k-means on the same features."""

import time

from common import BASE, Results, arguments, paths, test_only

from xtra_timm.evaluation import evaluate_parts, read_dataset
from xtra_timm.training import FitSettings, fit

FACTORS = {"cars": 12, "cub": 17, "people": 8}

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--sets", nargs="+", choices=FACTORS, default=list(FACTORS))
    args = parser.parse_args()
    results = Results("part_quality", args.fresh)
    for folder in args.sets:
        data, test, count = read_dataset(args.data / folder), test_only(args.data / folder), FACTORS[folder]
        if results.lacks(key := f"{folder} shipped"):
            results[key] = evaluate_parts(BASE, data, cache=args.cache)
        if results.lacks(key := f"{folder} k-means"):
            results[key] = evaluate_parts(BASE, data, clusters=count, cache=args.cache)
        for seed in range(3):
            if results.lacks(key := f"{folder} fitted, seed {seed}"):
                # The maps are fixed before the factor tokens are trained, so that stage is cut short here.
                settings = FitSettings(factors=count, seed=seed, token_pictures=1, token_steps=1)
                start = time.perf_counter()
                model = fit(paths(data.train or data.test), BASE, settings, cache=args.cache)
                seconds = {"fit_seconds": time.perf_counter() - start}
                results[key] = evaluate_parts(model, test if seed else data, cache=args.cache) | seconds
