"""Part discovery with the base model at size 448 after `xtra fit`, and k-means on the same features."""

import dataclasses
from pathlib import Path
from typing import Any

from common import BASE, FACTORS, Results, arguments, paths, splits

from xtra_timm.evaluation import evaluate_parts
from xtra_timm.parts import FitSettings, fit


def fitted(pictures: list[Path], factors: int, cache: Path) -> Any:
    # The maps are fixed before the factor vectors are trained, so that stage is cut short here.
    return fit(pictures, BASE, FitSettings(factors=factors, token_pictures=1, token_steps=1), cache=cache)


def scored(model: Any, data: Any, cache: Path) -> dict[str, Any]:
    scores = evaluate_parts(model, data, cache=cache)
    return {key: value for key, value in scores.items() if key != "overlap"} | {"kinds": len(model.mixing.prototypes)}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument(
        "--sets", nargs="+", choices=[*FACTORS, "few birds", "mixed"], default=[*FACTORS, "few birds", "mixed"]
    )
    args = parser.parse_args()
    results, sets = Results("part_quality", args.fresh), {folder: splits(args.data / folder) for folder in FACTORS}
    for folder in (name for name in args.sets if name in FACTORS):
        (data, test), count = sets[folder], FACTORS[folder]
        if results.lacks(key := f"{folder} fitted"):
            results[key] = scored(fitted(paths(data.train or data.test), count, args.cache), data, args.cache)
        if results.lacks(key := f"{folder} k-means"):
            results[key] = evaluate_parts(BASE, data, clusters=count, cache=args.cache)

    data, test = sets["cub"]
    few = {"7 species": data.train[:100], "15 species": data.train[:200:2]} if "few birds" in args.sets else {}
    for name, samples in few.items():
        if results.lacks(key := f"cub fitted on 100 of {name}"):
            model, seen = fitted(paths(samples), 17, args.cache), {sample.label for sample in samples}
            others = dataclasses.replace(test, test=[sample for sample in test.test if sample.label not in seen])
            results[key] = scored(model, others, args.cache)
    if "mixed" in args.sets and results.lacks("mixed fitted"):
        pictures = paths(sets["cub"][0].train[::4] + sets["people"][0].train + sets["cars"][0].test)
        model = fitted(pictures, 8, args.cache)
        results["mixed fitted"] = {kind: scored(model, sets[kind][1], args.cache) for kind in ("cub", "people", "cars")}
