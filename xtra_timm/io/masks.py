"""Mask files: one label for each pixel."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ..errors import XtraError, first_line
from .pictures import open_header, orientation_of, turn_upright

MASK_EXTENSIONS = (".png", ".tif", ".tiff", ".bmp", ".gif")
# Pillow stretches grey values of 2 and 4 bits to 0-255.
STRETCH = {"L;2": 85, "L;4": 17}
FLAT_SHARE = 0.75


def _raw_mode(image: Image.Image) -> str:
    """How the file stores its samples, in Pillow's words. Known only until it is loaded."""
    tiles = getattr(image, "tile", None)
    arguments = tiles[0].args if tiles else ""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _read_values(path: Path, colours: bool) -> np.ndarray:
    with path.open("rb") as file:
        image = open_header(file)
        raw_mode = _raw_mode(image)
        if image.format in ("JPEG", "MPO"):
            raise ValueError("it is a JPEG, which changes values; save masks as PNG")
        if ";16" in raw_mode and len(image.getbands()) > 1:
            raise ValueError("it has several channels of 16 bits; save it with one")
        image.load()
        values = np.asarray(turn_upright(image, orientation_of(image)))
    if values.ndim == 3:
        channels = values[..., :1] if image.mode in ("LA", "PA") else values[..., :3]
        if (channels == channels[..., :1]).all():
            values = channels[..., 0]
        elif colours:
            values = channels.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1])
        else:
            raise ValueError("it holds colours; expected one label for each pixel (a grey or palette PNG)")
    if values.dtype.kind == "f" and not (np.isfinite(values) & (values == values.round())).all():
        raise ValueError("it holds values that are not whole numbers")
    return values.astype(np.int32) // STRETCH.get(raw_mode[:3], 1)


def read_mask(path: Path, colours: bool = False) -> np.ndarray:
    """A mask file's own values `[H, W]`, at any bit depth, turned by its own EXIF orientation if it has one.

    Args:
        path: A grey or palette picture. A palette gives its indices.
        colours: Take a colour picture too, and give each pixel as 0xRRGGBB. One that is all grey gives its grey values.
    """
    try:
        return _read_values(path, colours)
    except MemoryError:
        raise XtraError(f"Cannot read the annotation {path}: there is not enough memory for it.") from None
    except Exception as error:  # decoders report damage with exceptions of every type
        reason = getattr(error, "strerror", None) or first_line(error)
        raise XtraError(f"Cannot read the annotation {path}: {reason}.") from error


def values_in(mask: np.ndarray) -> frozenset[int]:
    """The distinct values of a mask. Only the first pixel of each run is looked at, which is far quicker."""
    flat = mask.ravel()
    starts = flat[1:][flat[1:] != flat[:-1]]
    return frozenset([int(flat[0]), *np.unique(starts).tolist()])


def looks_like_mask(path: Path, colours: bool) -> bool:
    """Whether a picture is a few flat regions, as no photo is."""
    try:
        mask = read_mask(path, colours)
    except XtraError:
        return False
    same_as_neighbour = mask[:, 1:] == mask[:, :-1]
    is_flat = same_as_neighbour.sum() >= FLAT_SHARE * mask.size
    return bool(is_flat) and len(values_in(mask)) < 256


def read_colours(path: Path) -> np.ndarray:
    """A mask's colours `[H, W]` as 0xRRGGBB, through its palette if it has one. What is transparent is black."""
    read_mask(path, colours=True)  # for its refusals
    with path.open("rb") as file:
        image = open_header(file)
        image.load()
        pixels = np.asarray(turn_upright(image.convert("RGBA"), orientation_of(image))).astype(np.int32)
    return (pixels[..., :3] @ np.array([1 << 16, 1 << 8, 1], np.int32)) * (pixels[..., 3] > 0)


def is_in_colour(path: Path) -> bool:
    """Whether a mask is neither grey nor a palette picture."""
    if read_mask(path, colours=True).max() < 256:  # grey, or nothing but blue
        with path.open("rb") as file:
            image = open_header(file)
            return image.mode.startswith("RGB") and image.getchannel("R").tobytes() != image.getchannel("B").tobytes()
    with path.open("rb") as file:
        return open_header(file).mode.startswith("RGB")


def palettes_differ(paths: Sequence[Path]) -> bool:
    """Whether an index has different colours in two masks, as after a PNG optimiser. The colours then count."""
    known: dict[int, tuple[int, ...]] = {}
    for path in paths:
        with path.open("rb") as file:
            image = open_header(file)
            if image.mode != "P":
                continue
            palette = image.getpalette() or []
            for index in values_in(np.asarray(image)):
                colour = tuple(palette[3 * index : 3 * index + 3])
                if known.setdefault(index, colour) != colour:
                    return True
    return False
