"""`xtra parts`."""

import argparse
from typing import Any

from . import options


def register(commands: Any) -> None:
    parser = options.new_command(commands, "parts", "Find the parts in pictures, and write a gallery.", run)
    parser.add_argument("photos", nargs="+", metavar="PHOTOS", help="pictures and folders of them")
    options.add_output(parser, "OUT", "the labels, overlays and index.html")
    options.add_model(parser)
    parser.add_argument("--size", type=options.positive, default=448, help="short side (default: %(default)s)")
    options.add_level(parser)
    options.add_device(parser)
    parser.add_argument("--arrays", action="store_true", help="also write soft maps and factor vectors as .npz")
    parser.add_argument("--csv", action="store_true", help="also write parts.csv, with a row for each region")
    parser.add_argument("--coco", action="store_true", help="also write coco.json, with a mask for each region")
    parser.add_argument("--crops", action="store_true", help="also write each part as a cut-out, under crops/")
    parser.add_argument("--int8", action="store_true", help="faster on a CPU, with slightly different labels")


def run(args: argparse.Namespace) -> int:
    from ..parts.job import EXTRAS, write_parts

    settings = options.pick(args, "model", "size", "device", "factors", "int8")
    extras = [name for name in EXTRAS if getattr(args, name)]
    return 1 if write_parts(args.photos, args.output, extras=extras, **settings) else 0
