"""Moving borders onto the picture's own edges.

The model sees patches of 16 pixels, and those beside an object resemble it. So its outline has a rim, which is most of
a thin leg. Colours settle that rim, as far as they tell object from background in this picture.
"""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import ndimage
from torch import Tensor

from ..io.preprocess import to_tensor
from ..layers.mixing import blur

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
    chances = torch.from_numpy(prior + evidence.astype(np.float32)[bins]).sigmoid()
    return blur(chances[None, None])[0, 0].numpy() > 0.5


def _onto_edge(mask: np.ndarray, working: Image.Image, picture: Image.Image) -> np.ndarray:
    """The mask at the picture's size. Along its outline, a pixel joins the side whose mean colour there is nearer."""
    weights, colours = torch.from_numpy(mask)[None].float(), to_tensor(working)
    planes = F.avg_pool2d(torch.cat([weights, colours * weights, colours, colours.square()]), CELL)
    share, on_object, everywhere, squares = F.avg_pool2d(planes, 3, 1, 1, count_include_pad=False).split([1, 3, 3, 3])
    own, other = on_object / (share + 1e-4), (everywhere - on_object) / (1 - share + 1e-4)
    texture = (squares - share * own.square() - (1 - share) * other.square()).sum(dim=0).clamp(min=0)
    slope = 2 * (own - other) / ((own - other).square().sum(dim=0) + TEXTURE * texture + CONTRAST**2)
    offsets, slopes = ((own + other) / 2 * slope).sum(dim=0).flatten().numpy(), (slope / 255).flatten(1).T.numpy()

    soft = blur(blur(blur(weights[None])))[0, 0].mul(255).round().byte().numpy()
    soft = _enlarged(soft, picture.size)
    sharp = soft > 127
    band = np.flatnonzero(soft - np.uint8(21) < 214)  # from 21 to 234, as the lower values wrap round
    (_, rows, columns), (y, x) = slope.shape, np.divmod(band, picture.width)
    cells = y * rows // picture.height * columns + x * columns // picture.width
    pixels = np.asarray(picture).reshape(-1, 3).take(band, axis=0).astype(np.float32)
    lean = np.einsum("nc,nc->n", pixels, np.ascontiguousarray(slopes).take(cells, axis=0)) - offsets.take(cells)
    sharp.ravel()[band] = soft.take(band) / np.float32(255) + lean > 0.5
    return sharp


def outline(margin: np.ndarray, working: Image.Image, picture: Image.Image, bias: float, lift: float) -> np.ndarray:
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
    mask = _onto_edge(_by_colour(margin, working, bias, lift), working, working)
    return _onto_edge(mask, working, picture)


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
