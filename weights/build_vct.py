"""Rebuild one tag of vct_tiny's weights, and its entry in the manifest.

python weights/build_vct.py RUN [--tag shapes_v2]
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from manifest import store

from xtra_timm.models.loading import open_model

FLAGS = {
    "shapes_v1": ["--config", "vct_shapes_cpu", "--steps", "10000", "--seed", "2", "--device", "cpu"],
    "shapes_v2": ["--config", "vct_refine_cpu", "--device", "cpu"],  # which starts from shapes_v1
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a folder to train in; an interrupted run carries on")
    parser.add_argument("--tag", choices=FLAGS, default="shapes_v1")
    args = parser.parse_args()
    run, flags, name = str(args.run), FLAGS[args.tag], f"vct_tiny.{args.tag}"
    command = [sys.executable, "-m", "xtra_timm", "vct", "train", "shapes", "-o", run, "--resume", *flags]
    subprocess.run(command, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})  # rounding steers the whole run
    provenance = {
        "command": f"python weights/build_vct.py RUN --tag {args.tag}",
        "train_flags": " ".join(flags),
        "pictures": "the built-in shapes, without their held-out seventh or their factors",
    }
    store(f"{name}.safetensors", open_model(run).model.state_dict(), [name], provenance)
