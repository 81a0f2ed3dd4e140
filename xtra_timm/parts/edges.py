"""Moving borders onto the picture's own edges.

The model sees patches of 16 pixels, and those beside an object resemble it. So its outline has a rim, which is most of
a thin leg. Colours settle that rim, as far as they tell object from background in this picture.
"""

from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import Tensor

from ..io.preprocess import to_tensor

CELL = 4  # working pixels along a cell's side
BINS = 16  # for each of red, green and blue
BAND = 10  # cells on either side of the outline, whose colours are counted
GROWTH = 4  # cells: colour adds nothing further out
ROUNDS = 5
PRIOR = 3.5  # the log-odds that the model's usual margin stands for
EVIDENCE = (-3.0, 1.5)  # the log-odds that a colour can give. A background has more colours, some of them the object's
CONTRAST = 0.15  # between the two sides of an edge, at which it counts half
TEXTURE = 4.0  # the weight against that of the variance within each side
SPREAD_STEPS, SPREAD_RATE, STAY = 20, 0.24, 0.02


def _enlarged(plane: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR))


def _binomial_sums(plane: np.ndarray, reach: int) -> np.ndarray:
    """A blur whose weights sum to `16**reach`. On one large plane, these sums are far quicker than a filter."""
    plane = np.pad(plane, reach, "edge")
    for _ in range(2 * reach):
        plane = plane[1:] + plane[:-1]
        plane = plane[:, 1:] + plane[:, :-1]
    return plane


def _local_means(planes: np.ndarray) -> np.ndarray:
    """`[C, h, w]`, over each cell and those around it, from the working picture's `[C, CELL * h, CELL * w]`."""
    rows = planes.reshape(len(planes), -1, CELL, planes.shape[2]).sum(axis=2, dtype=np.float32)
    cells = rows.reshape(*rows.shape[:2], -1, CELL) @ np.full(CELL, CELL**-2, np.float32)
    inside = ndimage.uniform_filter(np.ones_like(cells[0]), 3, mode="constant")
    return ndimage.uniform_filter(cells, (1, 3, 3), mode="constant") / inside


def _histogram(bins: np.ndarray) -> np.ndarray:
    counts = np.bincount(bins, minlength=BINS**3).reshape(BINS, BINS, BINS)
    return ndimage.gaussian_filter(counts / max(1, len(bins)), 0.7, mode="nearest").ravel()


def _by_colour(margin: np.ndarray, working: Image.Image, bias: float, lift: float) -> np.ndarray:
    """The object's pixels in the working picture, by the model's margin and the colours near its outline."""
    inside = margin > 0
    prior = PRIOR * 2 * margin / (margin[inside].mean() - margin[~inside].mean()) + bias
    prior = np.where(ndimage.maximum_filter(inside, 2 * GROWTH + 1), prior, np.minimum(prior, 2 * EVIDENCE[0]))
    prior = _enlarged(prior.astype(np.float32), working.size)
    red, green, blue = np.moveaxis(np.asarray(working) // (256 // BINS), 2, 0).astype(np.int16)
    bins = (red * BINS + green) * BINS + blue

    band = ndimage.maximum_filter(inside, 2 * BAND + 1) & ~ndimage.minimum_filter(inside, 2 * BAND + 1)
    counted = band.repeat(CELL // 2, axis=0).repeat(CELL // 2, axis=1)
    band_bins, band_prior, evidence = bins[::2, ::2][counted], prior[::2, ::2][counted], np.zeros(BINS**3)
    for _ in range(ROUNDS):
        on_object = band_prior + evidence[band_bins] > 0
        own, other = _histogram(band_bins[on_object]), _histogram(band_bins[~on_object])
        floor, separation = 0.03 * (own + other) + 1e-7, np.abs(own - other).sum() / 2
        evidence = separation**2 * (np.log((own + floor) / (other + floor)).clip(*EVIDENCE) - lift)
    chances = torch.from_numpy(prior + evidence.astype(np.float32)[bins]).sigmoid().numpy()
    return _binomial_sums(chances, 1) > 16 / 2


class _Colours(NamedTuple):
    """Of the working picture, from 0 to 1."""

    planes: np.ndarray  # [3, H, W]
    means: np.ndarray  # [3, h, w]: see `_local_means`
    squares: np.ndarray  # [h, w]: the same, of their squared length

    @classmethod
    def of(cls, working: Image.Image) -> "_Colours":
        planes = to_tensor(working).contiguous().numpy()
        return cls(planes, _local_means(planes), _local_means(np.einsum("cyx,cyx->yx", planes, planes)[None])[0])


def _onto_edge(mask: np.ndarray, colours: _Colours, picture: Image.Image) -> np.ndarray:
    """The mask at the picture's size. Along its outline, a pixel joins the side whose mean colour there is nearer."""
    share, on_object = _local_means(mask[None]), _local_means(colours.planes * mask)
    own, other = on_object / (share + 1e-4), (colours.means - on_object) / (1 - share + 1e-4)
    texture = (colours.squares - (share * own**2 + (1 - share) * other**2).sum(axis=0)).clip(0)
    slope = 2 * (own - other) / (((own - other) ** 2).sum(axis=0) + TEXTURE * texture + CONTRAST**2)
    offsets, slopes = ((own + other) / 2 * slope).sum(axis=0).ravel(), (slope / 255).reshape(3, -1).T

    soft = (_binomial_sums(mask.astype(np.uint16), 3) * np.float32(255 / 16**3)).round().astype(np.uint8)
    soft = _enlarged(soft, picture.size)
    sharp = soft > 127
    band = np.flatnonzero(soft - np.uint8(21) < 214)  # from 21 to 234, as the lower values wrap round
    (_, rows, columns), (y, x) = slope.shape, np.divmod(band, picture.width)
    cells = y * rows // picture.height * columns + x * columns // picture.width
    pixels = np.asarray(picture).reshape(-1, 3).take(band, axis=0).astype(np.float32)
    lean = np.einsum("nc,nc->n", pixels, np.ascontiguousarray(slopes).take(cells, axis=0)) - offsets.take(cells)
    sharp.ravel()[band] = soft.take(band) / np.float32(255) + lean > 0.5
    return sharp


def object_mask(margin: np.ndarray, working: Image.Image, picture: Image.Image, bias: float, lift: float) -> np.ndarray:
    """The object's mask `[H, W]` over the picture.

    Args:
        margin: `[h, w]`: on each cell, the model's log-odds for the object.
        working: The picture with `CELL` pixels for each cell.
        picture: At its own size.
        bias: Log-odds that are added for the object.
        lift: Log-odds by which the margin favours thin parts, so as not to lose them. Clear colours need no such help.
    """
    if (margin > 0).all() or not (margin > 0).any():
        return np.full(picture.size[::-1], margin.flat[0] > 0)
    colours = _Colours.of(working)
    return _onto_edge(_onto_edge(_by_colour(margin, working, bias, lift), colours, working), colours, picture)


def settle(shares: Tensor, cells: Image.Image, inside: np.ndarray) -> Tensor:
    """Spread shares `[K, h, w]` between neighbouring cells, unless an edge or the outline of `inside` parts them.

    This is Perona and Malik's diffusion. It irons out spots, and draws a border to a seam that runs near it.
    """
    colours, sides, links = to_tensor(cells), torch.from_numpy(inside), []
    steps = [colours.diff(dim=axis).square().sum(dim=0).sqrt() for axis in (1, 2)]
    usual = steps[0][sides[1:]].mean().nan_to_num() + 1e-3
    for axis, step in enumerate(steps):
        links.append(SPREAD_RATE / (1 + (step / usual) ** 4) * ~sides.diff(dim=axis))
    spread = shares
    for _ in range(SPREAD_STEPS):
        down, across = links[0] * spread.diff(dim=1), links[1] * spread.diff(dim=2)
        spread = spread.lerp(shares, STAY)
        spread[:, :-1] += down
        spread[:, 1:] -= down
        spread[:, :, :-1] += across
        spread[:, :, 1:] -= across
    return spread
