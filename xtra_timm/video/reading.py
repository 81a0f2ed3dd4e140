"""The one path from a video, or a folder of frames, to upright RGB pictures."""

import math
import os
import re
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from ..errors import UnreadablePicture, XtraError, require
from ..io.discovery import photos_in
from ..io.manifest import digest
from ..io.pictures import MAX_PIXELS, content_hash, load_picture

USUAL_RATE = 25  # frames a second, at which frames without times are played
SLACK = 0.25  # seconds by which a whole file may end before its stated length


class Frame(NamedTuple):
    number: int  # from 0
    time: float | None  # in seconds since the first
    load: Callable[[], Image.Image]  # converting a frame costs more than decoding it

    @property
    def shown_at(self) -> float:
        return self.number / USUAL_RATE if self.time is None else self.time


def _as_counted(path: Path) -> list[Any]:
    """So that frame2 comes before frame10."""
    return [int(text) if place % 2 else text for place, text in enumerate(re.split(r"([0-9]+)", str(path)))]


def _upright(frame: Any, width: int, height: int) -> Image.Image:
    picture = Image.fromarray(frame.to_ndarray(width=width, height=height, format="rgb24"))
    return picture.rotate(90 * turns, expand=True) if (turns := round(frame.rotation / 90) % 4) else picture


class Video:
    """It can be read any number of times, and holds one frame at a time.

    Args:
        path: A video, or a folder of frames.
        fps: The frames in a second, for a folder, which has no times.

    Attributes:
        damage: Once it has been read to its end: why frames are missing, if any are.
    """

    def __init__(self, path: str | os.PathLike[str], fps: float | None = None) -> None:
        self.path, self.fps, self.damage = Path(path), fps, ""
        if not self.path.exists():
            raise XtraError(f"No such file or folder: {path}.")
        self.files = sorted(photos_in(self.path), key=_as_counted) if self.path.is_dir() else []
        if self.path.is_dir() and not self.files:
            raise XtraError(f"There are no frames in {path}. If it holds videos, name those.")

    @cached_property
    def sha256(self) -> str:
        return digest(list(map(content_hash, self.files))) if self.files else content_hash(self.path)

    @cached_property
    def first(self) -> Image.Image:
        return next(iter(self)).load()

    def __iter__(self) -> Iterator[Frame]:
        return self._from_files() if self.files else self._decoded()

    def _from_files(self) -> Iterator[Frame]:
        def load(path: Path) -> Image.Image:
            picture = load_picture(path)
            if path != self.files[0] and picture.size != self.first.size:
                raise UnreadablePicture(f"{path} has another size than the first frame, {self.files[0]}.")
            return picture

        for number, path in enumerate(self.files):
            yield Frame(number, number / self.fps if self.fps else None, partial(load, path))

    def _packets(self, av: Any, container: Any, stream: Any) -> Iterator[Any]:
        try:
            for packet in container.demux(stream):
                if packet.is_corrupt:
                    break
                yield from packet.decode()
            else:
                return
        except av.FFmpegError:
            pass
        self.damage = "is damaged"

    def _decoded(self) -> Iterator[Frame]:
        av = require("av", "video")
        try:
            # A playlist could name any address.
            container = av.open(str(self.path.absolute()), options={"protocol_whitelist": "file"})
        except av.FFmpegError as error:
            raise UnreadablePicture(
                f"Cannot read {self.path}: it is no video, or was cut off before its index was written."
            ) from error
        with container:
            if (stream := container.streams.best("video")) is None:
                raise UnreadablePicture(f"Cannot read {self.path}: it has no pictures.")
            width, height = round(stream.width * (stream.sample_aspect_ratio or 1)), stream.height
            if width * height > MAX_PIXELS:
                raise UnreadablePicture(f"Cannot read {self.path}: a frame is over {MAX_PIXELS // 10**6} megapixels.")
            gap, start, time, count, self.damage = 1 / float(stream.guessed_rate or USUAL_RATE), math.nan, 0.0, 0, ""
            for count, frame in enumerate(self._packets(av, container, stream), start=1):
                start = (frame.time or 0.0) if count == 1 else start
                time = (count - 1) * gap if frame.time is None else frame.time - start
                yield Frame(count - 1, time, partial(_upright, frame, width or frame.width, height or frame.height))
            stated = stream.duration and stream.duration * stream.time_base
            stated = stated or (len(container.streams) == 1 and (container.duration or 0) / av.time_base - start)
            if not count:
                raise UnreadablePicture(f"Cannot read {self.path}: none of its frames can be decoded.")
            if self.damage or (count != stream.frames and time + 2 * gap + SLACK < stated):
                self.damage = f"{self.path} is cut off or damaged after {count} frames, at {time:.2f} s."
