"""Check a device against the CPU, and time it. It needs no data, and exits with 1 if a check fails.

It covers finding parts in every precision, landmarks, tracking, fitting, a training step, and resuming a run.
"""

import argparse
import itertools
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from common import BASE, hardware, xtra_here
from PIL import Image
from safetensors.torch import load_file
from sklearn.metrics import normalized_mutual_info_score

from xtra_timm import PartPredictor, track
from xtra_timm.losses import factor_loss, volume_loss
from xtra_timm.parts import FitSettings, fit, fit_landmarks

HERE = Path(__file__).parent
CHECKED = 16  # pictures, which is also the fewest that can be fitted


class Check(NamedTuple):
    what: str
    value: float
    least: float


def write_views(folder: Path, count: int) -> Path:
    """Crops of the bundled photos, in two shapes."""
    rng, photos = random.Random(0), sorted((HERE.parent / "docs" / "photos").glob("*.jpg"))
    folder.mkdir()
    for i in range(count):
        photo = Image.open(photos[i % len(photos)]).convert("RGB")
        left, top = (rng.uniform(0, 0.15) * side for side in photo.size)
        box = (left, top, left + 0.85 * photo.width, top + 0.85 * photo.height)
        photo.resize(rng.choice([(500, 375), (375, 500)]), box=box).save(folder / f"{i:03}.jpg")
    return folder


def labels_of(pictures: Path, *args: Any, **options: Any) -> np.ndarray:
    return np.concatenate([parts.labels[::4, ::4].ravel() for parts in PartPredictor(*args, **options)(pictures)])


def check_parts(pictures: Path, model: str, size: int, device: str) -> Iterator[Check]:
    expected = labels_of(pictures, model, size, "cpu", precision="fp32")
    for precision, least in (("fp32", 0.995), ("fp16", 0.98), ("bf16", 0.95)):
        found = labels_of(pictures, model, size, device, precision=precision, batch_size=8)
        yield Check(f"parts in {precision}, batched: pixels alike", (found == expected).mean(), least)
    if PartPredictor(model, size, "cpu").namer is not None:
        named = [labels_of(pictures, model, size, place, names=True, precision="fp32") for place in ("cpu", device)]
        yield Check("named parts: pixels alike", (named[0] == named[1]).mean(), 0.995)
    fast = [labels_of(pictures, model, size, place, fast=True, precision="fp32") for place in ("cpu", device)]
    yield Check("parts with --fast: pixels alike", (fast[0] == fast[1]).mean(), 0.995)


def check_fit(pictures: Path, model: str, size: int, device: str) -> Iterator[Check]:
    """A fit magnifies rounding, so the two fits need only divide the pictures much alike."""
    fitted = (fit(pictures, model, FitSettings(factors=4, size=size), device=d) for d in ("cpu", device))
    first, second = (labels_of(pictures, each, size, device) for each in fitted)
    yield Check("fit: NMI between the labels", normalized_mutual_info_score(first, second), 0.8)


def check_tracking(model: str, size: int, device: str, scratch: Path) -> Iterator[Check]:
    """Three landmarks on a photo that drifts."""
    photo, frames = Image.open(HERE.parent / "docs" / "photos" / "cat.jpg").resize((240, 160)), scratch / "frames"
    frames.mkdir()
    for i in range(3):
        photo.crop((4 * i, 0, 220 + 4 * i, 160)).save(frames / f"{i}.png")
    (table := scratch / "points.csv").write_text("id,x1,y1,x2,y2,x3,y3\n0.png,92,60,168,72,140,130")
    taught, found = fit_landmarks(frames, table, model, y_from="top", device=device), []
    for place in ("cpu", device):
        predictor = PartPredictor(taught, size, place, precision="fp32")
        results = track(frames, predictor, objects=[(60, 30, 200, 150)])
        found.append([[at[:2] for each in parts.landmarks.values() for at in each.values()] for parts in results][0])
    yield Check("tracked landmarks: within a pixel", (np.abs(np.subtract(*found)) < 1).mean(), 1)


def check_step(model: str, size: int, device: str) -> Iterator[Check]:
    pixels, gradients = torch.randn(2, 3, size, size, generator=torch.Generator().manual_seed(0)), []
    for place in ("cpu", device):
        vit = PartPredictor(model, size, place).model  # in evaluation mode, so that it draws no noise
        out = vit.forward_factors(pixels.to(place))
        loss = out.cls.square().mean() + factor_loss(out.patches, out.factors, out.maps) + volume_loss(out.factors)
        loss.backward()
        gradients.append(torch.cat([p.grad.flatten().cpu() for p in vit.parameters() if p.grad is not None]).double())
    yield Check("training step: cosine of the gradients", F.cosine_similarity(*gradients, dim=0).item(), 0.999)


def check_resuming(pictures: Path, model: str, size: int, device: str, scratch: Path) -> Iterator[Check]:
    """A run of two epochs, against a copy that takes up from the first epoch's checkpoint."""
    settings = {"model": model, "teacher": model, "size": size, "epochs": 2, "warmup_epochs": 0, "batch_size": 8}
    (config := scratch / "config.yaml").write_text(json.dumps(settings | {"workers": 0, "probe_epochs": None}))
    whole, resumed = scratch / "whole", scratch / "resumed"
    xtra_here("pretrain", pictures, "-o", whole, "--config", config, "--device", device)
    shutil.copytree(whole, resumed)
    shutil.copyfile(whole / "checkpoint-0.pth.tar", resumed / "last.pth.tar")
    xtra_here("pretrain", pictures, "-o", resumed, "--config", config, "--device", device, "--resume")

    def weights(checkpoint: Path) -> torch.Tensor:
        xtra_here("export", checkpoint, "-o", scratch / "exported", "--overwrite")
        state = load_file(scratch / "exported" / "model.safetensors")
        return torch.cat([value.flatten().double() for value in state.values()])

    start = weights(whole / "checkpoint-0.pth.tar")
    moves = [weights(run / "last.pth.tar") - start for run in (whole, resumed)]
    yield Check("resuming: cosine of the second epoch's moves", F.cosine_similarity(*moves, dim=0).item(), 0.99)


def time_parts(pictures: Path, model: str, size: int, device: str, scratch: Path) -> None:
    for flags in ([], ["--precision", "bf16"], ["--fast"]):
        start, out = time.perf_counter(), tempfile.mkdtemp(dir=scratch)
        xtra_here("parts", pictures, "-o", out, "--model", model, "--size", size, "--device", device, *flags)
        rate = len(list(pictures.iterdir())) / (time.perf_counter() - start)
        print(f"{' '.join(['xtra parts', *flags])}: {rate:.1f} photos a second, with loading", flush=True)


def report(checks: Iterator[Check]) -> bool:
    passed = []
    for what, value, least in checks:
        passed.append(value >= least)
        print(f"{'ok    ' if passed[-1] else 'FAILED'} {what} {value:.4f} (at least {least})", flush=True)
    return all(passed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--model", default=BASE)
    parser.add_argument("--size", type=int, default=448, help="for parts; fitting and training take half")
    parser.add_argument("--pictures", type=int, default=400, help="to time `xtra parts` on")
    parser.add_argument("--no-backbone", action="store_true", help="leave out speed.py, which times the base model")
    args = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        scratch, whole, half = (
            Path(folder),
            (args.model, args.size, args.device),
            (args.model, args.size // 2, args.device),
        )
        views = write_views(scratch / "checked", CHECKED)
        checks = (
            check_parts(views, *whole),
            check_fit(views, *half),
            check_tracking(*half, scratch),
            check_step(*half),
            check_resuming(views, *half, scratch),
        )
        passed = report(itertools.chain(*checks))
        time_parts(write_views(scratch / "timed", args.pictures), *whole, scratch)
    if not args.no_backbone:
        subprocess.run([sys.executable, HERE / "speed.py", "--device", args.device, "--fresh"], check=True)
    sys.exit(0 if passed else 1)
