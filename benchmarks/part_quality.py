"""Part discovery after `xtra fit`: the base model beside k-means on its features, and three seeds of the small one."""

import timm
from common import BASE, FACTORS, SMALL, Results, arguments, headline, held_out, paths, splits
from frozen import Reader

from xtra_timm.evaluation import evaluate_parts
from xtra_timm.parts import FitSettings, fit

SEEDED = ("cub", "people", "cars")

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--sets", nargs="*", choices=FACTORS, default=list(FACTORS), help="for the base model")
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2], help="for the small one")
    args = parser.parse_args()
    results, sets = Results("part_quality", args.fresh), {folder: splits(args.data / folder) for folder in FACTORS}
    for folder in args.sets:
        (data, test), count = sets[folder], FACTORS[folder]
        if results.lacks(key := f"{folder} fitted"):
            model = fit(paths(data.train or data.test), BASE, FitSettings(factors=count), cache=args.cache)
            results[key] = headline(Reader(model, args.cache).scores(test))
        if results.lacks(key := f"{folder} k-means"):
            results[key] = evaluate_parts(BASE, data, clusters=count, cache=args.cache)
    for folder in SEEDED if args.seeds else ():
        data, test = sets[folder][0], held_out(args.data / folder)
        if results.lacks(key := f"small, {folder}, no fit"):
            results[key] = headline(Reader(timm.create_model(SMALL, pretrained=True), args.cache).scores(test))
        for seed in args.seeds:
            if results.lacks(key := f"small, {folder}, seed {seed}"):
                model = fit(paths(data.train or data.test[:30]), SMALL, FitSettings(seed=seed), cache=args.cache)
                results[key] = headline(Reader(model, args.cache).scores(test))
