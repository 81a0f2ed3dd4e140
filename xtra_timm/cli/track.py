"""`xtra track`."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from ..defaults import SMALL_MODEL
from . import options, parts


def register(commands: Any) -> None:
    parser = options.new_command(
        commands, "track", "Follow the objects in videos, with their parts and landmarks.", run
    )
    parser.epilog = "Run the same command again to go on where it was stopped."
    parser.add_argument("videos", nargs="+", type=Path, metavar="VIDEO", help="videos, or folders of frames")
    options.add_output(parser, "OUT", "the overlays, the tables and index.html")
    options.add_model(parser, SMALL_MODEL, SMALL_MODEL)
    parser.add_argument("--count", type=options.between(1, 255), metavar="N", help="how many objects there are")
    parser.add_argument("--every", type=options.positive, default=1, metavar="K", help="take one frame in K")
    parser.add_argument("--scale", type=parts.scale, metavar="PIXELS_PER_MM", help="to measure in millimetres")
    text = "follow only these objects of the first frame: a COCO, LabelMe or YOLO file, or a mask with a value for each"
    parser.add_argument("--objects", type=Path, metavar="FILE", help=text)
    options.add_distances(parser)
    options.add_level(parser)
    parser.add_argument("--fps", type=_rate, help="frames in a second, for a folder of frames")
    text = "of the blocks (default: bf16 on a CPU that has it, else fp32)"
    parser.add_argument("--precision", choices=("fp32", "bf16", "fp16", "int8"), help=text)
    options.add_device(parser)
    options.add_overwrite_edits(parser)


def _rate(text: str) -> float:
    if not 1e-4 <= (value := float(text)) <= 1e4:
        raise argparse.ArgumentTypeError(f"expected the frames in a second, such as 29.97, not {text!r}")
    return value


def run(args: argparse.Namespace) -> int:
    from ..video.job import Options, write_tracks

    chosen = Options(**options.pick(args, *(field.name for field in dataclasses.fields(Options))))
    return 1 if write_tracks(args.videos, args.output, chosen, args.overwrite) else 0
