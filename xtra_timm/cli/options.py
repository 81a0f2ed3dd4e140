"""Options that several commands share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..defaults import DEFAULT_MODEL, MAX_COUNT


def between(low: int, high: int) -> Callable[[str], int]:
    """The type of a flag that takes a whole number from `low` to `high`."""

    def whole_number(text: str) -> int:
        if not text.isdecimal() or not low <= int(text) <= high:
            kind = "a positive whole number" if low else "a whole number"
            raise argparse.ArgumentTypeError(f"expected {kind}, from {low} to the limit of {high}, not {text!r}")
        return int(text)

    return whole_number


positive = between(1, MAX_COUNT)


def new_command(commands: Any, name: str, summary: str, run: Any) -> argparse.ArgumentParser:
    # No abbreviations: a later flag would make one that works today ambiguous.
    parser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    parser.set_defaults(run=run)
    return parser


def add_model(parser: argparse.ArgumentParser, default: str | None = DEFAULT_MODEL, said: str = DEFAULT_MODEL) -> None:
    text = f"a timm name, a Hub name, a folder, a run or a checkpoint (default: {said})"
    parser.add_argument("--model", default=default, metavar="NAME", help=text)


def add_reading_size(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--size", type=positive, help="short side (default: 400 for the small model, 336 for others, or as taught)"
    )


def add_level(parser: argparse.ArgumentParser) -> None:
    text = "the level of the hierarchy, by its number of factors: 32, 16 or 8 as shipped (default: the coarsest)"
    parser.add_argument("--factors", type=positive, metavar="K", help=text)


def add_distances(parser: argparse.ArgumentParser) -> None:
    text = "measure between two landmarks, as in snout:tailbase"
    parser.add_argument("--distance", nargs="+", action="extend", default=[], metavar="A:B", help=text)


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")


def add_output(parser: argparse.ArgumentParser, metavar: str, what: str) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar=metavar, help=f"folder for {what}")


def add_overwrite_edits(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="also replace files in OUT that you have edited")


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="YAML settings, or a shipped recipe's name; flags win")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the table")


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """The options of commands that use the training loop."""
    add_output(parser, "RUN", "checkpoints and logs")
    add_config(parser)
    add_device(parser)
    parser.add_argument("--size", type=positive, help="side of the training crops")
    parser.add_argument("--epochs", type=positive)
    parser.add_argument("--batch-size", type=positive, help="pictures in one step, over all ranks")
    parser.add_argument("--lr", type=float, help="peak learning rate")
    parser.add_argument("--workers", type=int, help="loader processes for each rank")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--grad-accum-steps", type=positive, metavar="N", help="split each batch into N passes")
    parser.add_argument("--amp", choices=("bfloat16", "float16"), help="mixed precision")
    parser.add_argument("--compile", action="store_true", default=None, help="use torch.compile")
    parser.add_argument("--tensorboard", action="store_true", default=None, help="also log to RUN/tensorboard")
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument("--resume", action="store_true", help="continue the run in RUN, if there is one")
    existing.add_argument("--overwrite", action="store_true", help="replace the run in RUN")


def add_trainable_blocks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trainable-blocks", type=int, metavar="N", help="train only the backbone's last N blocks")


def path_first(source: str) -> str | Path:
    """For commands that are mostly given a run, which may be named after its model."""
    return Path(source) if Path(source).exists() else source


def pick(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names}


RUN_SETTINGS = (
    *("model", "size", "epochs", "batch_size", "lr", "workers", "seed"),
    *("grad_accum_steps", "amp", "compile", "tensorboard"),
)
