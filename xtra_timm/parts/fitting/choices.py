"""Gathering the specialists into one model: a router that chooses among them, and stages that they all share."""

import warnings
from collections.abc import Sequence

import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from ...layers import AggregationBlock
from ...models.xtra_vit import XtraVisionTransformer

ROUTER_C = 1.0
ROUTER_GAIN = 3.0  # a blend of two trees is worse than either, so the choice is made sharper than the evidence
MERGE_C = 100.0  # hardly any penalty: the stages have to reproduce the trees, and not to generalise


def _logistic(inputs: Tensor, labels: Tensor, count: int, c: float, intercept: bool) -> tuple[Tensor, Tensor]:
    """Weights `[count, D]` and biases `[count]`."""
    weights, biases = torch.zeros(count, inputs.shape[1]), torch.zeros(count)
    if count == 1:
        return weights, biases
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        fitted = LogisticRegression(C=c, fit_intercept=intercept, max_iter=300).fit(
            inputs.cpu().numpy(), labels.numpy()
        )
    rows = torch.from_numpy(fitted.classes_[-len(fitted.coef_) :])  # two classes get one row
    weights[rows], biases[rows] = torch.tensor(fitted.coef_).float(), torch.tensor(fitted.intercept_).float()
    return weights, biases


def fit_router(router: nn.Linear, summaries: Tensor, kinds: Tensor) -> None:
    """From each picture's mean factor token `[n, D]` to its kind."""
    centre = summaries.mean(dim=0)
    spread = (summaries - centre).norm(dim=1).mean().clamp(min=1e-6) / 4
    weights, biases = _logistic((summaries - centre) / spread, kinds, router.out_features, ROUTER_C, True)
    router.weight.copy_(ROUTER_GAIN * weights / spread)
    router.bias.copy_(ROUTER_GAIN * (biases - weights @ centre / spread))


def fit_stages(model: XtraVisionTransformer, parents: Sequence[Tensor]) -> None:
    """Set each stage's keys so that it makes the merges that every specialist has learnt.

    `parents` has one `[specialists, tokens - 1]` for each stage, which leaves out the background.
    """
    tokens = model.mixing.prototypes[:, :, :-1]
    for stage, wanted in zip(model.aggregations, parents):
        assert isinstance(stage, AggregationBlock)
        nn.init.eye_(stage.q.weight)
        stage.groups.copy_(torch.empty(stage.groups.shape).normal_(std=0.1))
        queries = stage.norm_groups(stage.groups)[0, 1:] * stage.scale
        normed = stage.norm_tokens(tokens[:, 1:]).flatten(0, 1)
        weights, _ = _logistic(normed, wanted.flatten(), len(queries), MERGE_C, False)
        stage.k.weight.copy_(torch.linalg.pinv(queries.cpu()) @ weights)
        # The next stage reads what this one really gives.
        tokens = stage(tokens, True).tokens
