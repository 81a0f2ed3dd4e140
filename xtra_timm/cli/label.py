"""`xtra label`."""

import argparse
import threading
import webbrowser
from pathlib import Path
from typing import Any

from ..defaults import DEFAULT_MODEL, SMALL_MODEL
from ..errors import require
from . import options


def register(commands: Any) -> None:
    parser = options.new_command(commands, "label", "Teach your own parts or landmarks by clicking, in a browser.", run)
    parser.add_argument("pictures", type=Path, metavar="PICTURES", help="a folder of them, or a video")
    options.add_output(parser, "PROJECT", "your marks and the model. Name it again to go on")
    parser.add_argument("--landmarks", action="store_true", help="place points, and not parts")
    text = "also offer the frames that `xtra track` doubted there (default: PROJECT/results)"
    parser.add_argument("--tracks", type=Path, metavar="OUT", help=text)
    options.add_model(parser, None, f"{DEFAULT_MODEL}; for landmarks or a video, {SMALL_MODEL}")
    parser.add_argument("--size", type=options.positive, default=448, help="short side (default: %(default)s)")
    options.add_device(parser)
    parser.add_argument("--port", type=options.between(0, 65_535), default=0, help="default: any free one")
    parser.add_argument("--no-browser", action="store_true", help="only print the page's address")


def run(args: argparse.Namespace) -> None:
    from ..app.opening import open_session
    from ..io.files import locked
    from ..io.progress import say, warn

    for module in ("starlette", "uvicorn"):
        require(module, "label")
    from ..app.server import serving

    with locked(args.output):
        session = open_session(
            args.pictures, args.output, **options.pick(args, "model", "size", "device", "landmarks", "tracks")
        )
        for reason in session.left_out():
            warn(f"Some marks are left out. {reason}")
        with serving(session, args.port) as address:
            print(address, flush=True)
            say(f"Open that address. Each mark is saved in {args.output} as you make it. Ctrl-C ends this.")
            if not args.no_browser:
                threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
            try:
                threading.Event().wait()
            except KeyboardInterrupt:
                say("Your marks are saved." + " The model was not yet." * (session.saving.get("state") == "working"))
