"""`xtra name`."""

import argparse
from pathlib import Path
from typing import Any

from ..errors import XtraError
from . import options


def register(commands: Any) -> None:
    parser = options.new_command(commands, "name", "Name and merge factors, rename parts, or add a kind.", run)
    parser.add_argument("model", metavar="MODEL", help="a timm name, a Hub name, a folder, a run or a checkpoint")
    text = "such as head=1 body=2,6 or limb=arm,leg"
    parts = parser.add_argument("parts", nargs="+", default=[], metavar="NAME=OLD", help=text)
    parts.required = False  # nargs="*" would not find them after a flag
    options.add_output(parser, "NEW", "the named model")
    parser.add_argument("--kind", help="change only this kind's parts, such as bird")
    parser.add_argument("--kinds", type=Path, metavar="FILE", help="add the kinds in a YAML file of points on photos")
    options.add_level(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace the model in NEW")


def run(args: argparse.Namespace) -> None:
    from ..export.folder import check_model_folder, save_model
    from ..io.files import locked
    from ..io.progress import say
    from ..models.loading import open_model
    from ..teach.merging import name_factors, parse_names
    from ..teach.renaming import renamed, with_kinds

    parts = parse_names(args.parts)
    if not parts and args.kinds is None:
        raise XtraError("Give names, such as head=1 body=2,6, or a file of kinds with --kinds.")
    are_numbers = all(isinstance(old, int) for olds in parts.values() for old in olds)
    with locked(args.output):
        check_model_folder(args.output, args.overwrite)
        model = open_model(args.model).as_xtra()
        if args.kinds is not None:
            model = with_kinds(model, args.kinds)
        if are_numbers and args.kind is None and args.kinds is None:
            model = name_factors(model, parts, args.factors)
        elif parts:
            model = renamed(model, parts, args.kind, args.factors)
        provenance = {"made_by": "xtra name", "backbone": args.model, "factors": parts}
        save_model(model, args.output, overwrite=args.overwrite, provenance=provenance)
    if model.naming is None:
        say(f"Wrote {args.output}. Use it with --model {args.output}")
        return
    say(f"Wrote {args.output}, from the level of {len(model.naming.merges)} factors (--factors chooses another).")
    if rest := [str(k) for k, part in enumerate(model.naming.merges) if k and not part]:
        say(f"Factors {', '.join(rest)} now count as background.")
