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
    parser.add_argument("--top", type=options.between(1, 10_000), default=20, metavar="N", help="default: %(default)s")
    parser.add_argument("--model", metavar="NAME", help="the model that wrote OUT, if it has moved")
    options.add_device(parser)


def run(args: argparse.Namespace) -> None:
    from .._progress import say
    from ..parts.search import search

    hits, page = search(args.query, args.folder, args.part, args.top, args.model, args.device)
    for hit in hits:
        print(f"{hit.similarity:.3f}\t{hit.result.source}".encode(errors="backslashreplace").decode())
    say(f"{len(hits)} picture(s). Open {page}")
