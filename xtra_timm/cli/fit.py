"""`xtra fit`."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from . import options


def register(commands: Any) -> None:
    parser = options.new_command(
        commands, "fit", "Fit the factors to unlabelled pictures; the backbone is frozen.", run
    )
    parser.add_argument("folders", nargs="+", metavar="FOLDER")
    options.add_output(parser, "MODEL", "the fitted model")
    options.add_model(parser)
    parser.add_argument("--factors", type=options.positive, help="with the background (default: 8)")
    parser.add_argument("--size", type=options.positive, help="short side (default: 448)")
    parser.add_argument("--seed", type=int, help="default: 0")
    parser.add_argument("--max-pictures", type=options.positive, help="sample a larger folder (default: 2000)")
    parser.add_argument("--cache", type=Path, metavar="DIR", help="keep the features here, for later fits")
    options.add_config(parser)
    options.add_device(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace the model in MODEL")


def run(args: argparse.Namespace) -> None:
    from .._files import check_destination
    from .._progress import say
    from ..configs import load_settings
    from ..export.folder import MARKER, save_model
    from ..parts.fitting import FitSettings, fit

    settings = load_settings(FitSettings, args.config, options.pick(args, "factors", "size", "seed", "max_pictures"))
    check_destination(args.output, args.overwrite, MARKER)
    model = fit(args.folders, args.model, settings, device=args.device, cache=args.cache)
    provenance = {"made_by": "xtra fit", "backbone": args.model, "settings": dataclasses.asdict(settings)}
    save_model(model, args.output, overwrite=args.overwrite, provenance=provenance)
    say(f"Wrote {args.output}. Use it with --model {args.output}")
