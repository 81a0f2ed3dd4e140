"""Scoring many models on one frozen backbone, whose work on each picture is cached."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from common import headline

from xtra_timm.cache import Store, frozen_cache
from xtra_timm.evaluation import score_labels
from xtra_timm.models.frozen import tree_of
from xtra_timm.parts.levels import Levels, level_of

SIZES = {768: 448, 384: 288}  # by the model's width


class Reader:
    """Gives the figures of `xtra eval parts --no-refine`."""

    def __init__(self, model: Any, cache: Path, size: int | None = None) -> None:
        self.model, self.size = model.eval(), size or SIZES[model.embed_dim]
        self.features = frozen_cache(Store(cache), model, self.size, square=False)

    @torch.no_grad()
    def tree(self, path: Path) -> Any:
        return tree_of(self.model, self.features[path])

    def scores(self, data: Any, factors: int | None = None) -> dict[str, Any]:
        level = level_of(self.model, factors)

        def label(sample: Any, loaded: Any) -> np.ndarray:
            return Levels.of(self.model, self.tree(sample.path), loaded.picture).labels(level, loaded.picture.size)

        return score_labels(data, label, self.model.level_sizes[level])

    def nmi(self, sets: dict[str, Any], factors: int | None = None) -> dict[str, float]:
        scores = {kind: self.scores(data, factors) for kind, data in sets.items()}
        nmi = {kind: headline(each) for kind, each in scores.items()}
        found = {"people foreground IoU": scores["people"]["foreground_iou"]} if "people" in sets else {}
        return nmi | {"mean": float(np.mean(list(nmi.values()))), "size": self.size} | found

    @torch.no_grad()
    def neighbours(self, samples: list[Any]) -> dict[str, float]:
        """Per cent of the pictures whose nearest other one is of their class, by three descriptions.

        The parts lie side by side without the background, each weighing the square root of its area.
        """
        rows = []
        for sample in samples:
            entry = self.features[sample.path]
            tree = tree_of(self.model, entry)
            patches, maps = entry["patches"].float().flatten(0, 1), tree.maps[-1][0].flatten(1)
            tokens, pooled = self.model.factors_at(tree, -1, patches[None])[0], maps @ F.normalize(patches)
            weights = maps.sum(dim=1, keepdim=True).sqrt()
            rows.append([(weights * F.normalize(each))[1:].flatten() for each in (tokens, pooled)] + [entry["cls"]])
        classes, top1 = torch.tensor([sample.label for sample in samples]), {}
        for name, vectors in zip(("factors", "pooled patches", "CLS"), zip(*rows)):
            unit = F.normalize(torch.stack(vectors).float())
            top1[name] = 100 * float(
                (classes[(unit @ unit.T).fill_diagonal_(-2).argmax(dim=1)] == classes).float().mean()
            )
        return top1
