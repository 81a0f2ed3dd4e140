"""How well one picture's predicted segments match its objects. True label 0 is the background."""

import numpy as np

from ..metrics.clustering import ari, contingency, iou


def _table(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return contingency(truth, predicted, truth.max() + 1, predicted.max() + 1)


def foreground_ari(truth: np.ndarray, predicted: np.ndarray) -> float:
    """ARI over the true objects' pixels."""
    return ari(_table(truth, predicted)[1:])


def mean_covering(truth: np.ndarray, predicted: np.ndarray) -> float:
    """MSC: the mean over the visible objects of their best IoU with a segment."""
    table = _table(truth, predicted)
    return float(iou(table)[1:][table[1:].any(axis=1)].max(axis=1).mean())
