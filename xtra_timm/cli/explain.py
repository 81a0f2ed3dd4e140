"""`xtra explain`."""

import argparse
from typing import Any

from . import options


def register(commands: Any) -> None:
    parser = options.new_command(commands, "explain", "Show each part's share in a classifier's decisions.", run)
    parser.add_argument("pictures", nargs="+", metavar="PICTURES", help="pictures and folders of them")
    options.add_output(parser, "OUT", "explain.html")
    parser.add_argument("--model", required=True, metavar="NAME", help="a classifier that was trained with --gp parts")
    parser.add_argument("--size", type=options.positive, help="side of the crop (default: the model's own)")
    options.add_device(parser)
    options.add_overwrite_edits(parser)


def run(args: argparse.Namespace) -> int:
    from ..outputs.explain import explain

    settings = options.pick(args, "model", "size", "device", "overwrite")
    return 1 if explain(args.pictures, args.output, **settings) else 0
