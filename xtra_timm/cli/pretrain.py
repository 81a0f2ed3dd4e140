"""`xtra pretrain`."""

import argparse
from typing import Any

from . import options


def register(commands: Any) -> None:
    parser = options.new_command(
        commands, "pretrain", "Train without labels, with the paper's losses and the map loss.", run
    )
    parser.add_argument("data", metavar="FOLDER", help="pictures, tar files, or the root for --dataset")
    options.add_model(parser, default=None)
    parser.add_argument("--teacher", help="a DINOv2 repository, a timm model, or ema (default: facebook/dinov2-base)")
    parser.add_argument("--init", help="pretrained (the default, if it exists), dinov2, scratch, or another model")
    options.add_trainable_blocks(parser)
    parser.add_argument("--dataset", metavar="NAME", help="one of timm's readers, such as wds/ or hfds/USER/NAME")
    parser.add_argument("--probe", metavar="DATA", help="a data set with classes, for a kNN score every few epochs")
    options.add_run_options(parser)


def run(args: argparse.Namespace) -> None:
    from ..configs import load_settings
    from ..evaluation.probe import TrainingProbe
    from ..training.pretrain import PretrainSettings, pretrain

    flags = options.pick(args, *options.RUN_SETTINGS, "teacher", "init", "trainable_blocks", "dataset", "probe")
    settings = load_settings(PretrainSettings, args.config, flags)
    pretrain(args.data, args.output, settings, args.device, args.resume, args.overwrite, TrainingProbe)
