"""`xtra finetune`."""

import argparse
from pathlib import Path
from typing import Any

from . import options
from .evaluate import report

JOBS = {"segment": "UPerNet, on ADE20K's layout; reports mIoU", "detect": "Mask R-CNN, on COCO's layout; reports AP"}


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
            options.add_ignore_label(parser)
        options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from ..configs import load_settings
    from ..downstream.jobs import FinetuneSettings, finetune

    flags = options.pick(args, *options.RUN_SETTINGS, "trainable_blocks")
    settings = load_settings(
        FinetuneSettings, args.config, flags | {"ignore_label": getattr(args, "ignore_label", None)}
    )
    scores = finetune(args.job, args.data, args.output, settings, args.device, args.resume, args.overwrite)
    if scores is not None:
        report(scores, args.json)
