"""The `xtra` command. It exits with 0 on success, 1 on bad input, 2 on a usage error and 130 on Ctrl-C."""

import argparse
import re
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from typing import NoReturn

from .._version import __version__
from ..errors import XtraError
from . import evaluate, explain, export, finetune, fit, label, name, parts, pretrain, search, timm_script, track, vct

COMMANDS = parts, track, label, fit, name, search, explain, pretrain, timm_script, finetune, evaluate, export, vct


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None, then: Callable[[], object] = lambda: None) -> int:
    """`then` is called once the arguments have been read, until when nothing slow is imported."""
    parser = _Parser(prog="xtra", description="Find objects' parts without labels; train and evaluate the models.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for command in COMMANDS:
        command.register(commands)
    args = parser.parse_args(argv)
    then()
    return _run(args)


def _run(args: argparse.Namespace) -> int:
    import torch

    from ..io.progress import say

    # Leaving by an exception lets temporary files be removed.
    on_main_thread = threading.current_thread() is threading.main_thread()
    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143)) if on_main_thread else None
    try:
        return args.run(args) or 0
    except XtraError as error:
        # A loader's worker sends an error back with its traceback in front.
        say(f"xtra {args.command}: {re.split(r'xtra_timm[.]errors[.][A-Za-z]+: ', str(error))[-1].strip()}")
    except OSError as error:
        say(f"xtra {args.command}: {error.strerror or error}" + (f": {error.filename}" if error.filename else ""))
    except (MemoryError, torch.OutOfMemoryError):
        say(f"xtra {args.command}: out of memory. Try smaller pictures, a smaller size or a smaller batch.")
    except KeyboardInterrupt:
        say(f"xtra {args.command}: interrupted")
        return 130
    finally:
        if previous is not None:
            signal.signal(signal.SIGTERM, previous)
    return 1
