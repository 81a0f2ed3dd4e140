"""`xtra track` with the small model, on the flies, the mouse and DAVIS 2016's validation clips."""

import csv
import itertools
import resource
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from common import SMALL, Results, arguments, cpu_seconds, xtra, xtra_here
from PIL import Image, ImageChops
from scipy import ndimage

from xtra_timm import PartPredictor, track
from xtra_timm.landmarks.views import View
from xtra_timm.video.arena import Arena, sample
from xtra_timm.video.reading import Frame, Video
from xtra_timm.video.tracker import Tracker

FLY = 36  # pixels: half a fly's length
STEADY_FRAMES = 100
SHIFTS = range(300, 2000, 200)  # frames between the copies. The method was chosen on other shifts
NEAR, APART = 35, 110  # pixels between two mice's centres, at which they cross and at which they are apart


def points_in(path: Path, columns: int) -> np.ndarray:
    """`[frames, 2, landmarks]`, from DeepLabCut's layout."""
    values = np.genfromtxt(path, delimiter=",", skip_header=4)[:, 1:]
    values = values.reshape(len(values), 2, -1, columns)
    return values[..., 0] + 1j * values[..., 1]


def centres_in(path: Path, frames: int) -> np.ndarray:
    centres = np.full((frames, 2), np.nan, complex)
    with path.open() as file:
        for row in csv.DictReader(file):
            if not row["part"]:
                centres[int(row["frame"]), int(row["object"]) - 1] = float(row["centre_x"]) + 1j * float(
                    row["centre_y"]
                )
    return centres


def flies_taught(root: Path) -> dict[str, float]:
    true, plain = points_in(root / "tracks.csv", 2), timm.create_model(SMALL, pretrained=True).eval()
    with tempfile.TemporaryDirectory() as scratch, torch.inference_mode():
        xtra_here("fit", root / "labeled-data", "--landmarks", root / "labeled-data", "-o", f"{scratch}/model")
        words = "track", root / "video.mp4", "-o", f"{scratch}/out", "--model", f"{scratch}/model", "--count", 2
        passes = [cpu_seconds(lambda: plain(torch.zeros(1, 3, 336, 336))) for _ in range(10)]
        seconds = cpu_seconds(lambda: xtra_here(*words)) / len(true)
        passes += [cpu_seconds(lambda: plain(torch.zeros(1, 3, 336, 336))) for _ in range(10)]
        found = points_in(Path(scratch, "out", "video.landmarks.csv"), 3)
    gaps = np.stack([abs(each - true) for each in (found, found[:, ::-1])])
    orders = np.nan_to_num(np.nanmean(gaps, axis=(2, 3)), nan=1e9).argmin(axis=0)
    errors = gaps[orders[0], np.arange(len(true)) % 50 > 0]
    scores = {"swaps": int(np.count_nonzero(np.diff(orders))), "lost": int(np.isnan(found).any(axis=2).sum())}
    scores |= {"mean error": np.nanmean(errors), "median error": np.nanmedian(errors)}
    return scores | {"seconds": seconds, "plain passes": seconds / np.median(passes)}


def flies_shipped(root: Path) -> dict[str, float]:
    thoraxes = points_in(root / "tracks.csv", 2)[:, :, 1]
    with tempfile.TemporaryDirectory() as scratch:
        xtra_here("track", root / "video.mp4", "-o", scratch, "--count", 2)
        centres = centres_in(Path(scratch, "video.objects.csv"), len(thoraxes))
    return {
        "per cent right": max(
            100 * (abs(each - thoraxes) < FLY).all(axis=1).mean() for each in (centres, centres[:, ::-1])
        )
    }


def flicker(frames: list[Any]) -> float:
    """Per cent of the largest object's pixels whose part changes, once its centre and its axis are aligned."""
    views, changes, axis = [], [], 1
    for parts in frames:
        own = parts.object_labels == 1 + np.bincount(parts.object_labels.ravel(), minlength=2)[1:].argmax()
        own = ndimage.binary_opening(own, iterations=3)  # without the tail
        if own.any():
            points = np.argwhere(own) @ [1j, 1]
            axis *= np.exp(0.5j * np.angle(((points - points.mean()) ** 2).mean() / axis**2))
            grid = (view := View(points.mean(), axis, 200, 200)).to_picture(view.grid())
            views.append(ndimage.map_coordinates(parts.labels * own, [grid.imag, grid.real], order=0))
    for before, after in itertools.pairwise(views):
        changes += (before != after)[(before > 0) & (after > 0)].tolist()
    return 100 * np.mean(changes)


def mouse(root: Path) -> dict[str, float]:
    predictor, counts, first = PartPredictor(SMALL), [], []
    for parts in track(root / "video.mp4", predictor):
        counts.append(len(np.unique(parts.object_labels)) - 1)
        first += [parts] * (len(first) < STEADY_FRAMES)
    scores = {"per cent with one object": 100 * np.mean(np.equal(counts, 1)), "flicker": flicker(first)}
    return scores | {"flicker of xtra parts": flicker([predictor(parts.picture) for parts in first])}


def memory(root: Path) -> dict[str, float]:
    """The most MB that the command holds, for 117 frames and for ten times as many."""
    found = {}
    for every in (20, 2):
        with tempfile.TemporaryDirectory() as scratch:
            xtra("track", root / "video.mp4", "-o", scratch, "--every", every)
        found[f"every {every}"] = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000
    return found


def centre_of(picture: Image.Image) -> complex:
    dark = ndimage.binary_opening(np.asarray(picture.reduce(4)) < 50, iterations=2)
    pieces = ndimage.label(dark)[0]
    largest = pieces == 1 + np.bincount(pieces.ravel(), minlength=2)[1:].argmax()
    return 4 * complex(*ndimage.center_of_mass(largest)[::-1])


def meetings(centres: np.ndarray, shifts: Sequence[int]) -> Iterator[np.ndarray]:
    """The pairs of frames `[n, 2]` of each crossing, from when the mice are apart until they are so again."""
    for shift in shifts:
        gaps = abs(centres[:-shift] - centres[shift:])
        for start, stop in itertools.pairwise(np.flatnonzero(gaps > APART)):
            if gaps[start:stop].min() < NEAR:
                yield np.arange(max(0, start - 5), stop + 1)[:, None] + [0, shift]


def crossings(root: Path) -> dict[str, float]:
    """Each frame is the darker of two. A crossing is kept if the mice have the same numbers after it as before."""
    video, predictor, kept = Video(root / "video.mp4"), PartPredictor(SMALL, precision="int8"), []
    frames = [frame.load().convert("L") for frame in video]
    centres, samples = np.array(list(map(centre_of, frames))), sample(video)[0]
    for pairs in meetings(centres, SHIFTS):
        tracker, numbers = Tracker(predictor, Arena.of(samples, 1), 2), []
        for pair in pairs:
            both = ImageChops.darker(*(frames[i] for i in pair)).convert("RGB")
            objects = tracker(Frame(0, None, both.copy)).object_labels
            numbers.append([int(objects[round(at.imag), round(at.real)]) for at in centres[pair]])
        kept.append(numbers[5] == numbers[-1] and sorted(numbers[-1]) == [1, 2])
    return {"crossings": len(kept), "kept": int(sum(kept))}


def davis(root: Path) -> dict[str, float]:
    """Without each clip's first frame."""
    predictor, scores = PartPredictor(SMALL), {}
    for clip in sorted((root / "JPEGImages" / "480p").iterdir()):
        files = sorted((root / "Annotations" / "480p" / clip.name).iterdir())
        masks = [np.asarray(Image.open(file).convert("L")) > 0 for file in files]
        found = (parts.object_labels > 0 for parts in track(clip, predictor, objects=masks[:1]))
        overlaps = [
            (own & mask).sum() / union if (union := (own | mask).sum()) else 1 for own, mask in zip(found, masks)
        ]
        scores[clip.name] = 100 * np.mean(overlaps[1:])
    return {"mean IoU": np.mean(list(scores.values()))} | scores


if __name__ == "__main__":
    jobs = {"flies, taught": (flies_taught, "flies"), "flies, shipped": (flies_shipped, "flies")}
    jobs |= {"mouse": (mouse, "mouse"), "crossings": (crossings, "mouse"), "memory": (memory, "mouse")}
    parser = arguments(__doc__)
    parser.add_argument("--davis", type=Path, help="the folder that holds JPEGImages/ and Annotations/")
    parser.add_argument("--only", nargs="*", choices=jobs, default=list(jobs))
    args = parser.parse_args()
    results = Results("video", args.fresh)
    for name in filter(results.lacks, args.only):
        results[name] = jobs[name][0](args.data / jobs[name][1])
    if args.davis and results.lacks("DAVIS"):
        results["DAVIS"] = davis(args.davis)
