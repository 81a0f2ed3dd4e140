"""`xtra parts --int8` against fp32: the time of each, and NMI on the same pictures; base model, size 448."""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from common import Results, arguments, paths, test_only, xtra
from PIL import Image

from xtra_timm.evaluation import score_labels


def measure(data: Any, *flags: str) -> tuple[float, dict]:
    """The scores, and the seconds from the first result's writing to the last's, which leave out loading the model."""
    with tempfile.TemporaryDirectory() as out:
        xtra("parts", *paths(data.test), "-o", out, "--device", "cpu", *flags)
        files = {path: Path(out, f"{path.stem}.labels.png") for path in paths(data.test)}
        scores = score_labels(data, lambda sample, _: np.array(Image.open(files[sample.path])), 8)
        return float(np.ptp([file.stat().st_mtime for file in files.values()])), scores


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    results = Results("int8", args.fresh)
    for folder, stride, metric in (("cub", 4, "nmi"), ("people", 8, "foreground_nmi")):
        if results.lacks(folder):
            data = test_only(args.data / folder)
            data = dataclasses.replace(data, test=data.test[::stride])
            (slow, fp32), (fast, int8) = measure(data), measure(data, "--int8")
            scores = {"fp32": fp32[metric], "int8": int8[metric]}
            results[folder] = {"pictures": len(data.test), "fp32_seconds": slow, "speedup": slow / fast, **scores}
