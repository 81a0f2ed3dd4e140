"""`xtra parts` against the last release and k-means: time and quality on the same 200 photos.

Run it in a clone, on two idle cores.
"""

import dataclasses
import functools
import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import BASE, KINDS, SMALL, Results, arguments, cpu_seconds, headline, held_out, paths
from peers import kmeans_labeller
from PIL import Image

from xtra_timm.evaluation import patch_tokens, score_labels

ROOT, RELEASE = Path(__file__).parents[1], "9482157"
EACH = 40  # photos of each kind
RUNS = ("--fast", f"{RELEASE} --fast", "default", f"{RELEASE} default", "base")
# Runs the command, and prints its seconds without the imports: the processor's, the blocks' share, and the clock's.
# Then the most memory that it held, in GB.
TIMED = """
import resource, sys, time
from xtra_timm import XtraVisionTransformer as Vit
from xtra_timm.cli import main
in_blocks, run = [], Vit._run_blocks
def counted(*args):
    start, result = time.thread_time(), run(*args)
    in_blocks.append(time.thread_time() - start)
    return result
Vit._run_blocks, start, clock = counted, time.process_time(), time.perf_counter()
assert not main(sys.argv[1:])
memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
print(time.process_time() - start, sum(in_blocks), time.perf_counter() - clock, memory)
"""


def timed(run: str, photos: Sequence[Path], scratch: Path, *flags: Any, cores: int = 1) -> list[float]:
    """Names are found in any case, and are in the gallery. The results go to `scratch / "out"`."""
    (scratch / "in").mkdir()
    for number, path in enumerate(photos):
        (scratch / "in" / f"{number}{path.suffix}").symlink_to(path.resolve())
    if RELEASE in run:
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
        subprocess.run(["tar", "-x"], cwd=scratch, check=True, input=archive)
    words = ["parts", scratch / "in", "-o", scratch / "out", "--device", "cpu", *["--fast"] * ("--fast" in run), *flags]
    words += ["--model", BASE] * (run == "base")
    options = {"cwd": scratch if RELEASE in run else ROOT, "env": os.environ | {"OMP_NUM_THREADS": str(cores)}}
    pinned = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))]
    command = [*pinned, sys.executable, "-c", TIMED, *map(str, words)]
    return list(map(float, subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout.split()))


def with_mean(nmi: dict[str, float]) -> dict[str, float]:
    return nmi | {"mean": float(np.mean(list(nmi.values())))}


def ours(sets: dict[str, Any], run: str) -> dict[str, float]:
    photos = [path for data in sets.values() for path in paths(data.test)]
    with tempfile.TemporaryDirectory() as scratch:
        seconds, in_blocks, *_ = timed(run, photos, Path(scratch))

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
                seconds, in_blocks, *_ = timed(run, some, Path(scratch), "--model", SMALL, "--names")
            return seconds - in_blocks

        return {
            f"{run}, seconds": (outside(run, large) - outside(run, large[:1])) / (len(large) - 1) for run in RUNS[:2]
        }


def memory(photo: Path) -> dict[str, float]:
    """GB, for a photo of 24 megapixels."""
    with tempfile.TemporaryDirectory() as folder:
        Image.open(photo).convert("RGB").resize((6000, 4000)).save(large := Path(folder, "large.jpg"))
        return {run: timed(run, [large], Path(tempfile.mkdtemp(dir=folder)))[3] for run in RUNS[:4]}


def start() -> dict[str, float]:
    """By the clock: the least of three."""
    commands = {"xtra --help": [Path(sys.executable).with_name("xtra"), "--help"]}
    commands["import timm"] = [sys.executable, "-c", "import timm"]
    quietly = functools.partial(subprocess.run, check=True, capture_output=True)
    return {
        f"{name}, seconds": min(timeit.repeat(functools.partial(quietly, words), repeat=3, number=1))
        for name, words in commands.items()
    }


def k_means(sets: dict[str, Any]) -> dict[str, float]:
    """It clusters one kind at a time, on the very photos that score it, and writes no labels, overlays or gallery."""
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

        return measure(kmeans_labeller)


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
    jobs |= {"memory": functools.partial(memory, some["cub"].test[0].path), "start": start}
    jobs["DINOv2-B/14, k-means"] = functools.partial(k_means, some)
    for name, job in jobs.items():
        if results.lacks(name) and name.startswith(tuple(args.only or [""])):
            results[name] = job()
