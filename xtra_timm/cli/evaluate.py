"""`xtra eval`."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import label_options, options

FORMAT_VERSION = 1
TASKS = {
    "knn": "k-nearest-neighbour accuracy",
    "linear": "linear probe accuracy",
    "sepin": "SEPIN@k, a measure of disentanglement; needs no labels",
    "parts": "part discovery, against keypoints or masks",
    "part-seg": "supervised part segmentation on frozen features",
}


def register(commands: Any) -> None:
    tasks = options.new_command(commands, "eval", "Evaluate any plain timm ViT.", run)
    subparsers = tasks.add_subparsers(dest="task", required=True)
    for name, summary in TASKS.items():
        parser = options.new_command(subparsers, name, summary, run)
        parser.add_argument("data", type=Path, metavar="DATA")
        options.add_model(parser)
        if name == "parts":
            options.add_reading_size(parser)
            text = "score k-means with K clusters (default for a model without factors: 8)"
            parser.add_argument("--clusters", type=options.between(1, 256), metavar="K", help=text)
            options.add_level(parser)
            text = "score the model's maps of the whole picture, without the objects and outlines of xtra parts"
            parser.add_argument("--no-refine", dest="refine", action="store_false", help=text)
        else:
            parser.add_argument("--size", type=options.positive, default=224, help="default: %(default)s")
            text = "the backbone's, the factors' or both (default: backbone)"
            parser.add_argument("--features", choices=("backbone", "factors", "both"), default="backbone", help=text)
        if name in ("parts", "part-seg"):
            parser.add_argument("--keep-sides", action="store_true", help="score left and right parts apart")
            label_options.add_to(parser)
        options.add_device(parser)
        parser.add_argument("--cache", type=Path, metavar="DIR", help="default: $XTRA_CACHE, or the system's cache")
        options.add_json(parser)


def _rows(scores: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in scores.items():
        if isinstance(value, dict):
            yield from _rows(value, f"{prefix}{name} ")
        else:
            yield prefix + name, f"{value:.4g}" if isinstance(value, float) else "-" if value is None else str(value)


def report(scores: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps({"format": FORMAT_VERSION, **scores}))
        return
    rows = list(_rows(scores))
    width = max(len(name) for name, _ in rows)
    print("\n".join(f"{name:<{width}}  {value}" for name, value in rows))


def run(args: argparse.Namespace) -> None:
    from .. import evaluation
    from ..io.discovery import find_pictures

    data: Any
    if args.task == "sepin":  # any pictures will do, but not the masks that lie beside them
        data = [
            found.path
            for found in find_pictures([args.data / "images" if (args.data / "images").is_dir() else args.data])
        ]
    else:
        keep_sides = getattr(args, "keep_sides", False)
        data = evaluation.read_dataset(args.data, keep_sides=keep_sides, **label_options.given(args))
    choice = options.pick(args, *(["clusters", "factors", "refine"] if args.task == "parts" else ["features"]))
    evaluate = getattr(evaluation, f"evaluate_{args.task.replace('-', '_')}")
    scores = evaluate(args.model, data, args.size, device=args.device, cache=args.cache, **choice)
    header = {"task": args.task, "model": args.model, "size": args.size}
    report(header | ({} if args.task == "parts" else choice) | scores, args.json)
