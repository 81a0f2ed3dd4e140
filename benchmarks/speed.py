"""The base model's time and memory against timm's ViT-B/16 with layer scale, as ratios within one run.

With --loop, a step of the training loop against a bare forward pass, backward pass and update.
"""

import functools
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import timm
import torch
import torch.nn.functional as F
from common import BASE, Results, arguments
from loop_step import loop_ratio
from torch.profiler import profile

from xtra_timm.losses import factor_loss, volume_loss

STEPS = ("timm", "fine-tuning", "with the factor losses")


def build(ours: bool, device: str, dtype: torch.dtype) -> Any:
    name, args = (BASE, {}) if ours else ("vit_base_patch16_224", {"init_values": 0.1})
    return timm.create_model(name, num_classes=1000, **args).to(device, dtype)


def training_step(kind: str, x: torch.Tensor) -> Callable[[], None]:
    model = build(kind != "timm", str(x.device), x.dtype).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)
    target = torch.zeros(len(x), dtype=torch.long, device=x.device)

    def step() -> None:
        if kind == "with the factor losses":
            out = model.forward_factors(x)
            loss = F.cross_entropy(model.head(out.cls), target)
            loss = loss + 0.45 * factor_loss(out.patches, out.factors, out.maps) + 0.05 * volume_loss(out.factors)
        else:
            loss = F.cross_entropy(model(x), target)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def ratios(jobs: dict[str, Callable[[], Any]], rounds: int, device: str) -> dict[str, float]:
    """Median ratios to the first job. The jobs take turns, as a shared machine's speed drifts."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for turn in range(rounds + 1):
        for name in list(jobs)[:: 1 if turn % 2 else -1]:
            start = time.perf_counter()
            jobs[name]()
            if device != "cpu":
                torch.accelerator.synchronize()
            times[name] += [time.perf_counter() - start] if turn else []  # the first turn warms up
    baseline, *others = times
    scores = {name: statistics.median(a / b for a, b in zip(times[name], times[baseline])) for name in others}
    return scores | {"baseline_seconds": statistics.median(times[baseline])}


def peak_memory(kind: str, x: torch.Tensor) -> float:
    """Bytes that building a model and two steps add to this process, which must be new."""
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    step = training_step(kind, x)
    step()
    step()
    if x.device.type != "cpu":
        return torch.accelerator.max_memory_allocated()
    return 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)


if __name__ == "__main__":
    parser = arguments(__doc__, data=False)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32", choices=("float32", "bfloat16", "float16"))
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=12, help="of training steps; inference takes twice as many")
    parser.add_argument("--no-training", action="store_true", help="measure inference alone")
    parser.add_argument("--memory-of", choices=STEPS, help="print one step's peak memory, and stop")
    parser.add_argument("--loop", metavar="RECIPE", help="time the loop alone, with this recipe of `xtra pretrain`")
    args = parser.parse_args()
    if args.loop:
        results = Results("speed", args.fresh)
        if results.lacks(key := f"{args.device} {args.loop} batch {args.batch_size}: loop"):
            results[key] = loop_ratio(args.loop, args.batch_size, args.rounds, args.device)
        sys.exit()
    dtype = getattr(torch, args.dtype)
    x = torch.randn(args.batch_size, 3, 224, 224).to(args.device, dtype)
    if args.memory_of:
        print(peak_memory(args.memory_of, x))
        sys.exit()
    results, setting = Results("speed", args.fresh), f"{args.device} {args.dtype} batch {args.batch_size}"
    # First, as a child's peak starts from its parent's.
    if not args.no_training and results.lacks(key := f"{setting}: training memory"):
        peaks = [float(subprocess.check_output([sys.executable, *sys.argv, "--memory-of", kind])) for kind in STEPS]
        results[key] = {kind: peak / peaks[0] for kind, peak in zip(STEPS[1:], peaks[1:])} | {"timm_gb": peaks[0] / 1e9}
    theirs, ours = (build(flag, args.device, dtype).eval() for flag in (False, True))
    with torch.inference_mode():
        if results.lacks(key := f"{setting}: inference"):
            calls = {"timm": theirs, "forward": ours, "forward_factors": ours.forward_factors}
            jobs = {name: functools.partial(call, x) for name, call in calls.items()}
            results[key] = ratios(jobs, 2 * args.rounds, args.device)
        if results.lacks(key := f"{setting}: kernels"):
            with profile() as trace:
                ours.forward_factors(x)
            kernels = {e.key: e.count for e in trace.key_averages() if "_scaled_dot_product" in e.key}
            torch.compile(ours.forward_factors, fullgraph=True, backend="eager")(x)  # raises at a graph break
            results[key] = kernels | {"compiles_with_fullgraph": True}
    if not args.no_training and results.lacks(key := f"{setting}: training time"):
        results[key] = ratios({kind: training_step(kind, x) for kind in STEPS}, args.rounds, args.device)
