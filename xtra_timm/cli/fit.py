"""`xtra fit`."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from ..defaults import DEFAULT_MODEL, SMALL_MODEL
from ..errors import XtraError
from . import label_options, options


def register(commands: Any) -> None:
    parser = options.new_command(
        commands, "fit", "Fit factors to unlabelled pictures, or learn your own parts or landmarks.", run
    )
    parser.add_argument("folders", nargs="+", metavar="FOLDER")
    options.add_output(parser, "MODEL", "the fitted model")
    options.add_model(parser, None, f"{DEFAULT_MODEL}; with --landmarks, {SMALL_MODEL}")
    text = (
        "learn these parts: a file or a folder of COCO, LabelMe or YOLO labels or of masks, for any few of the pictures"
    )
    parser.add_argument("--labels", type=Path, metavar="LABELS", help=text)
    text = "learn these points: DeepLabCut's CSV, TPS, a table, COCO keypoints, LabelMe points or CUB's layout"
    parser.add_argument("--landmarks", type=Path, metavar="FILE", help=text)
    parser.add_argument("--y-from", choices=("top", "bottom"), help="where y starts, for a plain table of landmarks")
    parser.add_argument("--sheet", type=Path, metavar="FILE.jpg", help="draw the labelled landmarks on their pictures")
    label_options.add_to(parser)
    parser.add_argument("--factors", type=options.positive, help="with the background (default: 8)")
    parser.add_argument(
        "--size", type=options.positive, help="at which pictures are read (default: 224; with --labels, 448)"
    )
    parser.add_argument("--seed", type=int, help="default: 0")
    parser.add_argument("--max-pictures", type=options.positive, help="sample a larger folder (default: 2000)")
    parser.add_argument("--cache", type=Path, metavar="DIR", help="keep the features here, for later fits")
    options.add_config(parser)
    options.add_device(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace the model in MODEL")


def _check_flags(args: argparse.Namespace, settings: Any) -> None:
    """A flag that this kind of fit would not use is refused."""
    from ..parts import FitSettings

    for what, path in (("cache", args.cache), ("sheet", args.sheet)):
        if path and path.resolve().is_relative_to(args.output.resolve()):
            raise XtraError(f"The {what} would lie in {args.output}, and be shared with the model. Put it elsewhere.")
    if args.landmarks is None and (args.y_from or args.sheet):
        raise XtraError(f"--{'y-from' if args.y_from else 'sheet'} needs --landmarks.")
    if args.labels is None and args.landmarks is None:
        if flags := label_options.given(args):
            raise XtraError(f"--{min(flags).replace('_', '-')} needs --labels.")
        return
    unused = {key for key, value in dataclasses.asdict(FitSettings()).items() if getattr(settings, key) != value}
    unused |= {name for name in ("factors", "cache", "size") if getattr(args, name) is not None}
    if unused := unused - {"seed", *["size"] * bool(args.labels)}:
        raise XtraError(f"{min(unused)} is for a fit without labels. With --labels, the labels give the parts.")
    if args.sheet and args.sheet.exists() and not args.overwrite:
        raise XtraError(f"{args.sheet} already exists. Choose another name, or pass --overwrite.")


def _teach(args: argparse.Namespace, settings: Any) -> tuple[Any, dict[str, Any]]:
    from ..configs import read_values
    from ..parts import fit_labels
    from ..parts.levels import MAPS_SIZE

    has_size = args.size is not None or "size" in read_values(args.config)
    chosen = {"size": settings.size if has_size else MAPS_SIZE, "seed": settings.seed}
    taught = fit_labels(
        args.folders, args.labels, args.model, device=args.device, **chosen, **label_options.given(args)
    )
    lines = []
    if scores := taught.left_out_iou:
        parts = {name: scores[name] for name in (taught.model.part_names or [])[1:] if name in scores}
        rows = [*parts.items(), ("mean", sum(parts.values()) / len(parts))]
        width = max(len(name) for name, _ in rows)
        lines += [
            "IoU on labelled pictures that were left out:",
            *(f"  {name:<{width}}  {iou:.1f}" for name, iou in rows),
        ]
    if taught.label_next:
        lines += ["Most worth labelling next:", *(f"  {path}" for path in taught.label_next)]
    for line in lines:
        print(line.encode(errors="backslashreplace").decode())
    return taught.model, {"settings": chosen} | (
        {"left_out_iou": {k: round(v, 1) for k, v in scores.items()}} if scores else {}
    )


def run(args: argparse.Namespace) -> None:
    from ..configs import load_settings
    from ..export.folder import check_model_folder, save_model
    from ..io.files import locked
    from ..io.progress import say
    from ..parts import FitSettings, fit, fit_landmarks

    settings = load_settings(FitSettings, args.config, options.pick(args, "factors", "size", "seed", "max_pictures"))
    _check_flags(args, settings)
    args.model = args.model or (SMALL_MODEL if args.landmarks else DEFAULT_MODEL)
    with locked(args.output):
        check_model_folder(args.output, args.overwrite)
        model, facts = args.model, {"settings": {"seed": settings.seed}}
        if args.labels is not None:
            model, facts = _teach(args, settings)
        if args.landmarks is not None:
            chosen = options.pick(args, "y_from", "sheet", "device") | label_options.given(args)
            model = fit_landmarks(args.folders, args.landmarks, model, seed=settings.seed, **chosen)
        elif args.labels is None:
            model = fit(args.folders, args.model, settings, device=args.device, cache=args.cache)
            facts = {"settings": dataclasses.asdict(settings)}
        made_by = "xtra fit" + " --labels" * bool(args.labels) + " --landmarks" * bool(args.landmarks)
        provenance = {"made_by": made_by, "backbone": args.model, **facts}
        save_model(model, args.output, overwrite=args.overwrite, provenance=provenance)
    say(f"Wrote {args.output}. Use it with --model {args.output}")
