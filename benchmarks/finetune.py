"""Fine-tune the small model with timm's train.py, with and without the loss hook, and see what becomes of the parts."""

import csv
from pathlib import Path

from common import SMALL_V1, Results, arguments, test_only, xtra

from xtra_timm.evaluation import evaluate_parts

RECIPE = "--pretrained --num-classes 10 --epochs 2 -b 16 --opt adamw --warmup-epochs 0 --device cpu -j 1"
GENTLE, DEEP = "--lr 1e-3 --layer-decay 0.1", "--lr 1e-4 --layer-decay 0.75"
HOOK = " --xtra-loss --xtra-teacher facebook/dinov2-small"
RUNS = {"gentle": GENTLE, "gentle_hook": GENTLE + HOOK, "deep": DEEP, "deep_hook": DEEP + HOOK}

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("timm", type=Path, help="a clone of huggingface/pytorch-image-models")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    args = parser.parse_args()
    results = Results("finetune", args.fresh)
    for name in filter(results.lacks, args.runs):
        run, data = args.cache / "finetune" / name, args.data / "imagewoof"
        where = ["--data-dir", data, "--output", run.parent, "--experiment", name]
        xtra("timm", args.timm / "train.py", "--model", SMALL_V1, *where, *RECIPE.split(), *RUNS[name].split())
        xtra("export", run / "last.pth.tar", "-o", run / "model", "--overwrite")
        with (run / "summary.csv").open() as file:
            top1 = float(list(csv.DictReader(file))[-1]["eval_top1"])
        parts = evaluate_parts(f"local-dir:{run / 'model'}", test_only(args.data / "cub"), 224, cache=args.cache)
        results[name] = {"flags": RUNS[name], "top1": top1, "cub_nmi": parts["nmi"]}
