"""The one path from a file to an upright 8-bit sRGB picture."""

import contextlib
import functools
import hashlib
import io
import os
import threading
import warnings
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from ..errors import UnreadablePicture, first_line
from .progress import say
from .tiffs import IS_RAW, SIGNATURES, Tiff, open_tiff, to_bytes

MAX_PIXELS = 150_000_000
# Pillow knows more formats, but some of them run other programs or match files that are not pictures.
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "AVIF", "BMP", "GIF", "PPM", "JPEG2000", "HEIF")
HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"mif1", b"msf1")
RAW_EXTENSIONS = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".gpr", ".iiq", ".k25", ".kdc", ".mef"),
    *(".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"),
)
VIDEO_EXTENSIONS = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv", ".h264")
TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

PictureSource = str | os.PathLike[str] | IO[bytes] | Image.Image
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


def is_raw(name: object) -> bool:
    """Whether a file is named as cameras name their raw files."""
    return str(name).lower().endswith(RAW_EXTENSIONS)


def open_header(file: IO[bytes]) -> Image.Image:
    """Read a picture's header with Pillow."""
    file.seek(0)
    head = file.read(12)
    file.seek(0)
    try:
        with _warnings_lock, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of sizes that are within our limit
            image = Image.open(file, formats=_formats())
    except Image.DecompressionBombError:
        raise UnreadablePicture(f"it is over the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except UnidentifiedImageError:
        if head[8:] in HEIC_BRANDS and "HEIF" not in _formats():
            raise UnreadablePicture('HEIC needs an extra; in the checkout, run: pip install ".[heic]"') from None
        raise UnreadablePicture("it is not a picture in a known format" if head else "it is empty") from None
    _check_size(*image.size)
    return image


@functools.cache
def _note_stack(name: str, planes: int) -> None:
    """Once for each file, though a run may open it many times."""
    say(f"Warning: {name} is a stack of {planes} pictures, and only the first is read. Save each as a file.")


@contextlib.contextmanager
def opened(file: IO[bytes]) -> Iterator[Image.Image | Tiff]:
    """A picture whose pixels are not decoded yet, in the hands of the library that reads it rightly."""
    name = getattr(file, "name", None)
    if is_raw(name):
        raise UnreadablePicture(IS_RAW)
    with open_tiff(file) as tiff:
        if tiff is not None:
            _check_size(*tiff.size)
            if tiff.planes > 1:
                _note_stack(os.path.abspath(name) if isinstance(name, str) else "A TIFF", tiff.planes)
        yield open_header(file) if tiff is None or tiff.is_plain else tiff


def _to_srgb(image: Image.Image, alpha: Image.Image | None = None, is_borrowed: bool = False) -> Image.Image:
    """One that `is_borrowed` is left as it is. A JPEG of our own is not copied, as it may be large."""
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image)
        if "transparency" in image.info:
            alpha = Image.fromarray(values != image.info["transparency"])
        image = Image.fromarray(to_bytes(values))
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
    image = image.convert("RGB") if is_borrowed or image.format != "JPEG" or image.mode != "RGB" else image
    if alpha is not None:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    image.info = {}
    return image


def orientation_of(image: Image.Image | Tiff) -> int:
    if isinstance(image, Tiff):
        return image.orientation if image.orientation in TO_UPRIGHT else 1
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
        with open(path, "rb") as file, opened(file) as image:
            orientation = orientation_of(image)
    except Exception as error:
        raise _unreadable(path, error) from error
    is_turned = isinstance(image, Image.Image) and image.format == "TIFF"  # Pillow gives a TIFF's size upright
    sideways = orientation >= 5 and not is_turned
    return Header(image.size[::-1] if sideways else image.size, orientation)


def load_picture(source: PictureSource) -> Image.Image:
    """An upright RGB picture in sRGB, with transparency laid on white. Of several frames, the first."""
    name = source if isinstance(source, str | os.PathLike) else "the picture"
    try:
        with contextlib.ExitStack() as stack:
            image: Image.Image | Tiff
            if isinstance(source, Image.Image):
                _check_size(*source.size)
                image = source
            elif isinstance(source, str | os.PathLike):
                image = stack.enter_context(opened(stack.enter_context(open(source, "rb"))))
            elif hasattr(source, "read"):
                image = stack.enter_context(opened(source))
            else:
                raise UnreadablePicture(f"expected a path or a PIL image, not {type(source).__name__}")
            if isinstance(image, Tiff):
                return turn_upright(_to_srgb(*image.picture()), orientation_of(image))
            image.load()  # Pillow turns a TIFF upright as it loads, and drops the tag
            orientation = orientation_of(image)
            return turn_upright(_to_srgb(image, is_borrowed=image is source), orientation)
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
    signatures = (b"\xff\xd8\xff", b"\x89PNG", b"GIF87a", b"GIF89a", *SIGNATURES)
    return head.startswith(signatures) or head[8:12] in (b"WEBP", b"avif", *HEIC_BRANDS)


def cut(picture: Image.Image, box: tuple[int, int, int, int]) -> Image.Image:
    """As `picture.crop`, which warns of sizes that are within our limit."""
    return picture.resize((box[2] - box[0], box[3] - box[1]), Image.Resampling.NEAREST, box)
