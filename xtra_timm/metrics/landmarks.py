"""How well the parts' centres predict annotated keypoints."""

import numpy as np


def centroids(labels: np.ndarray, count: int) -> np.ndarray:
    """The centre `[count, 2]` of each label in `[H, W]`, as x and y in fractions of the picture; NaN if absent."""
    y, x = (np.indices(labels.shape) + 0.5) / np.array(labels.shape)[:, None, None]
    areas = np.bincount(labels.ravel(), minlength=count)[:, None]
    sums = np.stack([np.bincount(labels.ravel(), axis.ravel(), count) for axis in (x, y)], axis=1)
    return np.divide(sums, areas, out=np.full(sums.shape, np.nan), where=areas > 0)


def landmark_error(
    train_centres: np.ndarray, train_points: np.ndarray, test_centres: np.ndarray, test_points: np.ndarray
) -> float:
    """Mean L2 error of a linear regression with no intercept, between values standardised on the training split.

    Centres are `[n, K, 2]` and points `[n, P, 2]`, NaN where hidden; both in fractions of the object's box.
    """
    train_x, test_x = (centres.reshape(len(centres), -1) for centres in (train_centres, test_centres))
    errors = []
    for train_y, test_y in zip(train_points.swapaxes(0, 1), test_points.swapaxes(0, 1)):
        seen, shown = ~np.isnan(train_y[:, 0]), ~np.isnan(test_y[:, 0])
        if not seen.any():
            continue
        x, y = train_x[seen], train_y[seen]
        x_mean, x_std, y_mean = x.mean(axis=0), x.std(axis=0) + 1e-9, y.mean(axis=0)
        # Scaling the targets too would cancel out of a least-squares fit.
        weights = np.linalg.lstsq((x - x_mean) / x_std, y - y_mean, rcond=None)[0]
        errors.append(np.linalg.norm((test_x[shown] - x_mean) / x_std @ weights + y_mean - test_y[shown], axis=1))
    return float(np.concatenate(errors).mean())
