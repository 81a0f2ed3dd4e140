"""Reading the six factors back from a picture of `shapes`, which may have been decoded."""

import functools

import torch
from torch import Tensor

from xtra_timm.vct.synthetic import SHAPES_FACTORS, draw_shapes

LAYOUTS = torch.cartesian_prod(*(torch.arange(count) for count in list(SHAPES_FACTORS.values())[3:]))


@functools.cache
def _shading(size: int) -> Tensor:
    """`[layouts, 3, H * W]`: a picture is the sum of these three maps, each times the colour of its region."""
    cyan_but_one = 5 * (1 - torch.eye(3))  # the red channel then shows that region alone
    factors = [torch.cat([hues.expand(len(LAYOUTS), -1), LAYOUTS], dim=1) for hues in cyan_but_one]
    return torch.stack([draw_shapes(each, size)[:, 0].flatten(1) for each in factors], dim=1)


def read_shapes(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """By least squares over all layouts: the hues `[B, 3]` from 0 to 1, and size, shape and orientation `[B, 3]`."""
    shading = _shading(pixels.shape[-1]).double()
    sums = torch.einsum("lrp,bcp->blrc", shading, (pixels.clamp(-1, 1).flatten(2).double() + 1) / 2)
    colours = torch.linalg.inv(shading @ shading.mT) @ sums
    best = (colours * sums).sum(dim=(2, 3)).argmax(dim=1)
    red, green, blue = colours[torch.arange(len(pixels)), best].unbind(dim=-1)
    hues = torch.atan2(3**0.5 * (green - blue), 2 * red - green - blue) / (2 * torch.pi) % 1
    return hues.float(), LAYOUTS[best]
