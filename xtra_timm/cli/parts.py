"""`xtra parts`."""

import argparse
from typing import Any

from . import options


def register(commands: Any) -> None:
    parser = options.new_command(commands, "parts", "Find the parts in pictures, and write a gallery.", run)
    parser.add_argument("photos", nargs="+", metavar="PHOTOS", help="pictures and folders of them")
    options.add_output(parser, "OUT", "the labels, overlays and index.html")
    options.add_model(parser)
    options.add_reading_size(parser)
    options.add_level(parser)
    options.add_device(parser)
    options.add_overwrite_edits(parser)
    parser.add_argument("--arrays", action="store_true", help="also write soft maps and factor vectors as .npz")
    parser.add_argument("--csv", action="store_true", help="also write parts.csv, with a row for each region")
    parser.add_argument("--coco", action="store_true", help="also write coco.json, with a mask for each region")
    parser.add_argument("--polygons", action="store_true", help="write coco.json with polygons, as most tools need")
    parser.add_argument("--labelme", action="store_true", help="also write LabelMe's files, under labelme/")
    parser.add_argument("--yolo", action="store_true", help="also write YOLO's outlines and data.yaml, under yolo/")
    parser.add_argument("--crops", action="store_true", help="also write each part as a cut-out, under crops/")
    parser.add_argument("--fast", action="store_true", help="nearly the same parts in a fraction of the time")
    precision = parser.add_mutually_exclusive_group()
    text = "of the blocks (default: fp32; with --fast, int8 on a CPU and fp16 on a GPU)"
    precision.add_argument("--precision", choices=("fp32", "bf16", "fp16", "int8"), help=text)
    precision.add_argument("--int8", action="store_true", help="the same as --precision int8")
    text = "pictures of one shape that run together (default: 1 on a CPU, 16 on a GPU)"
    parser.add_argument("--batch-size", type=options.between(1, 1024), help=text)
    text = "threads that read and write the pictures (default: 2 on a CPU, up to 8 with a GPU)"
    parser.add_argument("--workers", type=options.between(1, 256), help=text)


def run(args: argparse.Namespace) -> int:
    from ..outputs.folder import EXTRAS
    from ..outputs.job import write_parts

    settings = options.pick(args, "model", "size", "device", "factors", "fast", "batch_size", "workers", "overwrite")
    settings["precision"] = "int8" if args.int8 else args.precision
    extras = [name for name in EXTRAS if getattr(args, name)]
    return 1 if write_parts(args.photos, args.output, extras=extras, **settings) else 0
