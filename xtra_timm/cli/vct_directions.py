"""`xtra vct directions`."""

import argparse
from pathlib import Path
from typing import Any

from . import options


def add_command(tasks: Any) -> None:
    parser = options.new_command(tasks, "directions", "Find directions in a frozen generator's latent space.", run)
    text = "a file of torch.export.save, from latents to pictures. It is a program, so use only one that you trust"
    parser.add_argument("generator", type=Path, metavar="GENERATOR", help=text)
    text = "another such file, from noise to those latents, as in StyleGAN"
    parser.add_argument("--mapping", type=Path, metavar="FILE", help=text)
    parser.add_argument("--directions", type=options.between(2, 1024), metavar="M", help="how many (default: 8)")
    parser.add_argument("--max-shift", type=float, metavar="S", help="the longest move of a latent (default: 2)")
    parser.add_argument("--steps", type=options.positive)
    options.add_run_options(parser)


def run(args: argparse.Namespace) -> None:
    from ..vct.directions import find_directions

    settings = [name for name in options.RUN_SETTINGS if name != "model"] + ["directions", "max_shift", "steps"]
    others = ["mapping", "config", "device", "resume", "overwrite"]
    find_directions(args.generator, args.output, **options.pick(args, *settings, *others))
