"""What the benchmarks share: arguments, data, and result files."""

import argparse
import dataclasses
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image

from xtra_timm.cli import main
from xtra_timm.evaluation import read_dataset
from xtra_timm.parts import fit_labels

RESULTS = Path(__file__).parent / "results"
BASE, SMALL = "xtra_vit_base_patch16", "xtra_vit_small_patch16"
BASE_V1, SMALL_V1 = f"{BASE}.dinov2_v1", f"{SMALL}.dinov2_v1"
BASE_V2, SMALL_V2 = f"{BASE}.dinov2_v2", f"{SMALL}.dinov2_v2"
KINDS = ("cub", "people", "cars", "quadrupeds", "faces")
FACTORS = {"cars": 12, "cub": 17, "people": 8, "faces": 8}  # of the fits


def arguments(doc: str | None, data: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawDescriptionHelpFormatter)
    if data:
        parser.add_argument("data", type=Path, help="the folder that holds photos/, cub/, people/ and the others")
    cache = Path(os.environ.get("XTRA_CACHE") or Path.home() / ".cache" / "xtra-timm")
    parser.add_argument("--cache", type=Path, default=cache, help="for features and runs")
    parser.add_argument("--fresh", action="store_true", help="measure again what the result file already has")
    return parser


def test_only(root: Path) -> Any:
    return dataclasses.replace(read_dataset(root), train=[])


def held_out(root: Path) -> Any:
    """Recipes were chosen on training splits, and on the first 30 cars."""
    data = test_only(root)
    return dataclasses.replace(data, test=data.test[30:]) if root.name == "cars" else data


def splits(root: Path) -> tuple[Any, Any]:
    """The data set, and its test split alone. people/ keeps 100 training pictures, the fewest that fit is for."""
    data = read_dataset(root)
    if root.name == "people":
        data = dataclasses.replace(data, train=data.train[:100])
    return data, dataclasses.replace(data, train=[])


def teach(model: Any, samples: list[Any], names: list[str]) -> Any:
    """Through index masks and a class list, as a user would have them."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "classes.txt").write_text("\n".join(names))
        for sample in samples:
            Image.fromarray(sample.load().mask.astype(np.uint8)).save(Path(folder, f"{sample.path.stem}.png"))
        return fit_labels(paths(samples), folder, model, advise=False).model


def cpu_seconds(work: Callable[[], Any]) -> float:
    """Processor time of all threads, which other programs on a shared machine change far less than the clock's."""
    start = time.process_time()
    work()
    return time.process_time() - start


def xtra_here(*args: Any) -> None:
    """Run the command in this process, so that a timing leaves out the imports."""
    if code := main(list(map(str, args))):
        sys.exit(code)


def headline(scores: dict[str, Any]) -> float:
    """NMI on the keypoints, or on the pixels that are annotated as parts."""
    return scores.get("foreground_nmi", scores["nmi"])


def paths(samples: list[Any]) -> list[Path]:
    return [sample.path for sample in samples]


def xtra(*args: Any) -> str:
    """Run the command, and return what it prints."""
    command = [sys.executable, "-m", "xtra_timm", *map(str, args)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    cpu = names[0].split(": ")[1] if names else platform.processor()
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return f"{cpu}, {os.cpu_count()} cores{gpu}; torch {torch.__version__}, timm {timm.__version__}"


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.4g}") if isinstance(value, float) else value


class Results:
    """results/NAME.json, saved after every entry so that an interrupted benchmark carries on."""

    def __init__(self, name: str, fresh: bool) -> None:
        self.path = RESULTS / f"{name}.json"
        self.done = set() if fresh else set(self._read())

    def _read(self) -> dict[str, Any]:
        return json.loads(self.path.read_text()) if self.path.exists() else {}

    def lacks(self, key: str) -> bool:
        return key not in self.done

    def __setitem__(self, key: str, value: Any) -> None:
        if "seconds" in json.dumps(value):
            value = value | {"threads": torch.get_num_threads()}
        entries = self._read() | {"hardware": hardware(), key: _rounded(value)}
        print(key, json.dumps(entries[key]), flush=True)
        lines = (f" {json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
        self.path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
