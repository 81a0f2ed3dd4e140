"""Rebuild vct_tiny's shipped weights and their entry in the manifest.

python weights/build_vct.py RUN
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from manifest import store

from xtra_timm.models.loading import open_model
from xtra_timm.models.vct import SHIPPED

FLAGS = ["--config", "vct_shapes_cpu", "--steps", "10000", "--seed", "2", "--device", "cpu"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a folder to train in; an interrupted run carries on")
    run = str(parser.parse_args().run)
    command = [sys.executable, "-m", "xtra_timm", "vct", "train", "shapes", "-o", run, "--resume", *FLAGS]
    subprocess.run(command, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})  # rounding steers the whole run
    provenance = {
        "command": "python weights/build_vct.py RUN",
        "train_flags": " ".join(FLAGS),
        "pictures": "the built-in shapes, without their held-out seventh or their factors",
    }
    store(f"{SHIPPED}.safetensors", open_model(run).model.state_dict(), [SHIPPED], provenance)
