"""Fine-tune the small model on birds with timm's train.py, with and without the hook, and score the birds' parts."""

import csv
import shutil
from pathlib import Path

from common import SMALL, Results, arguments, test_only, xtra

from xtra_timm.evaluation import evaluate_parts, read_dataset

PARTS_SIZE = 224
RECIPE = "-c finetune_small_data --num-classes 30 --img-size 160 --epochs 5 --device cpu -j 1 --checkpoint-hist 1"


def class_folders(root: Path, folder: Path) -> Path:
    data = read_dataset(root)
    for split, samples in (("train", data.train), ("validation", data.test)):
        for sample in samples:
            (folder / split / str(sample.label)).mkdir(parents=True, exist_ok=True)
            shutil.copy(sample.path, folder / split / str(sample.label))
    return folder


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("timm", type=Path, help="a clone of huggingface/pytorch-image-models")
    parser.add_argument("--runs", nargs="+", choices=("plain", "hook"), default=["plain", "hook"])
    args = parser.parse_args()
    results, birds = Results("finetune", args.fresh), test_only(args.data / "cub")
    data = class_folders(args.data / "cub", args.cache / "finetune" / "birds")

    def nmi(model: object) -> float:
        return evaluate_parts(str(model), birds, PARTS_SIZE, refine=False, cache=args.cache)["nmi"]

    if results.lacks("before"):
        results["before"] = {"nmi": nmi(SMALL)}
    for name in filter(results.lacks, args.runs):
        run = data.parent / name
        shutil.rmtree(run, ignore_errors=True)
        flags = [*RECIPE.split(), "--model", SMALL, "--data-dir", data, "--output", run.parent, "--experiment", name]
        xtra("timm", args.timm / "train.py", *flags, *["--xtra-loss"] * (name == "hook"))
        with (run / "summary.csv").open() as file:
            top1 = float(list(csv.DictReader(file))[-1]["eval_top1"])
        scores = {"flags": RECIPE, "top1": top1, "nmi": nmi(run / "last.pth.tar")}
        if name == "plain":
            xtra("export", run / "last.pth.tar", "-o", run / "model")
            scores["exported nmi"] = nmi(run / "model")
        results[name] = scores
