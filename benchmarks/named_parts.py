"""`xtra fit --labels` with the base model at size 448: mIoU from a few labelled pictures, in three draws."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import timm
from common import BASE, Results, arguments, teach

from xtra_timm.evaluation import evaluate_parts, read_dataset


def splits(root: Path) -> tuple[list[Any], Any]:
    """The pictures to draw from, and the set to score on."""
    data = read_dataset(root)
    pool, test = (data.train, data.test) if data.train else (data.test[:30], data.test[30:])
    return pool, dataclasses.replace(data, train=[], test=test)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--counts", nargs="+", type=int, default=[3])
    parser.add_argument("--sets", nargs="+", default=["people", "cars", "faces"])
    args = parser.parse_args()
    results, base = Results("named_parts", args.fresh), timm.create_model(BASE, pretrained=True).eval()
    for kind in args.sets:
        pool, test = splits(args.data / kind)
        for draw in range(3):
            order = np.random.RandomState(draw).permutation(len(pool))
            for count in args.counts:
                if results.lacks(key := f"{kind}, {count} labelled, draw {draw}"):
                    model = teach(base, [pool[i] for i in order[:count]], test.part_names)
                    results[key] = evaluate_parts(model, test, cache=args.cache)["miou"]
