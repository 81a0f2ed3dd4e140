"""What a model has learnt of a user's landmarks. All of it is solved for, and so is in buffers."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SHARPNESS = 3.0  # of the kernel
DESCRIPTOR = 8 * 5 * 5 + 1  # see `edge_descriptors`
NUDGES = 2
DOUBTFUL = 0.25  # a confidence below which a landmark should be checked


def kernel(first: Tensor, second: Tensor) -> Tensor:
    return (first @ second.T).sub_(1).mul_(SHARPNESS).exp_()


def centred(patches: Tensor) -> Tensor:
    """An aligned view's unit patches `[h, w, D]`, less what they all share, such as the species."""
    return F.normalize(patches - patches.mean(dim=(0, 1)), dim=2)


class HeatMaps(nn.Module):
    """A kernel regression from a patch to how near each landmark is, and in which direction."""

    exemplars: Tensor
    coefficients: Tensor

    def __init__(self, count: int, dim: int, points: int, **dd: Any) -> None:
        super().__init__()
        self.register_buffer("exemplars", torch.zeros(count, dim, **dd))
        self.register_buffer("coefficients", torch.zeros(count, points, 3, **dd))

    def forward(self, patches: Tensor) -> Tensor:
        """`[P, 3, h, w]` for unit patches `[h, w, D]`: the heat, and that times the offset in x and in y."""
        values = kernel(patches.flatten(0, 1), self.exemplars) @ self.coefficients.flatten(1)
        return values.T.reshape(-1, 3, *patches.shape[:2])


class LandmarkHead(nn.Module):
    """`xtra fit --landmarks` sets its arguments.

    Args:
        dim: The backbone's width.
        names: Of the landmarks.
        mirrors: The landmark that each becomes in a mirror.
        side: Of an aligned view, in patches.
        share: That view's usual side in the labelled pictures, over the root of their area.
        exemplars: The number of stored patches, for `finding` and for `placing`.
        **dd: The device and dtype.

    Attributes:
        shape: `[P, 2]`: the mean shape in an aligned view, in patches from its centre.
        steadiness: `[P]`: how far each landmark keeps to its place in that shape. 0 if none was labelled.
        finding: For a specimen in any pose.
        placing: For the `centred` patches of an aligned view.
        nudges: `[NUDGES, P, DESCRIPTOR, 2]`: from the edges round a guess to the way to its landmark.
    """

    shape: Tensor
    steadiness: Tensor
    nudges: Tensor

    def __init__(
        self,
        dim: int,
        names: Sequence[str],
        mirrors: Sequence[int],
        side: int,
        share: float,
        exemplars: Sequence[int],
        **dd: Any,
    ) -> None:
        super().__init__()
        self.names, self.mirrors, self.side, self.share = list(names), list(mirrors), side, share
        self.spec = {"names": self.names, "mirrors": self.mirrors, "side": side, "share": share}
        self.spec |= {"exemplars": list(exemplars)}
        self.finding, self.placing = (HeatMaps(count, dim, len(names), **dd) for count in exemplars)
        self.register_buffer("shape", torch.zeros(len(names), 2, **dd))
        self.register_buffer("steadiness", torch.zeros(len(names), **dd))
        self.register_buffer("nudges", torch.zeros(NUDGES, len(names), DESCRIPTOR, 2, **dd))
