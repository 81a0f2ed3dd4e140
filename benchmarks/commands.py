"""The time of `xtra parts` and `xtra fit` against bare backbone passes, in one process and at size 448.

A shared machine's speed drifts, so the bare passes are timed in among the command's own work.
"""

import functools
import resource
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import timm
import torch
from common import BASE, Results, arguments, paths

from xtra_timm import XtraVisionTransformer
from xtra_timm.cli import main
from xtra_timm.evaluation import read_dataset


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def parts(photos: list[Path], model: str) -> dict[str, float]:
    """Every fifth picture also goes through timm's own ViT of the same shape."""
    plain = timm.create_model(f"vit_{model.split('_')[2]}_patch16_224", init_values=0.1, dynamic_img_size=True).eval()
    original, own, bare = XtraVisionTransformer.forward_factors, [], []

    def forward(self: XtraVisionTransformer, x: torch.Tensor) -> Any:
        out, seconds = timed(functools.partial(original, self, x))
        own.append(seconds)
        if len(own) % 5 == 0:
            bare.append(timed(lambda: plain.forward_features(x))[1])
        return out

    with tempfile.TemporaryDirectory() as out, mock.patch.object(XtraVisionTransformer, "forward_factors", forward):
        command = ["parts", *map(str, photos), "-o", out, "--model", model, "--device", "cpu"]
        total = timed(lambda: main(command))[1] - sum(bare)
    all_bare = sum(own) * sum(bare) / sum(own[4::5])
    return {"pictures": len(own), "seconds": total, "ratio": total / all_bare, "model_ratio": sum(own) / all_bare}


def fit(photos: list[Path], cache: Path) -> dict[str, float]:
    """A fit's first passes are bare backbone passes over the photos, so they are the baseline."""
    original, passes = XtraVisionTransformer.forward_patches, []

    def forward(self: XtraVisionTransformer, x: torch.Tensor) -> Any:
        out, seconds = timed(functools.partial(original, self, x))
        passes.append(seconds)
        return out

    with tempfile.TemporaryDirectory() as out, mock.patch.object(XtraVisionTransformer, "forward_patches", forward):
        command = ["fit", *map(str, photos), "-o", f"{out}/model", "--cache", f"{out}/cache", "--device", "cpu"]
        total = timed(lambda: main([*command, "--factors", "17"]))[1]
        shutil.copytree(f"{out}/cache", cache, dirs_exist_ok=True)  # the quality benchmark can use these
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return {"pictures": len(photos), "seconds": total, "ratio": total / sum(passes[: len(photos)]), "peak_gb": peak}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("job", choices=("parts", "fit"))
    parser.add_argument("--model", default=BASE, help="for parts")
    args = parser.parse_args()
    results = Results("commands", args.fresh)
    if args.job == "fit" and results.lacks("fit"):
        results["fit"] = fit(paths(read_dataset(args.data / "cub").train), args.cache)
    if args.job == "parts" and results.lacks(key := f"parts, {args.model}"):
        results[key] = parts(paths(read_dataset(args.data / "people").test), args.model)
