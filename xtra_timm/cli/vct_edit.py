"""`xtra vct edit`."""

import argparse
from pathlib import Path
from typing import Any

from . import options
from .evaluate import report


def add_command(tasks: Any) -> None:
    parser = options.new_command(tasks, "edit", "Change a picture as a text says, or draw a text alone.", run)
    parser.add_argument("picture", nargs="?", type=Path, metavar="PICTURE", help="without it, the text is drawn alone")
    parser.add_argument("--model", required=True, metavar="RUN", help="a run or a model with the clip tokenizer")
    text = 'one thing to change, such as "a red floor"; repeat it for more'
    parser.add_argument("--text", action="append", required=True, help=text)
    text = "the token that each text replaces (default: the one that it describes)"
    parser.add_argument("--token", action="append", type=options.between(0, 1023), metavar="K", help=text)
    text = "a folder for the picture and a sheet; or a .png file, for the picture alone"
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help=text)
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier edit in OUT")
    parser.add_argument("--tokenizer-source", metavar="SOURCE", help="the image-text model, if it has moved")
    options.add_device(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from ..io.device import resolve_device
    from ..io.files import locked
    from ..io.pictures import load_picture
    from ..io.progress import say
    from ..models.loading import open_model
    from ..vct.edits import EditOutput, edit_picture
    from ..vct.sources import lasting_source

    output = EditOutput(args.output)
    with locked(output.folder):
        output.check(args.overwrite)
        picture = None if args.picture is None else load_picture(args.picture)
        device, model = resolve_device(args.device), open_model(options.path_first(args.model)).as_vct()
        if args.tokenizer_source:
            model = open_model(
                options.path_first(args.model), tokenizer_source=lasting_source(args.tokenizer_source)
            ).model
        edit = edit_picture(model.to(device), picture, args.text, args.token)
        output.save(edit)
    say(f"Wrote {args.output}")
    report({"tokens": edit.tokens}, args.json)
