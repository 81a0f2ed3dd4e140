import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn import metrics

from xtra_timm.metrics.clustering import ari, class_ious, contingency, match_parts, nmi
from xtra_timm.metrics.landmarks import centroids, landmark_error
from xtra_timm.metrics.sepin import gaussian_gains, info_nce_gains


@pytest.mark.parametrize("seed", range(8))
def test_against_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(-1, 1 + seed, 300)
    predicted = np.where(rng.random(300) < 0.6, truth.clip(0), rng.integers(0, 1 + seed, 300))
    table, kept = contingency(truth, predicted, 9, 9), (truth[truth >= 0], predicted[truth >= 0])
    assert nmi(table) == pytest.approx(metrics.normalized_mutual_info_score(*kept))
    assert ari(table) == pytest.approx(metrics.adjusted_rand_score(*kept))
    ious = list(class_ious(table, list("abcdefghi")).values())
    assert ious == pytest.approx(100 * metrics.jaccard_score(*kept, average=None))


def test_pixel_counts_do_not_overflow():
    assert ari(np.array([[3, 1], [1, 3]]) * 10**12) == pytest.approx(0.25)


def test_matching_is_one_to_one():
    table = np.array([[0.0, 10], [8, 0], [2, 0]])
    assert match_parts(table) == {0: (1, 1.0), 1: (0, 0.8), 2: (None, 0.0)}


def test_landmarks():
    np.testing.assert_allclose(centroids(np.array([[0, 0, 0, 1]]), 3), [[0.375, 0.5], [0.875, 0.5], [np.nan] * 2])
    centres = np.random.default_rng(0).random((50, 3, 2))
    points = 2 * centres[:, :2] - centres[:, 2:] + 0.3
    points[::3, 0] = np.nan
    assert landmark_error(centres, points, centres, points + [0.03, 0.04]) == pytest.approx(0.05)


def views(count, dim):
    first = torch.randn(count, dim)
    return first, 0.8 * first + 0.6 * torch.randn(count, dim)


def test_gaussian_sepin_has_its_known_answers():
    first, second = views(40_000, 4)
    assert gaussian_gains(first, second).tolist() == pytest.approx([0.511] * 4, abs=0.015)
    doubled = gaussian_gains(first[:, [0, 0, 1]], second[:, [0, 0, 1]])
    assert doubled.tolist() == pytest.approx([0, 0, 0.511], abs=0.015)


def test_info_nce_sepin_is_the_loss_without_each_dimension():
    first, second = ((x - x.mean(dim=0)) / x.std(dim=0) for x in views(512, 5))

    def loss(kept):
        batches = zip(first[:, kept].split(256), second[:, kept].split(256))
        logits = [F.normalize(a) @ F.normalize(b).T / 0.1 for a, b in batches]
        return np.mean([F.cross_entropy(x, torch.arange(256)) for x in logits + [x.T for x in logits]])

    gains, full = info_nce_gains(7 * first + 3, 7 * second + 3)  # an offset and a scale change nothing
    assert full == pytest.approx(loss(list(range(5))), abs=1e-4)
    assert gains.tolist() == pytest.approx([loss([j for j in range(5) if j != i]) - full for i in range(5)], abs=1e-4)
