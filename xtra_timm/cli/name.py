"""`xtra name`."""

import argparse
from typing import Any

from . import options


def register(commands: Any) -> None:
    parser = options.new_command(commands, "name", "Name and merge the factors that you saw in the gallery.", run)
    parser.add_argument("model", metavar="MODEL", help="a timm name, a Hub name, a folder, a run or a checkpoint")
    parser.add_argument("parts", nargs="+", metavar="NAME=FACTORS", help="such as head=1 body=2,6")
    options.add_output(parser, "NEW", "the named model")
    options.add_level(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace the model in NEW")


def run(args: argparse.Namespace) -> None:
    from ..export.folder import check_model_folder, save_model
    from ..io.files import locked
    from ..io.progress import say
    from ..models.loading import open_model
    from ..parts.named.merging import name_factors, parse_names

    parts = parse_names(args.parts)
    with locked(args.output):
        check_model_folder(args.output, args.overwrite)
        model = name_factors(open_model(args.model).as_xtra(), parts, args.factors)
        provenance = {"made_by": "xtra name", "backbone": args.model, "factors": parts}
        save_model(model, args.output, overwrite=args.overwrite, provenance=provenance)
    rest = [str(k) for k, part in enumerate(model.naming.merges) if k and not part]
    say(f"Wrote {args.output}, from the level of {len(model.naming.merges)} factors (--factors chooses another).")
    if rest:
        say(f"Factors {', '.join(rest)} now count as background.")
