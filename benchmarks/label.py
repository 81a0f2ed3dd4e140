"""`xtra label` on beetles, with the base model: waiting times, memory, and what 60 simulated clicks teach.

The times are the clock's, so run it on two idle cores. It also opens a gallery of 10,000 pictures in Chromium.
"""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from beetles import scores
from common import BASE, SMALL, Results, arguments, paths, teach, xtra_here
from PIL import Image
from playwright.sync_api import sync_playwright
from scipy import ndimage

from xtra_timm import PartPredictor
from xtra_timm.app.project import MODEL
from xtra_timm.app.session import open_session
from xtra_timm.evaluation import read_dataset
from xtra_timm.outputs import gallery
from xtra_timm.outputs.folder import ResultFolder
from xtra_timm.outputs.stored import open_results

CLICKS, PICTURES, TIMED_CLICKS = 60, 3, 20


def largest_error(true: np.ndarray, found: np.ndarray) -> tuple[int, list[float]]:
    """The true part of the largest connected error, and its deepest place as fractions of the sides."""
    pieces = [(part, ndimage.label(ndimage.binary_erosion((true == part) & (found != part)))[0]) for part in range(6)]
    areas = [np.bincount(numbers.ravel(), minlength=2)[1:] for _, numbers in pieces]
    part, numbers = pieces[worst := int(np.argmax([each.max() for each in areas]))]
    depth = ndimage.distance_transform_edt(np.pad(numbers == areas[worst].argmax() + 1, 1))[1:-1, 1:-1]
    y, x = np.unravel_index(depth.argmax(), depth.shape)
    return part, [(x + 0.5) / true.shape[1], (y + 0.5) / true.shape[0]]


def taught_by_clicks(samples: Sequence[Any], names: Sequence[str], scratch: Path) -> Path:
    """The pictures take turns."""
    (scratch / "in").mkdir()
    for index, sample in enumerate(samples):
        shutil.copy(sample.path, scratch / "in" / f"{index}.jpg")
    session = open_session(scratch / "in", scratch / "project", model=BASE, size=448, device="cpu")
    for name in names[1:]:
        session.project.name_part(name)
    for click in range(CLICKS):
        index = click % len(samples)
        session.parts(index, small=True)  # which brings the lesson up to date
        true, found = (
            samples[index].load_mask(),
            Image.fromarray(session.lesson.labels(scratch / "in" / f"{index}.jpg")),
        )
        part, place = largest_error(true, np.asarray(found.resize(true.shape[::-1], Image.Resampling.NEAREST)))
        session.project.add_mark(index, session.project.names[part], [place])
    session.save()
    return scratch / "project" / MODEL


def mean_iou(model: Any, data: Any, cache: Path) -> float:
    predictor = PartPredictor(model, cache=cache)
    order = np.array([0, *map(data.part_names.index, predictor.legend.names[1:])])
    return scores((each.mask, order[predictor(each.picture).labels]) for each in (s.load() for s in data.test))["miou"]


def waiting(samples: Sequence[Any], count: int, scratch: Path) -> dict[str, float]:
    """The real command, with nothing cached. The clicks come while it reads other pictures ahead."""
    (scratch / "in").mkdir()
    for index in range(count):
        shutil.copy(samples[index % len(samples)].path, scratch / "in" / f"{index:04}.jpg")
    command = [sys.executable, "-m", "xtra_timm", "label", scratch / "in", "-o", scratch / "project", "--no-browser"]
    start, env = time.perf_counter(), os.environ | {"XTRA_CACHE": str(scratch / "cache")}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as server:
        address = server.stdout.readline().strip()

        def ask(path: str, **change: Any) -> bytes:
            return urllib.request.urlopen(address + path, json.dumps(change).encode() if change else None).read()

        ask(""), ask("photo/0"), ask("marks/0")
        found = {"seconds to mark": time.perf_counter() - start}
        ask("parts/0")
        found["seconds to its parts"] = time.perf_counter() - start
        true, times = samples[0].load_mask(), []
        for part in range(1, 6):
            ask("change", action="name", name=str(part))
        for y, x in np.random.RandomState(0).permutation(np.argwhere(true > 0))[:TIMED_CLICKS]:
            start = time.perf_counter()
            ask("change", action="mark", name=str(true[y, x]), places=[[x / true.shape[1], y / true.shape[0]]])
            ask("marks/0"), ask("parts/0")
            times.append(time.perf_counter() - start)
            time.sleep(0.5)
        found |= {"seconds for a click": np.median(times), "slowest click": max(times)}
        found["megabytes"] = int(Path(f"/proc/{server.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
        server.terminate()
    return found


def large_gallery(photos: Sequence[Path], count: int, scratch: Path) -> dict[str, float]:
    """A few real results, each listed under many names."""
    xtra_here("parts", *photos, "-o", scratch, "--model", SMALL, "--size", 224)
    folder = ResultFolder(open_results(scratch))
    real = list(map(folder.result_of, folder.with_results()))
    results = [dataclasses.replace(real[i % len(real)], name=f"{i:05}.jpg") for i in range(count)]
    gallery.write_gallery(scratch / "large.html", results, scratch, "Large", [], {})
    with sync_playwright() as playwright:
        page, found = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), {}
        steps = {
            "seconds to open": lambda: page.goto((scratch / "large.html").as_uri()),
            "seconds to sort": lambda: page.select_option("#order", "unsure"),
            "seconds to filter": lambda: page.fill("#file", "99"),
        }
        for name, step in steps.items():
            start = time.perf_counter()
            step()
            page.wait_for_selector("figure:nth-child(8) canvas[data-drawn]")
            found[name] = time.perf_counter() - start
    return found | {"megabytes": (scratch / "large.html").stat().st_size / 1e6}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--only", choices=("clicks", "times"))
    args = parser.parse_args()
    results, data = Results("label", args.fresh), read_dataset(args.data / "beetles")
    torch.set_grad_enabled(False)
    for draw in range(3 * (args.only != "times")):
        if results.lacks(key := f"draw {draw}"):
            chosen = [data.train[i] for i in np.random.RandomState(draw).permutation(len(data.train))[:PICTURES]]
            with tempfile.TemporaryDirectory() as scratch:
                by_clicks = mean_iou(taught_by_clicks(chosen, data.part_names, Path(scratch)), data, args.cache)
            by_masks = teach(timm.create_model(BASE, pretrained=True).eval(), chosen, data.part_names)
            results[key] = {"clicks": by_clicks, "masks": mean_iou(by_masks, data, args.cache)}
    jobs = {f"{count} pictures": (waiting, data.train, count) for count in (100, 1000)}
    jobs["a gallery of 10,000"] = large_gallery, paths(data.train[:10]), 10_000
    for key, (job, inputs, count) in jobs.items():
        if args.only != "clicks" and results.lacks(key):
            with tempfile.TemporaryDirectory() as scratch:
                results[key] = job(inputs, count, Path(scratch))
