"""Peak memory of `xtra parts` and `xtra fit` on the usual count of pictures and ten times it; small model, 112 px."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import SMALL, Results, arguments

USUAL = {"parts": 100, "fit": 420}


def peak_gb(command: str, photos: list[Path], count: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "in")
        folder.mkdir()
        for i in range(count):  # bytes after a JPEG's end make each copy a new file to the caches
            (folder / f"{i}.jpg").write_bytes(photos[i % len(photos)].read_bytes() + str(i).encode())
        flags = ["-o", f"{scratch}/out", "--model", SMALL, "--size", "112", "--device", "cpu"]
        flags += ["--max-pictures", str(count)] if command == "fit" else ["--csv", "--coco", "--crops"]
        process = subprocess.Popen([sys.executable, "-m", "xtra_timm", command, str(folder), *flags])
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"xtra {command} failed")
    return usage.ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--commands", nargs="+", choices=USUAL, default=list(USUAL))
    args = parser.parse_args()
    results, photos = Results("memory", args.fresh), sorted((args.data / "photos").iterdir())
    for command in args.commands:
        for count in (USUAL[command], 10 * USUAL[command]):
            if results.lacks(key := f"{command}, {count} pictures"):
                results[key] = {"peak_gb": peak_gb(command, photos, count)}
