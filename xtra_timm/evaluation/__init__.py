"""Evaluating any plain ViT, with factors or without. Each function returns what `xtra eval --json` prints."""

from ..annotations.layouts import read_dataset
from ..cache import patch_tokens
from .factors import evaluate_factors
from .knn import evaluate_knn, knn_accuracy
from .linear import evaluate_linear
from .part_seg import evaluate_part_seg
from .parts import evaluate_parts, score_labels
from .sepin import evaluate_sepin, sepin_scores

__all__ = [
    "evaluate_factors",
    "evaluate_knn",
    "evaluate_linear",
    "evaluate_part_seg",
    "evaluate_parts",
    "evaluate_sepin",
    "knn_accuracy",
    "patch_tokens",
    "read_dataset",
    "score_labels",
    "sepin_scores",
]
