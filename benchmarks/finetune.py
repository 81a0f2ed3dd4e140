"""Fine-tune the small model with timm's train.py, with and without the loss hook, and see what becomes of the parts."""

import csv
import shutil
from pathlib import Path

import yaml
from common import SMALL_V2, Results, arguments, test_only, xtra

from xtra_timm.evaluation import evaluate_parts

MODEL, PARTS_SIZE = SMALL_V2, 224
RECIPE = "--pretrained --num-classes 10 --img-size 112 --epochs 2 -b 16 --opt adamw --lr 1e-4 --layer-decay 0.75"
RECIPE += " --warmup-epochs 0 --device cpu -j 1 --checkpoint-hist 1"
TEACHER = {"teacher": "facebook/dinov2-small", "teacher_size": 98}  # as many patches as the student has
RUNS = {"plain": None, "hook": TEACHER}

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("timm", type=Path, help="a clone of huggingface/pytorch-image-models")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    args = parser.parse_args()
    results, birds = Results("finetune", args.fresh), test_only(args.data / "cub")
    if results.lacks("before"):
        results["before"] = {"cub_nmi": evaluate_parts(MODEL, birds, PARTS_SIZE, refine=False, cache=args.cache)["nmi"]}
    for name in filter(results.lacks, args.runs):
        run = args.cache / "finetune" / name
        shutil.rmtree(run, ignore_errors=True)
        run.mkdir(parents=True)
        flags = [*RECIPE.split(), "--data-dir", args.data / "imagewoof", "--output", run.parent, "--experiment", name]
        if RUNS[name] is not None:
            (run / "objective.yaml").write_text(yaml.safe_dump(RUNS[name]))
            flags += ["--xtra-loss", "--xtra-config", run / "objective.yaml"]
        xtra("timm", args.timm / "train.py", "--model", MODEL, *flags)
        with (run / "summary.csv").open() as file:
            top1 = float(list(csv.DictReader(file))[-1]["eval_top1"])
        parts = evaluate_parts(run / "last.pth.tar", birds, PARTS_SIZE, refine=False, cache=args.cache)
        results[name] = {"flags": RECIPE, "objective": RUNS[name], "top1": top1, "cub_nmi": parts["nmi"]}
