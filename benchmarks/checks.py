"""The `check` column: how many wrong rows of objects.csv it flags, for the base model taught by three beetles.

A part's row is wrong if its area or its length is over 20% off, or if the part is missing or invented. Recipes are
chosen with `--split train`, on the training beetles that did not teach.
"""

from typing import Any

import numpy as np
import timm
import torch
from common import BASE, Results, arguments, teach

from xtra_timm import PartPredictor
from xtra_timm.evaluation import read_dataset
from xtra_timm.outputs.measurements import measure_all
from xtra_timm.outputs.saved import SavedParts, pack_parts
from xtra_timm.parts.measuring import measure

NOWHERE = (0, 0, 0, 0)


def found_by(data: Any, split: str, draw: int, cache: Any) -> list[tuple[np.ndarray, Any]]:
    """Each beetle's true labels, and its hidden result."""
    chosen = np.random.RandomState(draw).permutation(len(data.train))[:3]
    model = teach(timm.create_model(BASE, pretrained=True).eval(), [data.train[i] for i in chosen], data.part_names)
    predictor = PartPredictor(model, cache=cache)
    samples = data.test if split == "test" else [each for i, each in enumerate(data.train) if i not in chosen]
    loaded = (sample.load() for sample in samples)
    return [(each.mask, pack_parts(predictor.predict(each.picture), each.picture, "")) for each in loaded]


def rows_of(beetles: list[tuple[np.ndarray, Any]], names: list[str]) -> list[dict[str, Any]]:
    """Those of objects.csv, each with `wrong`. So is all that is measured of a second object."""
    results = [SavedParts(str(i), content) for i, (_, content) in enumerate(beetles)]
    rows = measure_all(results).rows
    for row in rows:
        true, numbers = beetles[i := int(row["picture"])][0], results[i].object_labels
        is_beetle = row["object"] == np.bincount(numbers[numbers > 0]).argmax()
        mask = (true == names.index(row["part"]) if "part" in row else true > 0) & is_beetle
        if not mask.any() or not row["area"]:
            row["wrong"] = bool(mask.any()) != bool(row["area"])
            continue
        whole = measure(true > 0, NOWHERE, (0, 0))
        shape = measure(mask, NOWHERE, (0, 0), whole.angle) if "part" in row else whole
        row["errors"] = abs(float(row["area"]) / shape.area - 1), abs(float(row["length"]) / shape.length - 1)
        row["wrong"] = max(row["errors"]) > 0.2
    return rows


def shares(rows: list[dict[str, Any]]) -> dict[str, float]:
    """In per cent."""
    flagged, wrong = (np.array([bool(row[key]) for row in rows]) for key in ("check", "wrong"))
    return {"wrong": 100 * wrong.mean(), "flagged": 100 * flagged.mean(), "caught": 100 * flagged[wrong].mean()}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--split", choices=("train", "test"), default="test")
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    data, rows = read_dataset(args.data / "beetles"), []
    for draw in range(3):
        rows += rows_of(found_by(data, args.split, draw, args.cache), data.part_names)
    body = [row for row in rows if row.get("part") in data.part_names[1:4]]
    errors = 100 * np.median([row["errors"] for row in body if "errors" in row], axis=0)
    scores = {"rows": len(rows), "all": shares(rows), "body": shares(body), "body's errors": errors.tolist()}
    Results("checks", True)[args.split] = scores
