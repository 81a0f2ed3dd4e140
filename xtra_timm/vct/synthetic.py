"""Two seeded data sets that are drawn on demand, at any size: `shapes` and `scenes`; and a generator of the first."""

import math

import torch
from torch import Tensor, nn

SHAPES_FACTORS = {"floor_hue": 10, "wall_hue": 10, "object_hue": 10, "size": 8, "shape": 4, "orientation": 15}
MAX_OBJECTS = 4


def _rgb(hue: Tensor) -> Tensor:
    """Hues `[B]` from 0 to 1, as pure colours `[B, 3, 1, 1]`."""
    k = (torch.tensor([5.0, 3.0, 1.0]) + 6 * hue[:, None]) % 6
    return (1 - torch.minimum(k, 4 - k).clamp(0, 1))[..., None, None]


def _coordinates(size: int) -> tuple[Tensor, Tensor]:
    """Pixel centres from -1 to 1: x to the right and y downwards."""
    centres = (2 * torch.arange(size) + 1) / size - 1
    return centres.view(1, 1, 1, -1), centres.view(1, 1, -1, 1)


def _inside(distance: Tensor, size: int) -> Tensor:
    """The share of each pixel where a signed distance is negative."""
    return (0.5 - distance * size / 2).clamp(0, 1)


def _outline(shape: Tensor, x: Tensor, y: Tensor, radius: Tensor) -> Tensor:
    """The signed distance to a square (0), a disc (1), a triangle (2) or a diamond (3) about the origin."""
    square = torch.maximum(x.abs(), y.abs()) - radius
    disc = torch.hypot(x, y) - radius
    triangle = torch.maximum((2 * x.abs() - y - radius) / math.sqrt(5), y - radius)
    diamond = (x.abs() + y.abs() - radius) / math.sqrt(2)
    return torch.where(shape < 2, torch.where(shape == 0, square, disc), torch.where(shape == 2, triangle, diamond))


def draw_shapes(factors: Tensor, size: int) -> Tensor:
    """An object in the corner of a room: `[B, 6]` values of `SHAPES_FACTORS` to `[B, 3, size, size]` from 0 to 1.

    As in Shapes3D, orientation is the camera's: it moves the room's corner and the shade on the object.
    """
    floor, wall, colour = (_rgb(factors[:, i] / 10) for i in range(3))
    scale, shape, turn = (factors[:, i].view(-1, 1, 1, 1) for i in range(3, 6))
    radius, turn = 0.4 * (0.75 + 0.5 * scale / 7), turn / 7 - 1
    x, y = _coordinates(size)
    from_corner = x - 0.7 * turn
    walls = wall * (0.85 - 0.25 * _inside(from_corner, size))
    room = torch.lerp(0.9 * floor, walls, _inside(y + 0.1 - 0.25 * from_corner.abs(), size))
    lit = colour * (0.75 + 0.25 * torch.tanh(3 * (0.6 * turn - x / radius)))
    return torch.lerp(room, lit, _inside(_outline(shape, x, y - 0.2, radius), size))


class MixedShapes(nn.Module):
    """A generator whose true factors are known: three hues, size and orientation each follow one row of `axes`.

    Args:
        latent_size: The other dimensions of its standard normal latents change nothing.
        size: The side of its pictures, whose pixels run from -1 to 1.
        seed: Of the random rotation that mixes the factors.
    """

    def __init__(self, latent_size: int = 16, size: int = 32, seed: int = 0) -> None:
        super().__init__()
        stream = torch.Generator().manual_seed(seed)
        self.size = size
        self.axes = nn.Parameter(nn.init.orthogonal_(torch.empty(5, latent_size), generator=stream), False)

    def forward(self, latents: Tensor) -> Tensor:
        floor, wall, colour, scale, turn = (latents @ self.axes.T).unbind(dim=1)
        scale, turn = 3.5 + 7 * torch.tanh(scale / 3), 7 + 10 * torch.tanh(turn / 3)
        factors = [floor + 1, wall + 4, colour + 8, scale, torch.zeros_like(scale), turn]
        return 2 * draw_shapes(torch.stack(factors, dim=1), self.size) - 1


def draw_scenes(values: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Two to four objects on grey, which may overlap, from `[B, 1 + MAX_OBJECTS, 5]` uniform random values.

    Returns pictures `[B, 3, size, size]` from 0 to 1, and masks `[B, size, size]` in which 0 is the background.
    """
    x, y = _coordinates(size)
    fields = values[..., None, None, None]
    pictures = (0.1 + 0.4 * fields[:, 0, 0]).expand(-1, 3, size, size)
    count = 2 + (fields[:, 0, 1] * (MAX_OBJECTS - 1)).long()
    masks = torch.zeros(len(values), 1, size, size, dtype=torch.long)
    for i in range(1, MAX_OBJECTS + 1):
        left, top, scale, shape = fields[:, i, :4].unbind(dim=1)
        distance = _outline((3 * shape).long(), x - 1.4 * left + 0.7, y - 1.4 * top + 0.7, 0.2 + 0.12 * scale)
        cover = _inside(distance, size) * (i <= count)
        pictures = torch.lerp(pictures, _rgb(values[:, i, 4]), cover)
        masks[cover > 0.5] = i
    return pictures, masks[:, 0]
