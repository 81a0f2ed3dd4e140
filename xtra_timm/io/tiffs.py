"""TIFF files: which page is the picture, and the samples that Pillow would misread."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from PIL import Image

from ..errors import UnreadablePicture

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # the last two are BigTIFF's
IS_RAW = "it is a camera's raw file; develop it, and save it as JPEG or TIFF"
# Values of the tag PhotometricInterpretation.
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, PALETTE, CMYK = 0, 1, 2, 3, 5
SENSOR_DATA = (32803, 34892)
# Values of the tag ExtraSamples.
PREMULTIPLIED, STRAIGHT_ALPHA = 1, 2

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # it would print its doubts about metadata


def to_bytes(values: np.ndarray, white: float | None = None) -> np.ndarray:
    """Scale deep samples to 0-255. Unless `white` is known, it is judged from the largest value."""
    if values.dtype.kind == "f":
        whites = [2, 255, 65535]
    else:
        top = np.iinfo(values.dtype).max
        whites = [min(level, top) for level in (255, 1023, 4095, 65535)]
    values = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0.0, neginf=0.0)
    low, high = float(values.min()), float(values.max())
    if white is None:
        white = next((level for level in whites if high <= level), high)
        white = 1 if white == 2 else white  # rendered and resampled floats overshoot 1 a little
    if low < -0.1 * white:
        values -= low
        white = max(high - low, 1e-12)
    values *= 255 / white
    return values.round(out=values).clip(0, 255, out=values).astype(np.uint8)


def _main_page(tiff: Any, head: bytes) -> Any:
    """The first that is no thumbnail. A raw file shows only a preview there, or its sensor's bare counts."""
    first = tiff.pages.first
    below = list(first.pages or ())
    is_canon = head[8:10] == b"CR"
    if is_canon or first.is_dng or any(page.photometric in SENSOR_DATA for page in (first, *below)):
        raise UnreadablePicture(IS_RAW)
    if any(page.imagewidth > first.imagewidth for page in below):
        raise UnreadablePicture(IS_RAW)
    page = next((page for page in tiff.pages if not page.is_reduced), first)
    if page.photometric in SENSOR_DATA or (page.is_reduced and below):
        raise UnreadablePicture(IS_RAW)
    return page


class Tiff:
    """The picture in an open file. Its pixels are decoded only when they are asked for.

    Attributes:
        size: The width and height as stored.
        orientation: As in EXIF.
        planes: How many pictures the file holds, of which this is the first.
    """

    def __init__(self, tiff: Any, head: bytes) -> None:
        self._tiff = tiff
        self._page = page = _main_page(tiff, head)
        self.size = page.imagewidth, page.imagelength
        self.orientation = int(page.tags.valueof("Orientation", 1))
        self._channel_pages, self.planes = self._layout()

    def _layout(self) -> tuple[list[Any], int]:
        """The pages of one picture, as microscopes keep each channel in its own; and the count of pictures."""
        tiff, page = self._tiff, self._page
        if not (tiff.is_imagej or tiff.is_ome or tiff.is_shaped) or page.index > 0 or len(tiff.pages) == 1:
            return [page], max(1, sum(not (other.is_reduced or other.is_mask) for other in tiff.pages))
        series = tiff.series[0]
        axes = [axis for axis in series.axes if axis not in "YXS"]
        lengths = [length for axis, length in zip(series.axes, series.shape) if axis not in "YXS"]
        count = max(math.prod(lengths), sum(not each.keyframe.is_reduced for each in tiff.series))
        channels = dict(zip(axes, lengths)).get("C")
        if channels not in (2, 3) or page.samplesperpixel > 1:
            return [page], count
        step = math.prod(lengths[axes.index("C") + 1 :])
        return [series[channel * step] for channel in range(channels)], count // channels

    @property
    def is_plain(self) -> bool:
        """Whether it is the first page, and has at most 8 bits to a sample. Pillow reads those rightly."""
        page = self._page
        is_shallow = np.max(page.bitspersample) <= 8 and page.sampleformat == 1
        in_planes = page.samplesperpixel > 1 and (page.planarconfig == 2 or page.photometric == BLACK_IS_ZERO)
        is_one_page = page.index == 0 and len(self._channel_pages) == 1
        return is_shallow and is_one_page and not (in_planes and page.photometric <= CMYK) and not self._is_motorola_big

    @property
    def _is_motorola_big(self) -> bool:
        """Pillow takes a big-endian BigTIFF for an ordinary TIFF."""
        return self._tiff.is_bigtiff and self._tiff.byteorder == ">"

    def samples(self) -> np.ndarray:
        """`[H, W, C]`, as stored."""
        page = self._page
        if page.samplesperpixel > 4 + (page.photometric == CMYK):
            raise UnreadablePicture(f"it has {page.samplesperpixel} channels; a picture has at most 4")
        if page.dtype is None or page.dtype.kind == "c" or page.imagedepth > 1:
            raise UnreadablePicture("its samples are not those of a picture")
        pages = [each.asarray().reshape(page.shaped)[:, 0] for each in self._channel_pages]  # [planes, H, W, samples]
        channels = [plane for planes in pages for plane in planes]
        return channels[0] if len(channels) == 1 else np.concatenate(channels, axis=2)

    def _white(self, values: np.ndarray) -> float | None:
        """The value of full strength, where the file tells it. Cameras often fill only 10 or 12 of 16 bits."""
        page = self._page
        if values.dtype.kind not in "ub":
            return None
        bits = int(np.max(page.bitspersample))
        if bits > 16:
            return 2**bits - 1 if values.max() >= 2 ** (bits - 8) else None
        return None if bits == 16 and page.photometric == BLACK_IS_ZERO else 2**bits - 1

    def _mixed(self, channels: np.ndarray) -> np.ndarray:
        """RGB from a microscope's channels. They are red, green and blue, unless ImageJ has noted their colours."""
        count = channels.shape[2]
        tables = (self._tiff.imagej_metadata or {}).get("LUTs", [])
        colours = np.array([table[:, -1] / 255 for table in tables]) if len(tables) == count else np.eye(count, 3)
        return (channels @ colours.astype(np.float32)).round().clip(0, 255).astype(np.uint8)

    def _colours(self, values: np.ndarray) -> Image.Image:
        """From `[H, W, C]` without alpha."""
        page = self._page
        if page.photometric == PALETTE:
            return Image.fromarray(to_bytes(page.colormap.T)[values[..., 0].astype(np.intp)])
        if len(self._channel_pages) > 1:
            return Image.fromarray(self._mixed(to_bytes(values, self._white(values))))
        if page.photometric == CMYK:
            inks = to_bytes(values[..., :4], self._white(values))
            return Image.frombytes("CMYK", self.size, inks.tobytes())
        is_jpeg = page.compression == 7 and page.planarconfig == 1  # whose decoder gives RGB
        if page.photometric not in (WHITE_IS_ZERO, BLACK_IS_ZERO, RGB) and not (is_jpeg and page.photometric == 6):
            raise UnreadablePicture(f"its colours are {getattr(page.photometric, 'name', 'unknown')}; save it as RGB")
        values = values[..., :3] if values.shape[2] >= 3 else values[..., 0]
        light = to_bytes(values, self._white(values))
        return Image.fromarray(255 - light if page.photometric == WHITE_IS_ZERO else light)

    def picture(self) -> tuple[Image.Image, Image.Image | None]:
        """The stored pixels in 8 bits, with their colour profile; and their opacity, if they have one."""
        values, alpha = self.samples(), None
        extra = self._page.extrasamples[-1:]
        if extra in ((PREMULTIPLIED,), (STRAIGHT_ALPHA,)):
            values, opacity = values[..., :-1], values[..., -1]
            alpha = to_bytes(opacity, self._white(opacity))
        image = self._colours(values)
        if alpha is not None and extra == (PREMULTIPLIED,):
            share = np.maximum(alpha, 1).reshape(*alpha.shape, 1) / np.float32(255)
            straight = to_bytes(np.atleast_3d(np.asarray(image)) / share, 255)
            image = Image.frombytes(image.mode, self.size, straight.tobytes())
        image.info["icc_profile"] = self._page.tags.valueof("InterColorProfile")
        return image, None if alpha is None else Image.fromarray(alpha)


@contextmanager
def open_tiff(file: IO[bytes]) -> Iterator[Tiff | None]:
    """None if the file is no TIFF. It stays open."""
    file.seek(0)
    head = file.read(12)
    file.seek(0)
    if not head.startswith(SIGNATURES):
        yield None
        return
    import tifffile  # here, so that importing the package does not wait for it

    with tifffile.TiffFile(file, name="picture.tif") as tiff:
        if not tiff.pages:
            raise UnreadablePicture("it is cut off or damaged")
        yield Tiff(tiff, head)
