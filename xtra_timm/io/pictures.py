"""The one path from a file to an upright 8-bit sRGB picture."""

import contextlib
import functools
import hashlib
import io
import os
import threading
import warnings
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from ..errors import UnreadablePicture, first_line

MAX_PIXELS = 150_000_000
# Pillow knows more formats, but some of them run other programs or match files that are not pictures.
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "AVIF", "BMP", "GIF", "PPM", "JPEG2000", "HEIF")
HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"mif1", b"msf1")
TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Source = str | os.PathLike[str] | IO[bytes] | Image.Image
_warnings_lock = threading.Lock()


@functools.cache
def _formats() -> tuple[str, ...]:
    with contextlib.suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    return tuple(name for name in FORMATS if name in Image.OPEN)


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadablePicture(f"{width} x {height} pixels is over the limit of {MAX_PIXELS // 10**6} megapixels")
    if width * height == 0:
        raise UnreadablePicture("it has no pixels")


def open_header(file: IO[bytes]) -> Image.Image:
    """Read a picture's header."""
    head = file.read(12)
    file.seek(0)
    try:
        with _warnings_lock, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of sizes that are within our limit
            image = Image.open(file, formats=_formats())
    except Image.DecompressionBombError:
        raise UnreadablePicture(f"it is over the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except UnidentifiedImageError:
        if head[:4] in (b"II*\0", b"MM\0*"):
            return _open_deep_tiff(file)
        if head[8:] in HEIC_BRANDS and "HEIF" not in _formats():
            raise UnreadablePicture('HEIC needs an extra; in the checkout, run: pip install ".[heic]"') from None
        raise UnreadablePicture("it is not a picture in a known format" if head else "it is empty") from None
    _check_size(*image.size)
    return image


def _open_deep_tiff(file: IO[bytes]) -> Image.Image:
    """Pillow has no mode for colour TIFFs of floats or 32-bit integers."""
    import tifffile

    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        _check_size(page.imagewidth, page.imagelength)
        if page.samplesperpixel > 4:
            raise UnreadablePicture(f"it has {page.samplesperpixel} channels; a picture has at most 4")
        values = page.asarray()
        image = Image.fromarray(_to_bytes(np.moveaxis(values, 0, -1) if page.axes == "SYX" else values))
        image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    return image


def _to_bytes(values: np.ndarray) -> np.ndarray:
    """Scale deep samples to 0-255. Files do not say where white is, so it is judged from the largest value."""
    whites = (2, 255, 65535) if values.dtype.kind == "f" else (255, 1023, 4095, 65535)
    values = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0.0, neginf=0.0)
    low, high = float(values.min()), float(values.max())
    white = next((level for level in whites if high <= level), high)
    white = 1 if white == 2 else white  # rendered and resampled floats overshoot 1 a little
    if low < -0.1 * white:
        values -= low
        white = max(high - low, 1e-12)
    values *= 255 / white
    return values.round(out=values).clip(0, 255, out=values).astype(np.uint8)


def _to_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    alpha = None
    if image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image)
        if "transparency" in image.info:
            alpha = Image.fromarray(values != image.info["transparency"])
        image = Image.fromarray(_to_bytes(values))
    elif image.has_transparency_data:
        grey = image.mode in ("1", "L", "LA", "La")
        image = image.convert("LA" if grey else "RGBA")
        alpha = image.getchannel("A")
        image = image.convert("L" if grey else "RGB")
    elif image.mode not in ("L", "RGB", "CMYK"):
        image = image.convert("RGB")
    if profile:
        # Viewers ignore a broken profile too.
        with contextlib.suppress(ImageCms.PyCMSError, OSError):
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image  # type: ignore[arg-type]
    image = image.convert("RGB")
    if alpha is not None:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    image.info = {}
    return image


def orientation_of(image: Image.Image) -> int:
    try:
        value: Any = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # damaged metadata does not spoil the pixels
        return 1
    return value if value in TO_UPRIGHT else 1


def turn_upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(TO_UPRIGHT[orientation]) if orientation in TO_UPRIGHT else image


class Header(NamedTuple):
    size: tuple[int, int]  # width and height when upright
    orientation: int

    @property
    def stored_size(self) -> tuple[int, int]:
        return self.size[::-1] if self.orientation >= 5 else self.size


def _unreadable(name: object, error: Exception) -> UnreadablePicture:
    reason = getattr(error, "strerror", None) or first_line(error)
    return UnreadablePicture(f"Cannot read {name}: {reason}.")


def read_header(path: os.PathLike[str]) -> Header:
    """A picture's size and EXIF orientation, mostly without decoding it."""
    try:
        with open(path, "rb") as file:
            image = open_header(file)
            orientation = orientation_of(image)
    except Exception as error:
        raise _unreadable(path, error) from error
    sideways = orientation >= 5 and image.format != "TIFF"  # Pillow gives a TIFF's size upright
    return Header(image.size[::-1] if sideways else image.size, orientation)


def load_picture(source: Source) -> Image.Image:
    """An upright RGB picture in sRGB, with transparency laid on white. Of an animation, the first frame."""
    name = source if isinstance(source, str | os.PathLike) else "the picture"
    try:
        with contextlib.ExitStack() as stack:
            if isinstance(source, Image.Image):
                _check_size(*source.size)
                image = source
            elif isinstance(source, str | os.PathLike):
                image = open_header(stack.enter_context(open(source, "rb")))
            elif hasattr(source, "read"):
                image = open_header(source)
            else:
                raise UnreadablePicture(f"expected a path or a PIL image, not {type(source).__name__}")
            image.load()  # Pillow turns a TIFF upright as it loads, and drops the tag
            return turn_upright(_to_srgb(image), orientation_of(image))
    except MemoryError:
        raise UnreadablePicture(f"Cannot read {name}: there is not enough memory for it.") from None
    except Exception as error:  # decoders report damage with exceptions of every type
        raise _unreadable(name, error) from error


def content_hash(path: os.PathLike[str]) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UnreadablePicture(f"Cannot read {path}: {error.strerror}.") from error


def looks_like_picture(path: os.PathLike[str]) -> bool:
    """Whether a file starts as a picture does, whatever its name."""
    try:
        with open(path, "rb") as file:
            head = file.read(16)
    except OSError:
        return False
    if head[:2] == b"BM":  # so does some text; a bitmap's header goes on with zeros
        return head[6:10] == bytes(4)
    signatures = (b"\xff\xd8\xff", b"\x89PNG", b"II*\0", b"MM\0*", b"GIF87a", b"GIF89a")
    return head.startswith(signatures) or head[8:12] in (b"WEBP", b"avif", *HEIC_BRANDS)


def cut(picture: Image.Image, box: tuple[int, int, int, int]) -> Image.Image:
    """As `picture.crop`, which warns of sizes that are within our limit."""
    return picture.resize((box[2] - box[0], box[3] - box[1]), Image.Resampling.NEAREST, box)
