"""Agreement between two labellings, from their contingency table. Rows are true labels, columns predictions."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def contingency(truth: np.ndarray, predicted: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Counts `[rows, columns]` in float64, as pairs of pixels overflow integers. Negative true labels are left out."""
    keep = truth >= 0
    cells = truth[keep].astype(np.int64) * columns + predicted[keep]
    return np.bincount(cells, minlength=rows * columns).reshape(rows, columns).astype(np.float64)


def entropy(counts: np.ndarray) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(-(shares * np.log(shares)).sum())


def nmi(table: np.ndarray) -> float:
    """Mutual information over the arithmetic mean of the two entropies."""
    entropies = entropy(table.sum(axis=0)) + entropy(table.sum(axis=1))
    return max(0.0, 2 * (entropies - entropy(table)) / entropies) if entropies > 0 else 1.0


def ari(table: np.ndarray) -> float:
    """The adjusted Rand index."""

    def pairs(counts: np.ndarray) -> float:
        return float((counts * (counts - 1)).sum() / 2)

    table = table.astype(np.float64)
    true, predicted = pairs(table.sum(axis=1)), pairs(table.sum(axis=0))
    chance = true * predicted / max(pairs(table.sum(keepdims=True)), 1.0)
    best = (true + predicted) / 2
    return (pairs(table) - chance) / (best - chance) if best != chance else 1.0


def iou(table: np.ndarray) -> np.ndarray:
    """Intersection over union of every true label with every predicted one; NaN where neither occurs."""
    union = table.sum(axis=1, keepdims=True) + table.sum(axis=0, keepdims=True) - table
    return np.divide(table, union, out=np.full(table.shape, np.nan), where=union > 0)


def match_parts(table: np.ndarray) -> dict[int, tuple[int | None, float]]:
    """Match factors to parts one to one, for the greatest total IoU: each part that occurs, its factor and IoU."""
    present = np.flatnonzero(table.sum(axis=1))
    scores = iou(table)[present]
    rows, columns = linear_sum_assignment(scores, maximize=True)
    matched = {int(present[row]): (int(column), float(scores[row, column])) for row, column in zip(rows, columns)}
    return {int(part): matched.get(int(part), (None, 0.0)) for part in present}


def class_ious(confusion: np.ndarray, names: list[str], ignore_label: int | None = None) -> dict[str, float]:
    """IoU x 100 of each class that occurs or is predicted, from one confusion matrix for a whole set."""
    scores = enumerate(np.diagonal(iou(confusion)))
    return {names[i]: 100 * float(score) for i, score in scores if i != ignore_label and not np.isnan(score)}
