"""Time and memory of an output folder at 1,000 and 10,000 pictures, with distinct names and all named front.jpg.

The model is tiny and the photos are thumbnails, so that what is measured is the folder. Run it with OMP_NUM_THREADS=1.
"""

import contextlib
import io
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import timm
import torch
from common import Results, arguments, cpu_seconds, xtra_here
from PIL import Image

from xtra_timm.export import save_model


def write_inputs(photos: list[Path], count: int, same_names: bool) -> None:
    torch.manual_seed(0)
    small = {"embed_dim": 32, "depth": 1, "num_heads": 2, "pos_embed_grid": 2, "num_stages": 0, "num_factors": 2}
    save_model(timm.create_model("xtra_vit_tiny_patch16", **small), "model")
    thumbnails = []
    for photo in photos[:100]:
        Image.open(photo).convert("RGB").resize((32, 24)).save(encoded := io.BytesIO(), "JPEG")
        thumbnails.append(encoded.getvalue())
    for i in range(count):  # bytes after a JPEG's end make each copy another file
        Path(f"in/{i}").mkdir(parents=True)
        Path(f"in/{i}/{'front' if same_names else i}.jpg").write_bytes(thumbnails[i % 100] + str(i).encode())


def measure() -> dict[str, float]:
    """As `xtra parts in/*`, in a process of its own. The imports are left out of the times."""
    folders = sorted(Path("in").iterdir())
    flags = ("-o", "out", "--model", "model", "--size", 16, "--csv", "--coco", "--crops")
    search = ("search", next(folders[0].iterdir()), "--in", "out")
    xtra_here("parts", folders[0], *flags, "-o", "warm")
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    scores = {f"{name}_seconds": cpu_seconds(lambda: xtra_here("parts", *folders, *flags)) for name in ("run", "rerun")}
    scores["added_megabytes"] = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1000
    with contextlib.redirect_stdout(io.StringIO()):
        xtra_here(*search)
        return scores | {"search_seconds": cpu_seconds(lambda: xtra_here(*search))}


if __name__ == "__main__":
    if sys.argv[1:] == ["measure"]:
        print(json.dumps(measure()))
        sys.exit()
    args = arguments(__doc__).parse_args()
    results, photos = Results("scale", args.fresh), sorted((args.data / "photos").absolute().iterdir())
    for names in ("front.jpg", "distinct"):
        for count in (1_000, 10_000):
            if results.lacks(key := f"{count}, {names}"):
                with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
                    write_inputs(photos, count, names == "front.jpg")
                    results[key] = json.loads(subprocess.check_output([sys.executable, __file__, "measure"]))
