"""What the commands cost beside the backbone: a cold start, and feeding a model.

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
from unittest import mock

from common import SMALL, Results, arguments, cpu_seconds, xtra_here
from PIL import Image

from xtra_timm import PartPredictor
from xtra_timm.parts.encode import Encoder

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


def feed(photos: list[Path], scratch: Path, size: tuple[int, int] | None, flags: list[str]) -> dict[str, float]:
    """Photos a second for one core, when the model takes no time: what it really made of each photo is played back."""
    folder, original, readings = Path(tempfile.mkdtemp(dir=scratch)), Encoder.run, {}
    for i, photo in enumerate(photos):
        picture = Image.open(photo).convert("RGB")
        if size is not None:  # with a camera's grain, without which an enlargement decodes too quickly
            picture = Image.blend(picture.resize(size), Image.effect_noise(size, 40).convert("RGB"), 0.1)
        picture.save(folder / f"{i}.jpg", quality=92)
    predictor = PartPredictor(SMALL, device="cpu", fast="--fast" in flags)

    def played_back(self: Encoder, pixels: Any) -> Any:
        if (key := pixels[..., ::16, ::16].numpy().tobytes()) not in readings:
            readings[key] = original(self, pixels)
        return readings[key]

    with (
        mock.patch.object(Encoder, "run", played_back),
        mock.patch("xtra_timm.outputs.job._without_random_start"),
        mock.patch("xtra_timm.outputs.job.PartPredictor", return_value=predictor),
        mock.patch("xtra_timm.outputs.folder.fingerprint", return_value="stand-in"),
    ):
        times = [cpu_seconds(lambda: xtra_here("parts", folder, "-o", tempfile.mkdtemp(dir=scratch))) for _ in range(3)]
    return {"photos_a_second": len(photos) / statistics.mean(times[1:])}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--only", default="", metavar="START", help="only the entries whose names start so")
    args = parser.parse_args()
    results, photos = Results("commands", args.fresh), sorted((args.data / "photos").iterdir())
    jobs: dict[str, Callable[[Path], Any]] = {
        "cold start": lambda scratch: cold_start(photos[0], scratch),
    }
    for flags in ([], ["--fast"]):
        for name, size, some in (("12 megapixels", (4000, 3000), photos[::400]), ("small", None, photos[::140])):
            jobs[" ".join([f"feed, {name}", *flags])] = lambda s, rest=(size, flags), some=some: feed(some, s, *rest)
    for name, job in jobs.items():
        if name.startswith(args.only) and results.lacks(name):
            with tempfile.TemporaryDirectory() as scratch:
                results[name] = job(Path(scratch))
