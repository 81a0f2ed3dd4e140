"""`xtra search`: finding a bird's species by each part and by CLS, and a query's time over 100,000 results."""

import statistics
import time
from pathlib import Path

import numpy as np
from common import BASE, Results, arguments, paths, test_only

from xtra_timm.cli import main
from xtra_timm.parts.search import INDEX, WHOLE, Index, forget_index

STORED = 100_000


def retrieval(index: Index, species: dict[str, int]) -> dict[str, float]:
    """Each picture that has the part is a query among the others that have it."""
    labels = np.array([species[stem.decode()] for stem in index.stems])
    similarities = index.vectors @ index.vectors.T
    np.fill_diagonal(similarities, -2)
    hits = labels[np.argsort(-similarities, axis=1)[:, :-1]] == labels[:, None]
    precisions = (hits.cumsum(axis=1) / np.arange(1, len(labels)) * hits).sum(axis=1) / hits.sum(axis=1).clip(min=1)
    return {"pictures": len(labels), "top1": 100 * hits[:, 0].mean(), "map": 100 * precisions.mean()}


def query_time(folder: Path) -> dict[str, float]:
    """From opening the index to the 20 best results. Its rows are random, and point to the real results in turn."""
    real = Index(folder, WHOLE)
    stems, vectors = np.resize(real.stems, STORED), np.random.rand(STORED, real.vectors.shape[1]).astype(np.float32)
    del real
    vectors.tofile(folder / INDEX / f"{WHOLE}.float32")
    np.save(folder / INDEX / f"{WHOLE}.npy", stems)
    times = []
    for query in vectors[:21]:
        start = time.perf_counter()
        vectors @ query
        middle = time.perf_counter()
        Index(folder, WHOLE).nearest(query, 20)
        times.append((middle - start, time.perf_counter() - middle))
    forget_index(folder)
    return {"ratio": statistics.median(b / a for a, b in times), "seconds": statistics.median(b for _, b in times)}


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    results, birds, folder = Results("search", args.fresh), test_only(args.data / "cub").test, args.cache / "search"
    assert main(["parts", *map(str, paths(birds)), "-o", str(folder), "--model", BASE, "--size", "224"]) == 0
    species = {sample.path.stem: sample.label for sample in birds}
    for row in (WHOLE, *range(8)):
        if results.lacks(key := "CLS" if row == WHOLE else f"factor {row}"):
            results[key] = retrieval(Index(folder, row), species)
    if results.lacks("time"):
        results["time"] = query_time(folder)
