"""A frozen image-text model's embeddings of the training pictures, which are computed once."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..cache import Store, Tensors
from ..io.files import locked
from ..io.progress import progress
from .clip import ClipTokenizer
from .data import ConceptSet

CHUNK = 32  # pictures in one file, which is all that an interruption loses
MAX_EMBEDDED = 2_000_000  # they are held in memory


class Embedded(NamedTuple):
    indices: np.ndarray  # [B], of pictures in their set
    embeddings: Tensor  # [B, E]


def embed_set(tokenizer: ClipTokenizer, data: ConceptSet, count: int, cache: Path, device: torch.device) -> Embedded:
    """At most `count` pictures, the same for every run. The cache's key is the weights, the size and the pixels."""
    folder = cache / f"embeddings-{tokenizer.size}-{tokenizer.fingerprint}"

    def embed(pixels: Tensor) -> Tensor:
        def compute() -> Tensors:
            return {"pictures": tokenizer.encoder().embed_pictures(pixels.to(device), tokenizer.size)}

        name = hashlib.sha256(pixels.numpy().tobytes()).hexdigest()[:32]
        return Store(folder).get(name, compute)["pictures"]

    indices = data.choose(count, seed=0)
    with locked(folder, wait=True):  # one rank embeds, and the others read what it wrote
        starts = progress(range(0, len(indices), CHUNK), "Embedding")
        return Embedded(indices, torch.cat([embed(data.read(indices[i : i + CHUNK]).pixels) for i in starts]))
