"""`xtra parts`."""

import argparse
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..defaults import SMALL_MODEL
from ..errors import XtraError
from . import label_options, options

AUTO = "auto"


def scale(text: str) -> float:
    """0 stands for none."""
    if text == "none":
        return 0.0
    value = math.nan
    with suppress(ValueError):
        value = float(text)
    if not 1e-9 <= value <= 1e9:
        raise argparse.ArgumentTypeError(f"expected the pixels in a millimetre, such as 23.5, not {text!r}")
    return value


def register(commands: Any) -> None:
    parser = options.new_command(commands, "parts", "Find the objects in pictures, and their parts.", run)
    parser.epilog = (
        "A picture that OUT already has keeps its model, objects, scale and settings, unless you give others."
    )
    parser.add_argument("photos", nargs="*", metavar="PHOTOS", help="pictures and folders of them")
    options.add_output(parser, "OUT", "the labels, overlays and index.html")
    options.add_model(parser, None, f"that of OUT, or {SMALL_MODEL}")
    options.add_reading_size(parser)
    options.add_level(parser)
    parser.add_argument(
        "--names", action=argparse.BooleanOptionalAction, help="label parts by name, such as a bird's head"
    )
    parser.add_argument("--config", metavar="FILE", help="YAML with thresholds to change; see PartSettings")
    options.add_device(parser)
    options.add_overwrite_edits(parser)
    parser.add_argument("--prune", action="store_true", help="remove the results whose pictures cannot be found")
    parser.add_argument("--redo", action="store_true", help="find these pictures' parts again, even if they are done")
    parser.add_argument("--arrays", action="store_true", help="also write soft maps and factor vectors as .npz")
    parser.add_argument("--csv", action="store_true", help="also write objects.csv and parts.csv, with measurements")
    text = "of the pictures named now; objects.csv is then in millimetres. none takes it back"
    parser.add_argument("--scale", type=scale, metavar="PIXELS_PER_MM", help=text)
    text = "take the objects from COCO, YOLO or LabelMe files, or from a detector such as facebook/detr-resnet-50"
    text += f"; {AUTO} finds them again"
    parser.add_argument("--objects", metavar="FILE|NAME", help=text)
    text = "sam refines the outlines with SAM 2, in some seconds for each object (default: colour)"
    parser.add_argument("--outline", choices=("colour", "sam"), help=text)
    parser.add_argument("--coco", action="store_true", help="also write coco.json, with a mask for each region")
    parser.add_argument("--polygons", action="store_true", help="write coco.json with polygons, as most tools need")
    parser.add_argument("--labelme", action="store_true", help="also write LabelMe's files, under labelme/")
    parser.add_argument("--yolo", action="store_true", help="also write YOLO's outlines and data.yaml, under yolo/")
    options.add_distances(parser)
    parser.add_argument("--tps", action="store_true", help="also write the landmarks as landmarks.tps")
    parser.add_argument("--dlc", action="store_true", help="also write them in DeepLabCut's layout")
    parser.add_argument("--crops", action="store_true", help="also cut out parts and objects, to crops/ and objects/")
    parser.add_argument("--fast", action=argparse.BooleanOptionalAction, help="nearly the same parts, much sooner")
    precision = parser.add_mutually_exclusive_group()
    text = "of the blocks (default: bf16 on a CPU that has it, else fp32; with --fast, int8 on a CPU and fp16 on a GPU)"
    precision.add_argument("--precision", choices=("fp32", "bf16", "fp16", "int8"), help=text)
    precision.add_argument(
        "--int8", action="store_const", const="int8", dest="precision", help="the same as --precision int8"
    )
    text = "pictures of one shape that run together (default: 1 on a CPU, 16 on a GPU)"
    parser.add_argument("--batch-size", type=options.between(1, 1024), help=text)
    text = "pictures that are worked on at once (default: one for each core, up to 8)"
    parser.add_argument("--workers", type=options.between(1, 256), help=text)
    label_options.add_to(parser)


def _objects(given: str | None) -> tuple[Path | None, dict[str, Any]]:
    """The label files, and the predictor's flags. A folder with a config.json is a detector's."""
    if given is None:
        return None, {}
    if given == AUTO or Path(given, "config.json").is_file():
        return None, {"detector": None if given == AUTO else given}
    if (path := Path(given)).exists():
        return path, {}
    if path.suffix.lower() in (".json", ".txt") or given.count("/") != 1 or given.endswith("/") or path.parent.exists():
        raise XtraError(f"No such file or folder: {given}. A detector's name is like facebook/detr-resnet-50.")
    return None, {"detector": given}


def run(args: argparse.Namespace) -> int:
    from ..annotations.records import LabelOptions
    from ..configs import load_settings
    from ..outputs.folder import EXTRAS
    from ..outputs.job import write_parts
    from ..outputs.plan import Request
    from ..parts import PartSettings

    if not args.photos and not (args.prune and args.output.is_dir()):
        raise XtraError("Name some pictures or folders. Only --prune, on a folder of results, needs none.")
    typed = options.pick(args, "size", "factors", "names", "fast", "outline", "precision")
    objects, flags = _objects(args.objects)
    fields: dict[str, Any] = {"objects": None} if flags else {}
    flags |= {name: value for name, value in typed.items() if value is not None}
    if args.config is not None:
        flags["settings"] = load_settings(PartSettings, args.config, {}).changes()
    if args.scale is not None:
        fields["scale"] = args.scale or None
    extras = [name for name in EXTRAS if getattr(args, name)] + ["csv"] * bool(args.scale or args.distance)
    reading = LabelOptions(**label_options.given(args))
    request = Request(fields, flags, objects, reading, extras, args.prune, args.redo, args.distance)
    settings = options.pick(args, "model", "device", "batch_size", "workers", "overwrite")
    return 1 if write_parts(args.photos, args.output, request, **settings) else 0
