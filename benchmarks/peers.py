"""ncut-pytorch on the base model's features at size 448: quality, and the time to fit, label and score.

Needs `pip install ncut-pytorch`. Like k-means it is fitted on the training split, with the same number of labels.
"""

import time

import numpy as np
import torch
import torch.nn.functional as F
from common import BASE, Results, arguments, paths
from ncut_pytorch import Ncut, kway_ncut
from part_quality import FACTORS, splits

from xtra_timm.evaluation import patch_tokens, score_labels

POINTS = 50_000


@torch.no_grad()
def ncut(tokens, train, test, count: int) -> dict:
    torch.manual_seed(0)
    points = (tokens(path).flatten(0, 1) for path in train)
    points = torch.cat([x[torch.randperm(len(x))[: POINTS // len(train)]] for x in points])
    method = Ncut(n_eig=count, device="cpu")
    rotation = kway_ncut(method.fit_transform(F.normalize(points)), ret_R=True)

    def label(sample, loaded) -> np.ndarray:
        grid = tokens(sample.path)
        scores = F.normalize(method.transform(F.normalize(grid.flatten(0, 1)))) @ rotation
        scores = scores.T.reshape(1, count, *grid.shape[:2])
        return F.interpolate(scores, loaded.picture.size[::-1], mode="bilinear")[0].max(dim=0).indices.numpy()

    return score_labels(test, label, count, background=False)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--sets", nargs="+", choices=FACTORS, default=["cars", "cub", "people"])
    args = parser.parse_args()
    results, tokens = Results("peers", args.fresh), patch_tokens(BASE, cache=args.cache)
    for folder in args.sets:
        (data, test), count = splits(args.data / folder), FACTORS[folder]
        for path in paths(data.train + data.test):  # the backbone's time is the same for all, and is left out
            tokens(path)
        if results.lacks(key := f"{folder} ncut"):
            start = time.perf_counter()
            scores = ncut(tokens, paths(data.train or data.test), test, count)
            results[key] = scores | {"seconds": time.perf_counter() - start}
