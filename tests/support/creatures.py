"""A drawn animal with known landmarks, in pictures and in videos."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image, ImageDraw

NAMES = ["snout", "left ear", "right ear", "tail"]
PLACES = np.array([48, 20 - 22j, 20 + 22j, -52])  # it looks to the right
GROUND = (215, 210, 200)


def _sprite():
    sprite = Image.new("RGBA", (512, 512))
    draw = ImageDraw.Draw(sprite)
    draw.polygon([(48, 256), (130, 226), (130, 286)], (170, 60, 40))
    draw.ellipse((100, 186, 350, 326), (70, 50, 40))
    for x in (150, 200, 250):
        draw.ellipse((x, 216, x + 20, 296), (120, 100, 30))
    draw.polygon([(310, 196), (448, 256), (310, 316)], (30, 30, 70))
    for y in (168, 344):
        draw.ellipse((306, y - 30, 366, y + 30), (20, 90, 40))
    return sprite


SPRITE = _sprite()


def scene(poses, size=(240, 200), scale=1.0):
    """From each animal's centre and its angle in degrees anticlockwise: the picture, and the points `[n, 4]`."""
    picture, side = Image.new("RGB", size, GROUND), round(64 * scale) * 2
    for centre, angle in poses:
        sprite = SPRITE.resize((side, side)).rotate(angle, Image.Resampling.BILINEAR)
        picture.paste(sprite, (round(centre.real) - side // 2, round(centre.imag) - side // 2), sprite)
    return picture, np.array([centre + scale * PLACES * np.exp(-1j * np.radians(angle)) for centre, angle in poses])


def write_video(path, pictures, times=None, pixels="yuv420p", rotation=0, options=None):
    """`times` are in milliseconds."""
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream("libx264", 25, options={"preset": "ultrafast", "crf": "12"})
        stream.width, stream.height = pictures[0].size
        stream.pix_fmt, stream.codec_context.time_base = pixels, Fraction(1, 1000)
        stream.codec_context.color_range = 2 if pixels == "gray" else 1
        if rotation:
            stream.set_display_rotation(rotation)
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_image(picture)
            frame.pts, frame.time_base = 40 * index if times is None else times[index], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
