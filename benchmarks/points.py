"""`xtra fit --labels` from points: mean part IoU from 8 random points a class on 3 pictures, and from their masks."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import timm
from common import SMALL_V2, Results, arguments, paths, teach
from named_parts import splits

from xtra_timm.evaluation import evaluate_parts
from xtra_timm.parts import fit_labels

PICTURES, POINTS = 3, 8


def teach_by_points(model: Any, samples: list[Any], names: list[str], rng: np.random.RandomState) -> Any:
    """Through LabelMe's files. A point is as likely at a part's rim as in its middle."""
    with tempfile.TemporaryDirectory() as folder:
        for sample in samples:
            mask, shapes = sample.load_mask(), []
            for part in np.unique(mask[mask >= 0]):
                pixels = np.argwhere(mask == part)[:, ::-1]
                chosen = pixels[rng.choice(len(pixels), POINTS)].tolist()
                shapes += [{"label": names[part], "shape_type": "point", "points": [point]} for point in chosen]
            Path(folder, f"{sample.path.stem}.json").write_text(json.dumps({"shapes": shapes}))
        return fit_labels(paths(samples), folder, model, advise=False).model


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--set", default="beetles")
    parser.add_argument("--draws", type=int, default=3)
    args = parser.parse_args()
    results, small = Results("points", args.fresh), timm.create_model(SMALL_V2, pretrained=True).eval()
    pool, test = splits(args.data / args.set)

    def score(model: Any) -> float:
        ious = evaluate_parts(model, test, refine=False, cache=args.cache)["iou"]
        return float(np.mean([ious[name] for name in test.part_names[1:]]))

    for draw in range(args.draws):
        if results.lacks(key := f"{args.set}, draw {draw}"):
            rng = np.random.RandomState(draw)
            drawn = [pool[i] for i in rng.permutation(len(pool))[:PICTURES]]
            by_masks = score(teach(small, drawn, test.part_names))
            results[key] = {"masks": by_masks, "points": score(teach_by_points(small, drawn, test.part_names, rng))}
