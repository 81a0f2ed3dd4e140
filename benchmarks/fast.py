"""`xtra parts` against the last release and the peers: time and quality on the same 200 photos, and their plot.

Run it in a clone, on two idle cores. The peers need `pip install ncut-pytorch`.
"""

import dataclasses
import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import timm
import torch
from common import BASE, KINDS, SMALL, Results, arguments, cpu_seconds, headline, held_out, paths, teach
from named_parts import splits
from peers import kmeans_labeller, ncut_labeller
from PIL import Image

from xtra_timm import PartPredictor
from xtra_timm.evaluation import patch_tokens, score_labels

ROOT, RELEASE = Path(__file__).parents[1], "a399a7e"
PLOT = ROOT / "docs" / "images" / "speed.png"
EACH, EACH_TAUGHT = 40, 20  # photos of each kind
RUNS = ("--fast", f"{RELEASE} --fast", "default", f"{RELEASE} default")
# Runs the command, and prints its seconds without the imports: the processor's, the blocks' share, and the clock's.
TIMED = """
import sys, time
from xtra_timm import XtraVisionTransformer as Vit
from xtra_timm.cli import main
in_blocks, run = [], Vit._run_blocks
def counted(*args):
    start, result = time.thread_time(), run(*args)
    in_blocks.append(time.thread_time() - start)
    return result
Vit._run_blocks, start, clock = counted, time.process_time(), time.perf_counter()
assert not main(sys.argv[1:])
print(time.process_time() - start, sum(in_blocks), time.perf_counter() - clock)
"""


def timed(run: str, photos: Sequence[Path], scratch: Path, *flags: Any, cores: int = 1) -> list[float]:
    """Today's names are found in any case, and are in the gallery. The results go to `scratch / "out"`."""
    (scratch / "in").mkdir()
    for number, path in enumerate(photos):
        (scratch / "in" / f"{number}{path.suffix}").symlink_to(path.resolve())
    if RELEASE in run:
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
        subprocess.run(["tar", "-x"], cwd=scratch, check=True, input=archive)
    words = ["parts", scratch / "in", "-o", scratch / "out", "--device", "cpu", *["--fast"] * ("--fast" in run), *flags]
    options = {"cwd": scratch if RELEASE in run else ROOT, "env": os.environ | {"OMP_NUM_THREADS": str(cores)}}
    pinned = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))]
    command = [*pinned, sys.executable, "-c", TIMED, *map(str, words)]
    return list(map(float, subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout.split()))


def with_mean(nmi: dict[str, float]) -> dict[str, float]:
    return nmi | {"mean": float(np.mean(list(nmi.values())))}


def ours(sets: dict[str, Any], run: str) -> dict[str, float]:
    photos = [path for data in sets.values() for path in paths(data.test)]
    with tempfile.TemporaryDirectory() as scratch:
        seconds, in_blocks, _ = timed(run, photos, Path(scratch))

        def label(sample: Any, _: Any) -> np.ndarray:
            return np.array(Image.open(Path(scratch, "out", f"{photos.index(sample.path)}.labels.png")))

        nmi = {kind: headline(score_labels(data, label, 8)) for kind, data in sets.items()}
    return with_mean(nmi) | {"seconds": seconds, "in the blocks": in_blocks}


def on_two_cores(photos: Sequence[Path]) -> dict[str, float]:
    """By the clock, less the time of a run on one photo, which is mostly the loading of the model."""

    def clock(cores: int, some: Sequence[Path]) -> float:
        with tempfile.TemporaryDirectory() as scratch:
            return timed("--fast", some, Path(scratch), cores=cores)[2]

    one, two = (clock(cores, photos) - clock(cores, photos[:1]) for cores in (1, 2))
    return {"seconds on one": one, "speed": one / two}


def large_photos(photos: Sequence[Path]) -> dict[str, float]:
    """Seconds outside the blocks for a photo of 12 megapixels. It has grain, or it would decode too quickly."""
    with tempfile.TemporaryDirectory() as folder:
        large, grain = [Path(folder, photo.name) for photo in photos], Image.effect_noise((4000, 3000), 40)
        for photo, path in zip(photos, large):
            Image.blend(Image.open(photo).convert("RGB").resize(grain.size), grain.convert("RGB"), 0.1).save(
                path, quality=92
            )

        def outside(run: str, some: Sequence[Path]) -> float:
            with tempfile.TemporaryDirectory() as scratch:
                seconds, in_blocks, _ = timed(
                    run, some, Path(scratch), "--model", SMALL, *["--names"] * (RELEASE not in run)
                )
            return seconds - in_blocks

        return {
            f"{run}, seconds": (outside(run, large) - outside(run, large[:1])) / (len(large) - 1) for run in RUNS[:2]
        }


def taught(root: Path, cache: Path) -> dict[str, float]:
    """Mean IoU with three labelled pictures, as in the first draw of named_parts.py."""
    pool, data = splits(root)
    chosen = [pool[i] for i in np.random.RandomState(0).permutation(len(pool))[:3]]
    model, scores = teach(timm.create_model(BASE, pretrained=True).eval(), chosen, data.part_names), {}
    data = dataclasses.replace(data, test=data.test[:: len(data.test) // EACH_TAUGHT][:EACH_TAUGHT])
    for name, fast in (("default", False), ("--fast", True)):
        predict = PartPredictor(model, device="cpu", fast=fast, cache=cache)
        label = functools.partial(lambda p, _, loaded: p.legend.to_indices(p(loaded.picture).labels), predict)
        scores[name] = score_labels(data, label, model.num_factors, names=model.part_names)["miou"]
    return scores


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


def plot(entries: dict[str, Any]) -> None:
    figure, axes = plt.subplots(figsize=(6.4, 3.4), layout="constrained")
    for name, entry in entries.items():
        if isinstance(entry, dict) and {"seconds", "mean"} <= entry.keys():
            point = entry["seconds"] / (EACH * len(KINDS)), entry["mean"]
            axes.plot(*point, "o", color="tab:blue" if name in RUNS else "tab:grey")
            axes.annotate(name, point, textcoords="offset points", xytext=(-7, 0), ha="right", va="center")
    axes.set(xscale="log", xlabel="Seconds for a photo, on one core", ylabel="Mean NMI of five kinds")
    axes.set_xticks([0.2, 0.5, 1, 2, 5], ["0.2", "0.5", "1", "2", "5"])
    axes.minorticks_off()
    axes.margins(y=0.12)
    figure.savefig(PLOT, dpi=110)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", metavar="START", help="only the entries whose names start so")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    results, whole = Results("fast", args.fresh), {kind: held_out(args.data / kind) for kind in KINDS}
    picks = {kind: np.linspace(0, len(data.test) - 1, EACH, dtype=int) for kind, data in whole.items()}
    some = {kind: dataclasses.replace(data, test=[data.test[i] for i in picks[kind]]) for kind, data in whole.items()}
    jobs = {run: functools.partial(ours, some, run) for run in RUNS}
    jobs["two cores"] = functools.partial(
        on_two_cores, [path for data in some.values() for path in paths(data.test)[::5]]
    )
    jobs["12 megapixels"] = functools.partial(large_photos, sorted((args.data / "photos").iterdir())[::200])
    jobs |= {
        f"taught, {k}": functools.partial(taught, args.data / k, args.cache)
        for k in ("people", "cars", "faces", "beetles")
    }
    for name, job in jobs.items():
        if results.lacks(name) and name.startswith(tuple(args.only or [""])):
            results[name] = job()
    if results.lacks("DINOv2-B/14, ncut-pytorch") and not args.only:
        for name, scores in peers(some).items():
            results[name] = scores
        plot(json.loads(results.path.read_text()))
