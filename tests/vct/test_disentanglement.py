import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, mutual_info_score

from xtra_timm.vct import disentanglement
from xtra_timm.vct.scene_metrics import foreground_ari, mean_covering

RNG = np.random.default_rng(0)
FACTORS = RNG.integers(3, size=(900, 4))
# Every code takes as much of each factor.
ROTATION = np.array([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]]) / 2
CODES = {
    "disentangled": np.hstack([FACTORS[:, ::-1], RNG.normal(size=(900, 2))]),
    "rotated": FACTORS @ ROTATION + 0.01 * RNG.normal(size=(900, 4)),
    "random": RNG.normal(size=(900, 4)),
}


@pytest.mark.parametrize(("name", "chance"), [("mig", 0), ("dci", 0), ("betavae", 0.25), ("factorvae", 0.25)])
@pytest.mark.parametrize("kind", CODES)
def test_known_codes(name, chance, kind):
    score = getattr(disentanglement, name)(CODES[kind], FACTORS)
    assert score > 0.95 if kind == "disentangled" else score == pytest.approx(chance, abs=0.15)


def test_mig_matches_a_reference_and_punishes_a_copy():
    codes = FACTORS + RNG.normal(size=FACTORS.shape) @ np.diag([0.1, 0.4, 1, 2])
    binned = [np.digitize(code, np.histogram(code, 20)[1][:-1]) for code in codes[:600].T]
    shares = np.sort([[mutual_info_score(f, b) / mutual_info_score(f, f) for b in binned] for f in FACTORS[:600].T])
    assert disentanglement.mig(codes, FACTORS) == pytest.approx((shares[:, -1] - shares[:, -2]).mean())
    assert disentanglement.mig(np.hstack([codes, codes]), FACTORS) == 0


def test_constant_codes_score_nothing():
    flat = np.zeros((900, 3))
    assert disentanglement.mig(flat, FACTORS) == pytest.approx(0) and disentanglement.factorvae(flat, FACTORS) == 0


def test_first_components_are_pcas():
    tokens = RNG.normal(size=(200, 3, 5)) * RNG.uniform(0.1, 4, size=(3, 5)) + 7
    expected = np.hstack([PCA(1).fit_transform(tokens[:, slot]) for slot in range(3)])
    np.testing.assert_allclose(abs(disentanglement.first_components(tokens)), abs(expected), atol=1e-8)


def test_scene_scores():
    truth = np.array([[0, 0, 1, 1], [0, 0, 3, 3]])
    assert foreground_ari(truth, 5 - truth) == mean_covering(truth, 5 - truth) == 1
    rows = np.indices(truth.shape)[0]  # right on the objects, but each segment takes in as much background
    assert (foreground_ari(truth, rows), mean_covering(truth, rows)) == (1, 0.5)
    assert (foreground_ari(truth, 0 * rows), mean_covering(truth, 0 * rows)) == (0, 0.25)
    for _ in range(10):
        truth, predicted = RNG.integers(4, size=(2, 9, 9))
        expected = adjusted_rand_score(truth[truth > 0], predicted[truth > 0])
        assert foreground_ari(truth, predicted) == pytest.approx(expected)
