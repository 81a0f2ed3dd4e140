"""`xtra parts --int8` against fp32: the time of each, and NMI on the same pictures; base model, size 448."""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np
from common import BASE, Results, arguments, paths, test_only
from PIL import Image

from xtra_timm.cli import main
from xtra_timm.evaluation import evaluate_parts, score_labels


def seconds(photos: list[Path], out: str, *flags: str) -> float:
    """For each picture, from the first result's writing to the last's, which leaves out loading the model."""
    main(["parts", *map(str, photos), "-o", out, "--device", "cpu", *flags])
    stamps = [Path(out, f"{photo.stem}.labels.png").stat().st_mtime for photo in photos]
    return (max(stamps) - min(stamps)) / (len(photos) - 1)


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    results = Results("int8", args.fresh)
    for folder, stride in (("cub", 4), ("people", 8)):
        if results.lacks(folder):
            data = test_only(args.data / folder)
            data = dataclasses.replace(data, test=data.test[::stride])
            with tempfile.TemporaryDirectory() as out:
                few = paths(data.test[:6])
                fp32, int8 = seconds(few, f"{out}/fp32"), seconds(few, out, "--int8")
                seconds(paths(data.test), out, "--int8")
                ours = score_labels(data, lambda s, _: np.array(Image.open(f"{out}/{s.path.stem}.labels.png")), 8)
            exact, metric = evaluate_parts(BASE, data, cache=args.cache), "nmi" if folder == "cub" else "foreground_nmi"
            results[folder] = {
                "pictures": len(data.test),
                "speedup": fp32 / int8,
                "fp32": exact[metric],
                "int8": ours[metric],
            }
