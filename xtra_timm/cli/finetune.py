"""`xtra finetune`."""

import argparse
from pathlib import Path
from typing import Any

from . import label_options, options
from .evaluate import report

JOBS = {"segment": "UPerNet, on masks or polygons; reports mIoU", "detect": "Mask R-CNN, on COCO's layout; reports AP"}


def register(commands: Any) -> None:
    jobs = options.new_command(commands, "finetune", "Train a segmenter or a detector on the backbone.", run)
    subparsers = jobs.add_subparsers(dest="job", required=True)
    for name, summary in JOBS.items():
        parser = options.new_command(subparsers, name, summary, run)
        parser.add_argument("data", type=Path, metavar="DATA")
        options.add_model(parser, default=None)
        options.add_trainable_blocks(parser)
        options.add_run_options(parser)
        if name == "segment":
            parser.add_argument("--labels", metavar="LABELS", help="as for xtra fit; a fifth of them validate")
        label_options.add_to(parser)
        options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from ..configs import load_settings
    from ..downstream.jobs import FinetuneSettings, finetune

    flags = options.pick(args, *options.RUN_SETTINGS, "trainable_blocks")
    flags |= label_options.given(args) | {"labels": getattr(args, "labels", None)}
    settings = load_settings(FinetuneSettings, args.config, flags)
    scores = finetune(args.job, args.data, args.output, settings, args.device, args.resume, args.overwrite)
    if scores is not None:
        report(scores, args.json)
