"""`xtra vct train`, `eval` and `show`, and the group of all VCT's commands."""

import argparse
from typing import Any

from ..defaults import MAX_COUNT
from ..errors import XtraError
from . import options, vct_directions, vct_edit
from .evaluate import report

DATA_HELP = "shapes, scenes, a folder of pictures, Shapes3D's .h5, MPI3D's .npz or Cars3D's folder"
VARIANCE_SAMPLES = 512
MAX_COLUMNS = 256
MAX_SAMPLES = 2_000_000  # more than any published set has


def register(commands: Any) -> None:
    group = options.new_command(commands, "vct", "Concept tokens: train them, score them and draw them.", None)
    tasks = group.add_subparsers(dest="task", required=True)
    train = options.new_command(tasks, "train", "Train VCT without labels.", run_train)
    evaluate = options.new_command(tasks, "eval", "Score against known factors, or objects' masks.", run_eval)
    show = options.new_command(tasks, "show", "Draw swaps, interpolations and masks.", run_show)
    for parser in (train, evaluate, show):
        parser.add_argument("data", metavar="DATA", help=DATA_HELP)

    text = "vct_tiny (the default) or vct_base, from scratch; or a tagged name, a folder or a run to start from"
    train.add_argument("--model", metavar="NAME", help=text)
    train.add_argument("--steps", type=options.positive)
    train.add_argument("--disentangling-weight", type=float, metavar="W", help="0 turns that loss off")
    text = "the folder or Hub name of the frozen model, for a recipe with a clip or vqmodel tokenizer"
    train.add_argument("--tokenizer-source", metavar="SOURCE", help=text)
    options.add_run_options(train)

    for parser in (evaluate, show):
        text = "a timm name, a Hub name, a folder, a run or a checkpoint (default: %(default)s)"
        parser.add_argument("--model", default="vct_tiny", metavar="NAME", help=text)
        parser.add_argument("--seed", type=options.between(0, MAX_COUNT), default=0, help="chooses the pictures")
        options.add_device(parser)
        options.add_json(parser)
    evaluate.add_argument(
        "--samples", type=options.between(1, MAX_SAMPLES), metavar="N", help="default: 15000, or 1000 scenes"
    )
    metrics = ("mig", "dci", "betavae", "factorvae")
    evaluate.add_argument("--metrics", nargs="+", choices=metrics, help="default: all; dci takes minutes")
    options.add_output(show, "FOLDER", "the sheets")
    show.add_argument("--count", type=options.between(1, MAX_COLUMNS), default=8, help="columns (default: %(default)s)")
    show.add_argument("--all-tokens", action="store_true", help="also draw those that hardly vary")
    show.add_argument("--overwrite", action="store_true", help="replace the sheets in FOLDER")
    vct_edit.add_command(tasks)
    vct_directions.add_command(tasks)


def run_train(args: argparse.Namespace) -> None:
    from ..configs import load_settings
    from ..vct.train import VctSettings, train_vct

    flags = options.pick(args, *options.RUN_SETTINGS, "steps", "disentangling_weight", "tokenizer_source")
    settings = load_settings(VctSettings, args.config, flags)
    train_vct(args.data, args.output, settings, args.device, args.resume, args.overwrite)


def _open(args: argparse.Namespace) -> tuple[Any, Any]:
    from ..cache import cache_folder
    from ..io.device import resolve_device
    from ..models.loading import open_model
    from ..vct.data import open_concept_set

    device, model = resolve_device(args.device), open_model(options.path_first(args.model)).as_vct()
    if model.in_chans != 3:
        raise XtraError(f"{args.model} is not a VCT model for colour pictures.")
    return model.to(device), open_concept_set(args.data, model.img_size[0], cache_folder(), held_out=True)


def run_eval(args: argparse.Namespace) -> None:
    from ..vct.scores import evaluate_concepts

    scores = evaluate_concepts(*_open(args), args.samples, args.seed, args.metrics)
    report({"task": "vct", **options.pick(args, "model", "data", "seed"), **scores}, args.json)


def run_show(args: argparse.Namespace) -> None:
    from ..io.files import locked

    with locked(args.output):
        _show(args)


def _show(args: argparse.Namespace) -> None:
    import numpy as np
    import torch

    from ..io.progress import say
    from ..vct.scores import encode_samples
    from ..vct.sheet_files import SHEETS, SheetFolder
    from ..vct.sheets import draw_sheets, meaningful_tokens, token_variances, variance_chart

    output = SheetFolder(args.output, "sheets", SHEETS)
    output.check(args.overwrite, without=("masks.png", "scenes.png"))  # what can be told without the model
    model, data = _open(args)
    if model.mask_decoder:
        output.check(args.overwrite)
    if data.length < 2:
        raise XtraError(f"{args.data} holds one picture, and a swap takes two.")
    sample = torch.cat([concepts for _, concepts in encode_samples(model, data, VARIANCE_SAMPLES, args.seed)])
    variances = token_variances(sample)
    meaningful = meaningful_tokens(variances)
    chosen = data.choose(2 * args.count, args.seed)
    sources = chosen[: args.count]
    pixels = data.read(np.concatenate([sources, np.roll(chosen, -(len(chosen) // 2))[: len(sources)]])).pixels
    slots = list(range(model.num_concepts)) if args.all_tokens else meaningful
    sheets = draw_sheets(model, pixels.to(sample), sample, slots) | {"variances.png": variance_chart(variances)}
    output.save(sheets)
    say(f"Wrote {', '.join(sheets)} in {args.output}")
    report({"meaningful": meaningful, "variance": {str(k): v for k, v in enumerate(variances.tolist())}}, args.json)
