"""The frames of a video that are most worth labelling."""

from pathlib import Path

import numpy as np
from PIL import Image

from ..io.files import atomic_file
from ..io.manifest import Manifest
from ..io.progress import progress
from .job import MAX_STEM, summaries
from .reading import Video

CHOSEN, COMPARED, SIDE = 20, 200, 64  # up to twice as many frames are compared, at so many pixels


def most_unlike(video: Video) -> list[int]:
    """The first frame, and then always the one that is least like any before it."""
    small, step = dict[int, np.ndarray](), 1
    for frame in progress(video, f"Reading {video.path.name}"):
        if frame.number % step == 0:
            small[frame.number] = np.asarray(frame.load().resize((SIDE, SIDE), Image.Resampling.BOX)).ravel()
            if len(small) == 2 * COMPARED:
                small, step = dict(list(small.items())[::2]), 2 * step
    numbers, pixels = list(small), np.array(list(small.values()), np.float32)
    chosen, gaps = list[int](), np.full(len(pixels), np.inf)
    while len(chosen) < CHOSEN and gaps.max() > 0:
        chosen.append(numbers[best := int(gaps.argmax())])
        gaps = np.minimum(gaps, np.square(pixels - pixels[best]).sum(axis=1))
    return chosen


def doubted(video: Video, tracks: Path) -> list[int]:
    """The middles of the longest moments that `xtra track` has noted in a folder."""
    own = (summary for sha256, summary in summaries(Manifest(tracks)) if sha256 == video.sha256)
    moments = sorted((each for summary in own for each in summary["moments"]), key=lambda m: m["first"] - m["last"])
    return list(dict.fromkeys((each["first"] + each["last"]) // 2 for each in moments))[:CHOSEN]


def write_frames(video: Video, folder: Path, tracks: Path) -> list[Path]:
    """Add the frames to label to a folder that may have some, and return those that tracking has doubted."""
    folder = folder / f"{video.path.stem.lstrip('.')[:MAX_STEM]}-{video.sha256[:8]}"
    first = doubted(video, tracks)
    paths = {
        number: folder / f"img{number:06}.png" for number in (*first, *([] if folder.exists() else most_unlike(video)))
    }
    missing = {number for number, path in paths.items() if not path.exists()}
    for frame in video if missing else ():
        if frame.number in missing:
            with atomic_file(paths[frame.number]) as path:
                frame.load().save(path, "PNG", compress_level=3)
    return [paths[number] for number in first]
