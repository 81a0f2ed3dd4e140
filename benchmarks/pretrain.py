"""Pretrain a small joint student from scratch on photos/, with MVC and without, and draw its loss curves."""

import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import timm
import torch
import yaml
from common import Results, arguments, paths, test_only, xtra

import xtra_timm
from xtra_timm.evaluation import evaluate_factors, evaluate_knn, evaluate_parts, read_dataset

RECIPE = yaml.safe_load((Path(xtra_timm.__file__).parent / "configs" / "pretrain_cpu.yaml").read_text())
RUNS = {"with MVC": 0.05, "without MVC": 0.0}


def score(model: torch.nn.Module, data: Path, cache: Path) -> dict:
    size, cub = RECIPE["size"], test_only(data / "cub")
    scores = {
        f"knn_{name}": evaluate_knn(model, read_dataset(data / name), size, cache=cache)["top1"]
        for name in ("imagewoof", "cub")
    }
    scores["cub_nmi"] = evaluate_parts(model, cub, size, cache=cache)["nmi"]
    return scores | evaluate_factors(model, paths(cub.test), size)


def draw(folder: Path) -> None:
    figure, axes = plt.subplots(1, 4, figsize=(12, 2.6), layout="constrained")
    for name in RUNS:
        rows = [json.loads(line) for line in (folder / name / "log.jsonl").read_text().splitlines()]
        for axis, key in zip(axes, ("loss_distill", "loss_factor", "loss_volume", "orthogonality")):
            axis.plot(np.convolve([row[key] for row in rows], np.ones(10) / 10, "valid"), label=name)
            axis.set(title=key, xlabel="step")
    axes[0].legend()
    figure.savefig(Path(__file__).parents[1] / "docs" / "images" / "pretrain.png", dpi=80)


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    results, folder = Results("pretrain", args.fresh), args.cache / "pretrain"
    folder.mkdir(parents=True, exist_ok=True)
    if results.lacks("before"):
        torch.manual_seed(0)  # the runs' seed, so these are their first weights
        results["before"] = score(timm.create_model(RECIPE["model"], **RECIPE["model_args"]), args.data, args.cache)
    for name in filter(results.lacks, RUNS):
        (folder / "config.yaml").write_text(yaml.safe_dump(RECIPE | {"volume_weight": RUNS[name]}))
        existing = "--overwrite" if args.fresh else "--resume"
        xtra("pretrain", args.data / "photos", "-o", folder / name, "--config", folder / "config.yaml", existing)
        xtra("export", folder / name, "-o", folder / name / "model", "--overwrite")
        model = timm.create_model(f"local-dir:{folder / name / 'model'}", pretrained=True)
        results[name] = score(model, args.data, args.cache)
    if all((folder / name / "log.jsonl").exists() for name in RUNS):
        draw(folder)
