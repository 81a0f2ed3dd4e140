"""Disentanglement of codes `[N, M]` with known discrete factors `[N, F]`, with disentanglement_lib's settings.

Each score takes one sample of pictures, drawn independently. The first two thirds train and the rest test.
"""

import numpy as np
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from ..metrics.clustering import contingency, entropy

BINS = 20
GROUP = 64  # pairs in a BetaVAE point; pictures in a FactorVAE vote
MIN_DEVIATION = 0.05


def first_components(tokens: np.ndarray) -> np.ndarray:
    """Tokens `[N, M, D]` to codes `[N, M]`: each slot's first principal component, unwhitened."""
    centred = (tokens - tokens.mean(axis=0, dtype=np.float64)).transpose(1, 0, 2)
    directions = np.linalg.eigh(centred.transpose(0, 2, 1) @ centred)[1][..., -1:]
    return (centred @ directions)[..., 0].T


def _cut(count: int) -> int:
    return 2 * count // 3


def information_shares(codes: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """`[F, M]`: the share of each factor's entropy that each binned code explains."""
    codes, factors = codes[: _cut(len(codes))], factors[: _cut(len(codes))]
    binned = [np.digitize(code, np.histogram_bin_edges(code, BINS)[1:-1]) for code in codes.T]

    def share(factor: np.ndarray, code: np.ndarray) -> float:
        table = contingency(factor, code, factor.max() + 1, BINS)
        whole = entropy(table.sum(axis=1))
        return (whole + entropy(table.sum(axis=0)) - entropy(table)) / whole

    return np.array([[share(factor, code) for code in binned] for factor in factors.T])


def mig(codes: np.ndarray, factors: np.ndarray) -> float:
    """The mutual information gap: how much more the best code says of a factor than the next, on average."""
    shares = np.sort(information_shares(codes, factors), axis=1)
    return float((shares[:, -1] - shares[:, -2]).mean())


def dci(codes: np.ndarray, factors: np.ndarray, seed: int = 0) -> float:
    """DCI's disentanglement: how far each code matters to one factor alone, by gradient boosting's importances."""
    codes, factors = codes[: _cut(len(codes))], factors[: _cut(len(codes))]
    fitted = (
        GradientBoostingClassifier(random_state=seed).fit(codes, factor).feature_importances_ for factor in factors.T
    )
    importances = np.abs(np.stack(list(fitted), axis=1)) + 1e-11
    purity = 1 - np.array([entropy(row) for row in importances]) / np.log(factors.shape[1])
    return float(purity @ importances.sum(axis=1) / importances.sum())


def _alike(factor: np.ndarray, anchors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each of the rows `anchors`, a random other row with the same value of the factor, if there is one."""
    order = np.argsort(factor, kind="stable")
    start = np.searchsorted(factor[order], factor[anchors])
    count = np.bincount(factor)[factor[anchors]]
    steps = rng.integers(1, np.maximum(count, 2))
    return order[start + (np.argsort(order)[anchors] - start + steps) % count]


def _groups(
    codes: np.ndarray, factors: np.ndarray, pairs: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """One point `[M]` for each row, made from a group that shares a factor; and that factor's index."""
    shared = rng.integers(factors.shape[1], size=len(codes))
    points = np.empty(codes.shape)
    for index, factor in enumerate(factors.T):
        chosen = shared == index
        anchors = rng.integers(len(codes), size=(chosen.sum(), GROUP if pairs else 1))
        alike = codes[_alike(factor, np.broadcast_to(anchors, (len(anchors), GROUP)), rng)]
        points[chosen] = np.abs(alike - codes[anchors]).mean(axis=1) if pairs else alike.var(axis=1, ddof=1)
    return points, shared


def _train_and_test(
    codes: np.ndarray, factors: np.ndarray, pairs: bool, seed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    rng, cut = np.random.default_rng(seed), _cut(len(codes))
    return [_groups(codes[rows], factors[rows], pairs, rng) for rows in (slice(cut), slice(cut, None))]


def betavae(codes: np.ndarray, factors: np.ndarray, seed: int = 0) -> float:
    """How often logistic regression names the factor that pairs share, from their mean distance in each code."""
    train, test = _train_and_test(codes, factors, True, seed)
    regression = LogisticRegression(max_iter=1000)
    return float(regression.fit(*train).score(*test))


def factorvae(codes: np.ndarray, factors: np.ndarray, seed: int = 0) -> float:
    """How often the code that varies least in a group names the factor that the group shares."""
    deviations = codes.std(axis=0, ddof=1)
    if not (active := deviations >= MIN_DEVIATION).any():
        return 0.0
    splits = _train_and_test(codes[:, active] / deviations[active], factors, False, seed)
    train, test = (contingency(shared, v.argmin(axis=1), factors.shape[1], active.sum()) for v, shared in splits)
    return float(test[train.argmax(axis=0), np.arange(active.sum())].sum() / test.sum())
