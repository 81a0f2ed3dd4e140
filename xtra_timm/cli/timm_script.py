"""`xtra timm`."""

import argparse
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from . import options

EPILOG = """\
These flags may stand anywhere among ARGS. The script gets the rest.
  --xtra-loss          train the factor tokens too, so that their parts follow the features
  --xtra-teacher NAME  also distil CLS from a DINOv2 repository, a timm model, or ema
                       (default: facebook/dinov2-base, but none when fine-tuning with labels)
  --xtra-no-labels     leave out the classification loss and the validation
  --xtra-config FILE   YAML with the objective's settings
"""


def register(commands: Any) -> None:
    parser = options.new_command(commands, "timm", "Run one of timm's scripts with our models registered.", run)
    parser.epilog, parser.formatter_class = EPILOG, argparse.RawDescriptionHelpFormatter
    parser.add_argument("script", type=Path, metavar="SCRIPT.py")
    parser.add_argument("args", nargs=argparse.REMAINDER, metavar="ARGS")


def _experiment_lock(script: Path, words: list[str]) -> AbstractContextManager[None]:
    """train.py makes a new folder for each run, unless it is given an experiment's name."""
    from ..training.ranks import locked_by_first

    parser = argparse.ArgumentParser(prog="xtra timm", add_help=False, allow_abbrev=False, usage=argparse.SUPPRESS)
    parser.add_argument("--output")
    parser.add_argument("--experiment")
    flags = parser.parse_known_args(words)[0]
    if script.name != "train.py" or not flags.experiment:
        return nullcontext()
    return locked_by_first(Path(flags.output or "output/train", flags.experiment))


def run(args: argparse.Namespace) -> None:
    from ..configs import config_path, load_settings, read_values
    from ..training.objective import ObjectiveSettings
    from ..training.scripts import run_hooked, run_script

    parser = argparse.ArgumentParser(prog="xtra timm", add_help=False, allow_abbrev=False, usage=argparse.SUPPRESS)
    parser.add_argument("--xtra-loss", action="store_true")
    parser.add_argument("--xtra-teacher")
    parser.add_argument("--xtra-no-labels", action="store_true")
    parser.add_argument("--xtra-config")
    ours, rest = parser.parse_known_args(args.args)
    if unknown := [word for word in rest if word.startswith("--xtra-")]:
        parser.error(f"unknown flag {unknown[0]}")
    for i, word in enumerate(rest[:-1]):
        if word in ("-c", "--config") and args.script.name == "train.py":
            rest[i + 1] = str(config_path(rest[i + 1]))
    if ours.xtra_loss:
        settings = load_settings(ObjectiveSettings, ours.xtra_config, {"teacher": ours.xtra_teacher})
        asks = ours.xtra_teacher or any(key.startswith(("teacher", "distill")) for key in read_values(ours.xtra_config))
        with _experiment_lock(args.script, rest):
            run_hooked(args.script, rest, settings, not ours.xtra_no_labels, bool(asks))
    elif any(vars(ours).values()):
        parser.error("the other --xtra flags need --xtra-loss")
    else:
        with _experiment_lock(args.script, rest):
            run_script(args.script, rest)
