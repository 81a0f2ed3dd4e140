"""The overlay video: drawing a frame, encoding a stretch of frames, and joining the stretches."""

import io
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..errors import require
from ..parts.colours import draw_landmarks, label_image, mark_objects
from ..parts.grids import resized, shrunk_size
from ..parts.result import Parts

SIDE = 1280  # pixels
TICK = Fraction(1, 90_000)  # seconds


def drawn(parts: Parts) -> Image.Image:
    """As `Parts.overlay`, but the scene keeps its colours. Its sides are even, as browsers need."""
    assert isinstance(parts.picture, Image.Image)
    width, height = size = tuple(max(2, side - side % 2) for side in shrunk_size(parts.size, SIDE))
    shown = parts.picture.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2.0)
    indices, objects = (
        each if size == parts.size else resized(each, shown.size) for each in (parts.indices, parts.object_labels)
    )
    if (box := Image.fromarray(objects).getbbox()) is not None:
        room = max(size) // 20  # for the numbers
        left, top, right, bottom = box = tuple(np.clip(np.add(box, (-room, -room, room, room)), 0, size * 2).tolist())
        piece, objects = shown.crop(box), objects[top:bottom, left:right]
        colours = label_image(indices[top:bottom, left:right], parts.legend.colours).convert("RGB")
        piece.paste(Image.blend(piece.convert("L").convert("RGB"), colours, 0.4), mask=Image.fromarray(objects > 0))
        mark_objects(piece, objects, {number: str(number) for number in range(256)}, max(12, max(size) // 50))
        shown.paste(piece, box)
    draw_landmarks(shown, parts.landmarks.values(), parts.size, with_names=False)
    return shown


class Stretch:
    """Some frames as an mp4 in memory. Its times start at 0."""

    def __init__(self, start: float) -> None:
        self.av, self.start, self.content, self.last = require("av", "video"), start, io.BytesIO(), -1
        self.container = self.av.open(self.content, "w", format="mp4")
        # Without frames that look ahead, stretches can be joined as they are.
        self.stream: Any = self.container.add_stream("libx264", 30, options={"preset": "superfast", "bf": "0"})
        self.stream.pix_fmt, self.stream.time_base, self.stream.codec_context.time_base = "yuv420p", TICK, TICK

    def add(self, picture: Image.Image, time: float) -> None:
        if self.last < 0:
            self.stream.width, self.stream.height = picture.size
        frame = self.av.VideoFrame.from_ndarray(np.asarray(picture), "rgb24")
        self.last = max(self.last + 1, round((time - self.start) / TICK))
        frame.pts, frame.time_base = self.last, TICK
        self.container.mux(self.stream.encode(frame))

    def finish(self) -> bytes:
        self.container.mux(self.stream.encode())
        self.container.close()
        return self.content.getvalue()


def join(path: Path, stretches: Iterable[tuple[float, bytes]]) -> None:
    """From the start and the content of each."""
    av, stream, last = require("av", "video"), None, -1
    with av.open(str(path.absolute()), "w", format="mp4", options={"movflags": "faststart"}) as joined:
        for start, content in stretches:
            with av.open(io.BytesIO(content)) as stretch:
                stream = stream or joined.add_stream_from_template(stretch.streams.video[0])
                for packet in stretch.demux():
                    if packet.pts is not None:
                        last = packet.pts = packet.dts = max(last + 1, packet.pts + round(start / packet.time_base))
                        packet.stream = stream
                        joined.mux(packet)
