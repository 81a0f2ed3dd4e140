"""From maps on the patch grid to labels in a picture's own pixels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..layers.mixing import blur

CELLS_PER_PATCH = 4
_REACH = (1, 3, 6)  # in cells
_COLOUR_SIGMA = 0.05
_STEPS = 6
_OBJECT_BIAS = 0.2  # diffusion wears thin parts away; this gives some of it back
_STRIP_VALUES = 1 << 24


def snap_to_edges(maps: Tensor, colours: Tensor) -> Tensor:
    """Scores `[K, H, W]` whose border between factor 0 and the rest follows the edges in `colours` `[3, H, W]`.

    Patches beside an object resemble it, which leaves a halo. Letting the object's margin over the background diffuse
    between cells of one colour removes it. Borders between parts stay as they are, as they seldom follow colour.
    """
    height, width = colours.shape[1:]
    scores = F.interpolate(maps[None].float(), (height, width), mode="bilinear")[0].clamp(min=1e-9)
    best = scores[1:].amax(dim=0, keepdim=True)
    pad = max(_REACH)
    offsets = [(pad + d * y, pad + d * x) for d in _REACH for y in (-1, 0, 1) for x in (-1, 0, 1) if x or y]

    def neighbours(planes: Tensor) -> list[Tensor]:
        padded = F.pad(planes, [pad] * 4, mode="replicate")
        return [padded[:, y : y + height, x : x + width] for y, x in offsets]

    distances = torch.stack([(other - colours).square().sum(dim=0) for other in neighbours(colours)])
    weights = (distances / (-2 * _COLOUR_SIGMA**2)).softmax(dim=0)
    margin = (best / scores[:1]).log() + _OBJECT_BIAS
    for _ in range(_STEPS):
        margin = (torch.cat(neighbours(margin)) * weights).sum(dim=0, keepdim=True)
    return torch.cat([best * (-blur(margin[None])[0] / 4).exp(), scores[1:]])


def enlarged_argmax(scores: Tensor, height: int, width: int) -> Tensor:
    """The argmax `[height, width]` of bilinearly enlarged scores `[K, h, w]`, in strips so that memory stays small."""
    count, rows, _ = scores.shape
    position = ((torch.arange(height, device=scores.device) + 0.5) * (rows / height) - 0.5).clamp(0, rows - 1)
    labels = torch.empty(height, width, dtype=torch.uint8 if count <= 256 else torch.int32)
    step = max(1, _STRIP_VALUES // (count * width))
    for start in range(0, height, step):
        y = position[start : start + step]
        above = y.long()
        strip = torch.lerp(scores[:, above], scores[:, (above + 1).clamp(max=rows - 1)], (y - above)[:, None])
        strip = strip[None].contiguous(memory_format=torch.channels_last)
        labels[start : start + step] = F.interpolate(strip, (len(y), width), mode="bilinear")[0].max(dim=0).indices
    return labels
