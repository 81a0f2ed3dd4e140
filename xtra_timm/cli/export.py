"""`xtra export`."""

import argparse
from pathlib import Path
from typing import Any

from . import options


def register(commands: Any) -> None:
    parser = options.new_command(commands, "export", "Write a standard timm Hub folder, and perhaps push it.", run)
    parser.add_argument("source", metavar="RUN_OR_CHECKPOINT", help="also a model's folder or name")
    options.add_output(parser, "FOLDER", "the model")
    parser.add_argument("--ema", action="store_true", help="take the checkpoint's EMA weights")
    text = "after plain fine-tuning, do not teach the factor tokens their parts again"
    parser.add_argument("--keep-tokens", action="store_true", help=text)
    options.add_device(parser)
    parser.add_argument("--onnx", action="store_true", help="also write model.onnx, for any batch and size")
    parser.add_argument("--push", metavar="USER/REPO", help="upload the folder to the Hugging Face Hub")
    visibility = parser.add_mutually_exclusive_group()
    visibility.add_argument("--public", action="store_true", help="make a new repository public (default: private)")
    visibility.add_argument("--private", action="store_true", help="refuse an existing repository that is public")
    parser.add_argument("--overwrite", action="store_true", help="replace the model in FOLDER")


def run(args: argparse.Namespace) -> None:
    from ..export.folder import check_model_folder, save_model
    from ..export.hub import check_push, push
    from ..io.files import locked
    from ..io.progress import say
    from ..models.checkpoints import TRAIN_PY
    from ..models.loading import open_model
    from ..training.reteach import teach_again

    with locked(args.output):
        check_model_folder(args.output, args.overwrite, args.onnx)
        if args.push:
            check_push(args.push, args.private)
        opened = open_model(options.path_first(args.source), ema=args.ema)
        model, provenance = opened.as_ours(), opened.provenance
        is_tuned = provenance.get("made_by") == TRAIN_PY and Path(opened.name).is_file()
        if is_tuned and not args.keep_tokens and teach_again(model, Path(opened.name), args.device):
            provenance = provenance | {"factor_tokens": "taught again on the run's pictures"}
        save_model(
            model, args.output, overwrite=args.overwrite, provenance=provenance, repo_id=args.push, onnx=args.onnx
        )
        say(f"Wrote {args.output}" + (f", with the {provenance['weights']}." if "weights" in provenance else "."))
        if args.push:
            say(f"Pushed to {push(args.output, args.push, args.private, args.public)}")
