"""`xtra parts --fast` against the default and the peers: time and quality on the same 200 photos, and their plot.

The peers need `pip install ncut-pytorch`. Run it with OMP_NUM_THREADS=1.
"""

import dataclasses
import functools
import json
import tempfile
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from common import KINDS, Results, arguments, cpu_seconds, headline, held_out, paths, xtra_here
from peers import kmeans_labeller, ncut_labeller
from PIL import Image

from xtra_timm import PartPredictor
from xtra_timm.evaluation import patch_tokens, score_labels

EACH = 40  # photos of each kind
RUNS = {
    "--fast": ["--fast"],
    "default": [],
    "--fast --size 300": ["--fast", "--size", 300],
}
PLOT = Path(__file__).parents[1] / "docs" / "images" / "speed.png"


def with_mean(nmi: dict[str, float]) -> dict[str, float]:
    return nmi | {"mean": float(np.mean(list(nmi.values())))}


def ours(sets: dict[str, Any], flags: list[Any]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        photos, out = Path(scratch, "in"), Path(scratch, "out")
        photos.mkdir()
        numbers = {path: i for i, path in enumerate(path for data in sets.values() for path in paths(data.test))}
        for path, number in numbers.items():
            (photos / f"{number}{path.suffix}").symlink_to(path.resolve())
        seconds = cpu_seconds(lambda: xtra_here("parts", photos, "-o", out, "--device", "cpu", *flags))

        def label(sample: Any, _: Any) -> np.ndarray:
            return np.array(Image.open(out / f"{numbers[sample.path]}.labels.png"))

        nmi = {kind: headline(score_labels(data, label, 8)) for kind, data in sets.items()}
    return with_mean(nmi) | {"seconds": seconds}


def peers(sets: dict[str, Any]) -> dict[str, dict[str, float]]:
    """Each clusters one kind at a time, on the very photos that score it, and writes no labels, overlays or gallery."""
    with tempfile.TemporaryDirectory() as cache:
        tokens = functools.cache(lambda: patch_tokens("facebook/dinov2-base", 448, device="cpu", cache=cache))
        backbone = cpu_seconds(lambda: [tokens()(path).shape for data in sets.values() for path in paths(data.test)])

        def measure(method: Any) -> dict[str, float]:
            labels = {}

            def work() -> None:
                for data in sets.values():
                    label = method(tokens(), paths(data.test), 8)
                    labels.update({sample.path: label(sample, sample.load()) for sample in data.test})

            seconds = backbone + cpu_seconds(work)
            scores = {k: score_labels(data, lambda s, _: labels[s.path], 8, False) for k, data in sets.items()}
            return with_mean({kind: headline(each) for kind, each in scores.items()}) | {"seconds": seconds}

        return {"DINOv2-B/14, k-means": measure(kmeans_labeller), "DINOv2-B/14, ncut-pytorch": measure(ncut_labeller)}


def whole_sets(sets: dict[str, Any]) -> dict[str, float]:
    """On every held-out picture, as hierarchy.py scores the default."""
    predictor = PartPredictor(device="cpu", fast=True)
    scores = {k: score_labels(data, lambda _, got: predictor(got.picture).labels, 8) for k, data in sets.items()}
    return with_mean({kind: headline(each) for kind, each in scores.items()})


def plot(entries: dict[str, Any]) -> None:
    figure, axes = plt.subplots(figsize=(6.4, 3.4), layout="constrained")
    for name, entry in entries.items():
        if isinstance(entry, dict) and "seconds" in entry:
            point, is_slow = (entry["seconds"] / (EACH * len(KINDS)), entry["mean"]), not name.startswith("--")
            axes.plot(*point, "o", color="tab:blue" if name in RUNS else "tab:grey")
            place = (
                {"xytext": (-7, 0), "ha": "right", "va": "center"} if is_slow else {"xytext": (0, -14), "ha": "left"}
            )
            axes.annotate(name, point, textcoords="offset points", **place)
    axes.set(xscale="log", xlabel="Seconds for a photo, on one core", ylabel="Mean NMI of five kinds")
    axes.set_xticks([0.2, 0.5, 1, 2, 5], ["0.2", "0.5", "1", "2", "5"])
    axes.minorticks_off()
    axes.margins(y=0.12)
    figure.savefig(PLOT, dpi=110)


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    results, whole = Results("fast", args.fresh), {kind: held_out(args.data / kind) for kind in KINDS}
    picks = {kind: np.linspace(0, len(data.test) - 1, EACH, dtype=int) for kind, data in whole.items()}
    some = {kind: dataclasses.replace(data, test=[data.test[i] for i in picks[kind]]) for kind, data in whole.items()}
    for name, flags in RUNS.items():
        if results.lacks(name):
            results[name] = ours(some, flags)
    if results.lacks("DINOv2-B/14, ncut-pytorch"):
        for name, scores in peers(some).items():
            results[name] = scores
    plot(json.loads(results.path.read_text()))
    if results.lacks(key := "--fast, whole test sets"):
        results[key] = whole_sets(whole)
