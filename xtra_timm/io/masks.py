"""Mask files: one value or colour for each pixel. Transparency and soft edges get their meaning here."""

import os
from collections.abc import Collection
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from ..errors import XtraError, first_line
from .pictures import opened, orientation_of, turn_upright
from .tiffs import Tiff

MASK_EXTENSIONS = (".png", ".tif", ".tiff", ".bmp", ".gif")
CLEAR = -(1 << 30)  # the value of a pixel that nobody has painted
GREY = 0x010101
STRETCH = {"L;2": 85, "L;4": 17}  # Pillow stretches grey values of 2 and 4 bits to 0-255
FLAT_SHARE = 0.75
SMALL_VALUES = 32  # greys below this count classes; nobody paints with them
SAME_PAINT = 12  # as a distance in RGB
BLEND_ERROR = 24  # how far a blend may lie from the line between its two paints


class Mask(NamedTuple):
    values: np.ndarray  # [H, W]: grey values, a palette's indices, or colours as 0xRRGGBB; or CLEAR
    form: Literal["grey", "palette", "colour", "deep"]  # the last has values beyond 0-255, which are no greys
    palette: np.ndarray  # [256]: the colour of each grey value or index

    def colours_of(self, values: np.ndarray) -> np.ndarray:
        if self.form in ("colour", "deep"):
            return values
        return np.where(values == CLEAR, CLEAR, self.palette[values.clip(min=0)])


def _packed(rgb: np.ndarray) -> np.ndarray:
    return rgb.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)


def _channels(colours: np.ndarray) -> np.ndarray:
    return (colours[..., None] >> np.array([16, 8, 0]) & 255).astype(np.float32)


def decode_mask(image: Image.Image, stretch: int = 1) -> Mask:
    """A pixel is clear if it is less than half as opaque as the most opaque one."""
    values, palette = np.asarray(image), np.arange(256, dtype=np.int32) * GREY
    form: Literal["grey", "palette", "colour", "deep"] = "grey"
    if image.mode in ("P", "PA"):
        form, entries = "palette", _packed(np.reshape(image.getpalette() or [], (-1, 3)))
        palette[: len(entries)] = entries
    if image.mode in ("LA", "PA"):
        values = values[..., 0]
    elif values.ndim == 3:
        rgb = np.asarray(image.convert("RGB"))
        is_grey = (rgb == rgb[..., :1]).all()
        form, values = ("grey", rgb[..., 0]) if is_grey else ("colour", _packed(rgb))
    if values.dtype.kind == "f" and not (np.isfinite(values) & (values == values.round())).all():
        raise ValueError("it holds values that are not whole numbers")
    values = values.astype(np.int32) // stretch
    if form == "grey" and not 0 <= values.min() <= values.max() <= 255:
        form = "deep"
    if image.has_transparency_data:
        alpha = np.asarray(image.convert("RGBA").getchannel("A"))
        values[alpha <= alpha.max() // 2] = CLEAR
    return Mask(values, form, palette)


def _tiff_values(tiff: Tiff) -> Image.Image:
    """Its samples are not scaled, as a photo's would be."""
    values = tiff.samples()
    if values.dtype == np.uint8:
        image, alpha = tiff.picture()
        return image if alpha is None else Image.merge("RGBA", (*image.convert("RGB").split(), alpha))
    if values.shape[2] > 1:
        raise ValueError(f"it has several channels of {8 * values.itemsize} bits; save it with one")
    return Image.fromarray(values[..., 0].astype(np.float32 if values.dtype.kind == "f" else np.int32))


def _read(image: Image.Image | Tiff) -> Mask:
    if isinstance(image, Tiff):
        return decode_mask(turn_upright(_tiff_values(image), orientation_of(image)))
    tiles = getattr(image, "tile", None)  # how the samples are stored, which is known only until they are loaded
    arguments = tiles[0].args if tiles else ""
    raw_mode = str(arguments[0] if isinstance(arguments, tuple) else arguments)
    if image.format in ("JPEG", "MPO"):
        raise ValueError("it is a JPEG, which changes values; save masks as PNG")
    if ";16" in raw_mode and len(image.getbands()) > 1:
        raise ValueError("it has several channels of 16 bits; save it with one")
    image.load()
    return decode_mask(turn_upright(image, orientation_of(image)), STRETCH.get(raw_mode[:3], 1))


def read_mask(path: os.PathLike[str]) -> Mask:
    """A mask file's own values, at any bit depth, turned by its own EXIF orientation if it has one."""
    try:
        with open(path, "rb") as file, opened(file) as image:
            return _read(image)
    except MemoryError:
        raise XtraError(f"Cannot read the annotation {path}: there is not enough memory for it.") from None
    except Exception as error:  # decoders report damage with exceptions of every type
        reason = getattr(error, "strerror", None) or first_line(error)
        raise XtraError(f"Cannot read the annotation {path}: {reason}.") from error


def values_in(values: np.ndarray) -> frozenset[int]:
    """The distinct values of a mask. Only the first pixel of each run is looked at, which is far quicker."""
    flat = values.ravel()
    starts = flat[1:][flat[1:] != flat[:-1]]
    return frozenset([int(flat[0]), *np.unique(starts).tolist()])


def solid_values(values: np.ndarray) -> list[int]:
    """The values that fill 3 x 3 pixels somewhere, as the shades of an edge do not. The commonest is first."""
    from scipy import ndimage  # here, so that finding pictures does not wait for it

    inner = values[ndimage.maximum_filter(values, 3) == ndimage.minimum_filter(values, 3)]
    solid, counts = np.unique(inner, return_counts=True)
    return solid[np.argsort(-counts)].tolist()


def _unblend(mask: Mask, soft: np.ndarray, paints: dict[int, np.ndarray]) -> np.ndarray | None:
    """For each `soft` pixel, the greater of the two paints that it blends; or None, if these are no blends."""
    from scipy import ndimage

    shades = _channels(mask.colours_of(mask.values[soft]))
    nearby = {value: ndimage.maximum_filter(mask.values == value, 9)[soft] for value in paints}
    errors, chosen = np.full(len(shades), np.inf), mask.values[soft]
    for first, second in combinations(paints, 2):
        start, step = paints[first], paints[second] - paints[first]
        share = ((shades - start) @ step / max(step @ step, 1)).clip(0, 1)
        error = np.linalg.norm(start + share[:, None] * step - shades, axis=1)
        error += BLEND_ERROR * (2 - nearby[first].astype(int) - nearby[second])
        chosen = np.where(error < errors, np.where(share < 0.5, first, second), chosen)
        errors = np.minimum(error, errors)
    # Where three paints meet, or along a thin stroke, the fit is worse.
    return chosen if np.median(errors) <= BLEND_ERROR and np.quantile(errors, 0.97) <= 3 * BLEND_ERROR else None


def harden(mask: Mask, named: Collection[int] = ()) -> Mask:
    """Give each shade of a soft edge to the paint that it has most of. The `named` values are never shades."""
    present = values_in(mask.values)
    unnamed = present - {*named, CLEAR}
    counts_classes = mask.form == "grey" and max(present - {255}, default=0) < SMALL_VALUES
    if mask.form == "deep" or counts_classes or len(unnamed) < 2 or len(present) < 4:
        return mask
    solid = solid_values(mask.values)
    thin = unnamed - {*solid}
    if len(thin) < 2 or len(solid) > SMALL_VALUES or (mask.form != "colour" and len(thin) < len(solid)):
        return mask
    paints: dict[int, np.ndarray] = {}
    for value in [*sorted(present - unnamed), *solid]:
        rgb = _channels(mask.colours_of(np.array(value)))
        others = [paint for other, paint in paints.items() if other != CLEAR]
        if value not in unnamed or all(np.linalg.norm(rgb - paint) > SAME_PAINT for paint in others):
            paints[value] = rgb
    soft = ~np.isin(mask.values, list(paints))
    if (chosen := _unblend(mask, soft, paints)) is None:
        return mask
    values = mask.values.copy()
    values[soft] = chosen
    return mask._replace(values=values)


def marked(values: np.ndarray) -> np.ndarray:
    """Where the numbers of one object's mask say that it is. A soft mask is cut at half of its white."""
    top = values.max(initial=0)
    if values.dtype.kind == "f" and (top < SMALL_VALUES or values.min() < 0):
        return values > 0.5
    if top < SMALL_VALUES:
        return values > 0
    white = next((white for white in (255, 65535) if white / 2 < top <= white), top)
    return values > white / 2


def painted(image: Image.Image) -> np.ndarray:
    """The pixels `[H, W]` of a mask of one object: what is opaque on a clear layer, and else what is not dark."""
    mask = decode_mask(image)
    present = np.array(sorted(values_in(mask.values)))
    if CLEAR in present:
        colours = mask.colours_of(harden(mask).values)
        has_black_ground = len(values_in(colours) - {CLEAR, 0}) == 1
        return colours > 0 if has_black_ground else colours != CLEAR
    if mask.form in ("grey", "deep"):
        return marked(mask.values)
    paints = mask.colours_of(present)
    if _channels(paints).max(axis=1).min() >= SMALL_VALUES and mask.form == "palette":
        return mask.values > 0  # it has no black, so its first entry is the ground
    if not (paints % GREY).any():
        return marked(mask.colours_of(mask.values) // GREY)
    brightness = _channels(mask.colours_of(harden(mask).values)).max(axis=2)
    return brightness >= SMALL_VALUES if brightness.max() >= SMALL_VALUES else brightness > 0


def looks_like_mask(path: os.PathLike[str], colours: bool) -> bool:
    """Whether a picture is a few flat regions, as no photo is. One in colour counts only with `colours`."""
    try:
        mask = read_mask(path)
    except XtraError:
        return False
    same_as_neighbour = mask.values[:, 1:] == mask.values[:, :-1]
    if same_as_neighbour.sum() < FLAT_SHARE * mask.values.size or (mask.form == "colour" and not colours):
        return False
    return len(values_in(mask.values)) < 256 or len(values_in(harden(mask).values)) < 256
