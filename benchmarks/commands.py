"""What a cold start of `xtra parts` costs beside the backbone.

Run it with OMP_NUM_THREADS=1.
"""

import resource
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from common import Results, arguments
from PIL import Image

BARE_VIT = (
    "import timm, torch; torch.set_grad_enabled(False);"
    "timm.create_model('vit_base_patch16_224', img_size=448).eval()(torch.zeros(1, 3, 448, 448))"
)


def median_ratio(ours: Callable[[], float], baseline: Callable[[], float], turns: int = 3) -> dict[str, float]:
    pairs = [(ours(), baseline()) for _ in range(turns)]
    return {"seconds": statistics.median(a for a, _ in pairs), "ratio": statistics.median(a / b for a, b in pairs)}


def cold_start(photo: Path, scratch: Path) -> dict[str, float]:
    """New processes, with as many patches. timm's ViT keeps its random weights, and so reads no file."""

    def python(*args: Any) -> float:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([sys.executable, *map(str, args)], check=True, capture_output=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    Image.open(photo).resize((448, 448)).save(square := scratch / "square.jpg")
    command = ("-m", "xtra_timm", "parts", square, "--device", "cpu", "-o")
    return median_ratio(lambda: python(*command, tempfile.mkdtemp(dir=scratch)), lambda: python("-c", BARE_VIT))


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    results, photo = Results("commands", args.fresh), min((args.data / "photos").iterdir())
    if results.lacks("cold start"):
        with tempfile.TemporaryDirectory() as scratch:
            results["cold start"] = cold_start(photo, Path(scratch))
