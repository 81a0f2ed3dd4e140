"""The peers, k-means and ncut-pytorch. This scores the second on the base model's features at size 448.

It needs `pip install ncut-pytorch`. Like k-means it is fitted on the training split, with the same number of labels.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from common import BASE, FACTORS, Results, arguments, paths, splits
from sklearn.cluster import KMeans
from torch import Tensor

from xtra_timm.evaluation import patch_tokens, score_labels

POINTS = 50_000
Tokens = Callable[[Path], Tensor]


def _points(tokens: Tokens, train: list[Path]) -> Tensor:
    torch.manual_seed(0)
    patches = (tokens(path).flatten(0, 1) for path in train)
    return F.normalize(torch.cat([x[torch.randperm(len(x))[: POINTS // len(train)]] for x in patches]))


def _labeller(tokens: Tokens, score: Callable[[Tensor], Tensor]) -> Any:
    def label(sample: Any, loaded: Any) -> np.ndarray:
        grid = tokens(sample.path)
        scores = score(F.normalize(grid.flatten(0, 1))).T.reshape(1, -1, *grid.shape[:2])
        return F.interpolate(scores, loaded.picture.size[::-1], mode="bilinear")[0].max(dim=0).indices.byte().numpy()

    return label


def kmeans_labeller(tokens: Tokens, train: list[Path], count: int) -> Any:
    """The best of five starts, as in `xtra eval parts --clusters`."""
    points = _points(tokens, train).numpy()
    centres = torch.from_numpy(KMeans(count, n_init=5, random_state=0).fit(points).cluster_centers_)
    return _labeller(tokens, lambda unit: unit @ centres.T - centres.square().sum(dim=1) / 2)


def ncut_labeller(tokens: Tokens, train: list[Path], count: int) -> Any:
    from ncut_pytorch import Ncut, kway_ncut

    method = Ncut(n_eig=count, device="cpu")
    rotation = kway_ncut(method.fit_transform(_points(tokens, train)), ret_R=True)
    return _labeller(tokens, lambda unit: F.normalize(method.transform(unit)) @ rotation)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--sets", nargs="+", choices=FACTORS, default=["cars", "cub", "people"])
    args = parser.parse_args()
    results, tokens = Results("peers", args.fresh), patch_tokens(BASE, cache=args.cache)
    for folder in args.sets:
        (data, test), count = splits(args.data / folder), FACTORS[folder]
        if results.lacks(key := f"{folder} ncut"):
            label = ncut_labeller(tokens, paths(data.train or data.test), count)
            results[key] = score_labels(test, label, count, background=False)
