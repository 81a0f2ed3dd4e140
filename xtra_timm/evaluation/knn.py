"""k-nearest-neighbour classification, in chunks."""

import os
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..annotations.sample import AnnotatedSet, check_classes
from ..io.progress import progress
from ..models.loading import ModelSource
from .vectors import Embedder

KS = (10, 20, 100, 200)
TEMPERATURE = 0.07


@torch.no_grad()
def knn_accuracy(
    train: Tensor,
    train_labels: Tensor,
    test: Tensor,
    test_labels: Tensor,
    device: str | torch.device = "cpu",
    chunk: int = 4096,
) -> dict[str, float]:
    """Top-1 x 100 for each k, by cosine, with votes weighted by exp(similarity / 0.07).

    Beyond the inputs, memory holds one block of `chunk` x 4 `chunk` similarities.
    """
    classes = int(max(train_labels.max(), test_labels.max())) + 1
    correct = dict.fromkeys(KS, 0)
    for start in progress(range(0, len(test), chunk), "Neighbours"):
        queries = F.normalize(test[start : start + chunk].to(device).float(), dim=1)
        best, labels = queries[:, :0], queries[:, :0].long()
        for keys, key_labels in zip(train.split(4 * chunk), train_labels.split(4 * chunk)):
            values, indices = (queries @ F.normalize(keys.to(device).float(), dim=1).T).topk(min(max(KS), len(keys)))
            best, labels = torch.cat([best, values], dim=1), torch.cat([labels, key_labels.to(device)[indices]], dim=1)
            best, kept = best.topk(min(max(KS), best.shape[1]))
            labels = labels.gather(1, kept)
        for k in KS:
            votes = best.new_zeros(len(best), classes).scatter_add_(1, labels[:, :k], (best[:, :k] / TEMPERATURE).exp())
            correct[k] += int((votes.argmax(dim=1).cpu() == test_labels[start : start + chunk]).sum())
    return {str(k): 100 * count / len(test) for k, count in correct.items()}


def evaluate_knn(
    model: ModelSource,
    data: AnnotatedSet,
    size: int = 224,
    *,
    features: str = "backbone",
    device: str | torch.device | None = None,
    cache: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Accuracy on central crops: "top1" is for k = 20."""
    check_classes(data)
    embedder = Embedder(model, size, features, device, cache)
    scores = knn_accuracy(*embedder.labelled(data), device=embedder.device)
    return {"top1": scores["20"], "top1_by_k": scores}
