"""Pretrain a small joint student from scratch on photos/, with the map loss and with the paper's objective."""

import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import yaml
from common import Results, arguments, paths, test_only, xtra

import xtra_timm
from xtra_timm.evaluation import evaluate_factors, evaluate_knn, evaluate_parts, read_dataset, score_labels

CONFIGS = Path(xtra_timm.__file__).parent / "configs"
PAPER, PARTS = (
    yaml.safe_load((CONFIGS / f"{name}.yaml").read_text()) for name in ("pretrain_cpu", "pretrain_parts_cpu")
)
RUNS = {"map loss": PARTS, "with MVC": PAPER, "without MVC": PAPER | {"volume_weight": 0}}


def score(model: Path, size: int, data: Path, cache: Path) -> dict:
    cub = test_only(data / "cub")
    scores = {
        f"knn_{name}": evaluate_knn(model, read_dataset(data / name), size, cache=cache)["top1"]
        for name in ("imagewoof", "cub")
    }
    scores["cub_nmi"] = evaluate_parts(model, cub, size, cache=cache)["nmi"]
    return scores | evaluate_factors(model, paths(cub.test), size)


def fixed_grid(sample: Any, loaded: Any) -> np.ndarray:
    """Four rows by two columns over the whole picture."""
    width, height = loaded.picture.size
    return 2 * (4 * np.arange(height)[:, None] // height) + 2 * np.arange(width) // width


def draw(folder: Path, names: list[str]) -> None:
    figure, axes = plt.subplots(1, 4, figsize=(12, 2.6), layout="constrained")
    for name in names:
        rows = [json.loads(line) for line in (folder / name / "log.jsonl").read_text().splitlines()]
        for axis, key in zip(axes, ("loss_distill", "loss_factor", "orthogonality", "loss_maps")):
            values = [row.get(key, np.nan) for row in rows]
            axis.plot(np.convolve(values, np.ones(10) / 10, "valid"), label=name)
            axis.set(title=key, xlabel="step")
    axes[0].legend()
    figure.savefig(Path(__file__).parents[1] / "docs" / "images" / "pretrain.png", dpi=80)


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    results, folder = Results("pretrain", args.fresh), args.cache / "pretrain"
    folder.mkdir(parents=True, exist_ok=True)
    birds = test_only(args.data / "cub")
    if results.lacks("fixed grid"):
        results["fixed grid"] = {"cub_nmi": score_labels(birds, fixed_grid, 8, background=False)["nmi"]}
    for name in filter(results.lacks, RUNS):
        (folder / "config.yaml").write_text(yaml.safe_dump(RUNS[name]))
        existing = "--overwrite" if args.fresh else "--resume"
        xtra("pretrain", args.data / "photos", "-o", folder / name, "--config", folder / "config.yaml", existing)
        results[name] = score(folder / name, RUNS[name]["size"], args.data, args.cache)
        draw(folder, [run for run in RUNS if (folder / run / "log.jsonl").exists()])
