"""The `check` column: how many wrong rows of objects.csv it flags, for the base model taught by three beetles.

A part's row is wrong if its area or its length is over 20% off, or if the part is missing or invented. Recipes are
chosen with `--split train`, on the training beetles that did not teach.
"""

from typing import Any

import numpy as np
import timm
from common import BASE, teach

from xtra_timm import PartPredictor
from xtra_timm.evaluation.remembered import remember_passes


def found_by(data: Any, split: str, draw: int, cache: Any) -> list[tuple[np.ndarray, Any]]:
    """Each beetle's true labels, and its `Parts`."""
    chosen = np.random.RandomState(draw).permutation(len(data.train))[:3]
    model = teach(timm.create_model(BASE, pretrained=True).eval(), [data.train[i] for i in chosen], data.part_names)
    predictor = remember_passes(PartPredictor(model), cache)
    samples = data.test if split == "test" else [each for i, each in enumerate(data.train) if i not in chosen]
    return [(each.mask, predictor(each.picture)) for each in (sample.load() for sample in samples)]
