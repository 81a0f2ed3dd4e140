"""`xtra search`."""

import argparse
from pathlib import Path
from typing import Any

from . import options


def register(commands: Any) -> None:
    parser = options.new_command(commands, "search", "Find the pictures whose part is most like a query's.", run)
    parser.add_argument("query", type=Path, metavar="QUERY", help="a picture")
    parser.add_argument("--in", dest="folder", type=Path, required=True, metavar="OUT", help="written by xtra parts")
    parser.add_argument("--part", metavar="NAME", help="a part's name or number (default: the whole picture)")
    text = "the level at which you read that number, such as 16 (default: the one that OUT was written at)"
    parser.add_argument("--factors", type=options.positive, metavar="K", help=text)
    parser.add_argument("--top", type=options.between(1, 10_000), default=20, metavar="N", help="default: %(default)s")
    parser.add_argument("--model", metavar="NAME", help="the model that wrote OUT, if it has moved")
    options.add_device(parser)


def run(args: argparse.Namespace) -> None:
    from ..outputs.search import search

    for hit in search(args.query, args.folder, **options.pick(args, "part", "factors", "top", "model", "device")):
        print(f"{hit.similarity:.3f}\t{hit.path}".encode(errors="backslashreplace").decode())
