"""Part discovery with the base model at size 448 after `xtra fit`, and k-means on the same features."""

from pathlib import Path
from typing import Any

from common import BASE, FACTORS, Results, arguments, paths, splits

from xtra_timm.evaluation import evaluate_parts
from xtra_timm.parts import FitSettings, fit


def scored(model: Any, data: Any, cache: Path) -> dict[str, Any]:
    scores = evaluate_parts(model, data, refine=False, cache=cache)
    return {key: value for key, value in scores.items() if key != "overlap"} | {"kinds": len(model.mixing.prototypes)}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--sets", nargs="+", choices=[*FACTORS, "mixed"], default=[*FACTORS, "mixed"])
    args = parser.parse_args()
    results, sets = Results("part_quality", args.fresh), {folder: splits(args.data / folder) for folder in FACTORS}
    for folder in (name for name in args.sets if name in FACTORS):
        data, count = sets[folder][0], FACTORS[folder]
        if results.lacks(key := f"{folder} fitted"):
            model = fit(paths(data.train or data.test), BASE, FitSettings(factors=count), cache=args.cache)
            results[key] = scored(model, data, args.cache)
        if results.lacks(key := f"{folder} k-means"):
            results[key] = evaluate_parts(BASE, data, clusters=count, cache=args.cache)
    if "mixed" in args.sets and results.lacks("mixed fitted"):
        pictures = paths(sets["cub"][0].train[::4] + sets["people"][0].train + sets["cars"][0].test)
        model = fit(pictures, BASE, cache=args.cache)
        results["mixed fitted"] = {kind: scored(model, sets[kind][1], args.cache) for kind in ("cub", "people", "cars")}
