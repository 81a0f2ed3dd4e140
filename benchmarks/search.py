"""`xtra search`: finding a bird's species by each part and by CLS."""

import numpy as np
from common import SMALL, Results, arguments, paths, test_only, xtra_here

from xtra_timm.outputs.search import WHOLE, Index
from xtra_timm.outputs.stored import open_results
from xtra_timm.parts.legend import Legend


def retrieval(vectors: np.ndarray, species: np.ndarray) -> dict[str, float]:
    """Each picture that has the part is a query among the others that have it."""
    has_part = np.isfinite(vectors[:, 0])
    vectors, labels = vectors[has_part], species[has_part]
    similarities = vectors @ vectors.T
    np.fill_diagonal(similarities, -2)
    hits = labels[np.argsort(-similarities, axis=1)[:, :-1]] == labels[:, None]
    precisions = (hits.cumsum(axis=1) / np.arange(1, len(labels)) * hits).sum(axis=1) / hits.sum(axis=1).clip(min=1)
    return {"pictures": len(labels), "top1": 100 * hits[:, 0].mean(), "map": 100 * precisions.mean()}


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    results, birds, folder = Results("search", args.fresh), test_only(args.data / "cub").test, args.cache / "search"
    xtra_here("parts", *paths(birds), "-o", folder, "--model", SMALL, "--size", 224)
    index, label_of = Index(open_results(folder), writable=False), {bird.path.name: bird.label for bird in birds}
    species = np.array([label_of[source.name] for source in index.listed])
    for row in (WHOLE, *range(8)):
        if results.lacks(key := "CLS" if row == WHOLE else f"factor {row}"):
            results[key] = retrieval(index.vectors(Legend.unnamed(8), [row], width=384), species)
