"""Resizing labels, and enlarging scores on a coarse grid to labels in pixels."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

_ROUGH_PIXELS = 1.5e6
_STRIP_VALUES = 1 << 24


def shrunk_size(size: tuple[int, int], longest: int) -> tuple[int, int]:
    scale = min(1.0, longest / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resized(labels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.array(Image.fromarray(labels).resize(size, Image.Resampling.NEAREST))


def enlarged_mask(mask: np.ndarray, size: tuple[int, int], step: int) -> np.ndarray:
    """Without stairs, where each of its cells stands for so many pixels along a side."""
    if step == 1:
        return mask
    plane, box = Image.fromarray(mask.view(np.uint8) * np.uint8(255)), (0, 0, size[0] / step, size[1] / step)
    return np.asarray(plane.resize(size, Image.Resampling.BILINEAR, box)) > 127


def _children(parents: Tensor, count: int) -> Tensor:
    """`[count, m]`: each label's children, with the first repeated to fill the row."""
    members = [np.flatnonzero(parents.numpy() == label).tolist() or [0] for label in range(count)]
    width = max(map(len, members))
    return torch.tensor([own + own[:1] * (width - len(own)) for own in members])


def _best(scores: Tensor, choices: Tensor | None) -> Tensor:
    """The label that scores most along the last dimension. Without `choices`, the labels are the places."""
    places = scores.max(dim=-1).indices
    return places if choices is None else choices.gather(-1, places[..., None])[..., 0]


def _label_strip(scores: Tensor, y: Tensor, labels: Tensor, children: Tensor | None, above: Tensor | None) -> None:
    """Fill `labels` `[n, W]`, whose rows lie at the heights `y` `[n]` among the rows of `scores` `[K, h, w]`.

    Between two rows of scores, a label that wins at both ends wins all the way. Only the other pixels are computed.
    """
    rows, segment, lengths = y.long().unique_consecutive(return_inverse=True, return_counts=True)
    narrow = scores[:, torch.cat([rows, (rows + 1).clamp(max=scores.shape[1] - 1)])]
    narrow = narrow[None].contiguous(memory_format=torch.channels_last)
    ends = F.interpolate(narrow, (2 * len(rows), labels.shape[1]), mode="bilinear")[0].permute(1, 2, 0).chunk(2)
    usual = None if above is None else above[lengths.cumsum(0) - lengths]
    choices = None if children is None or usual is None else F.embedding(usual.long(), children)
    best, at_bottom = (_best(end if choices is None else end.gather(2, choices), choices) for end in ends)
    torch.index_select(best.to(labels.dtype), 0, segment, out=labels)

    unsure = (best != at_bottom).index_select(0, segment)
    if above is not None and usual is not None:
        unsure |= above != usual.index_select(0, segment)
    places = torch.from_numpy(np.flatnonzero(unsure.numpy()))
    row = places // labels.shape[1]
    in_ends = places + (segment[row] - row) * labels.shape[1]
    if children is None or above is None:
        start, stop = (end.flatten(0, 1).index_select(0, in_ends) for end in ends)
    else:
        choices = children.index_select(0, above.take(places).long())
        start, stop = (end.take(in_ends[:, None] * len(scores) + choices) for end in ends)
    labels.view(-1)[places] = _best(start.lerp(stop, y.frac()[row, None]), choices).to(labels.dtype)


def enlarged_argmax(
    scores: Tensor, height: int, width: int, parents: Tensor | None = None, above: Tensor | None = None
) -> Tensor:
    """The argmax `[height, width]` of bilinearly enlarged scores `[K, h, w]`, in strips so that memory stays small.

    Given each row's `parents` `[K]` and the labels of the level `above`, a pixel takes only a child of its label.
    """
    count, rows, _ = scores.shape
    scores = scores.detach().cpu()
    children = None if parents is None or above is None else _children(parents.cpu(), int(above.max()) + 1)
    position = ((torch.arange(height) + 0.5) * (rows / height) - 0.5).clamp(0, rows - 1)
    labels = torch.empty(height, width, dtype=torch.uint8 if count <= 256 else torch.int32)
    step = max(1, _STRIP_VALUES // (count * width))
    for start in range(0, height, step):
        strip = slice(start, start + step)
        _label_strip(scores, position[strip], labels[strip], children, None if above is None else above[strip])
    return labels


def rough_argmax(scores: Tensor, height: int, width: int) -> np.ndarray:
    """As `enlarged_argmax`, but in a large picture the borders have steps of a few pixels, and cost less."""
    step = math.ceil(math.sqrt(height * width / _ROUGH_PIXELS))
    labels = enlarged_argmax(scores, math.ceil(height / step), math.ceil(width / step)).numpy()
    return labels if step == 1 else resized(labels, (width, height))


def looked_up(table: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`table[labels]`, which Pillow does several times faster for a plane of bytes."""
    if table.dtype != np.uint8 or labels.dtype != np.uint8 or labels.ndim != 2:
        return table[labels]
    return np.array(Image.fromarray(labels).point(np.resize(table, 256).tolist()))


def nested_labels(levels: Sequence[Tensor], parents: Sequence[Tensor], height: int, width: int) -> Tensor:
    """The first level's labels `[height, width]`, such that merging them gives exactly the labels of the later levels.

    Args:
        levels: Scores `[K, h, w]`, finest first.
        parents: For each level but the last, the part `[K]` of the next level that each of its parts belongs to.
        height: In pixels.
        width: In pixels.
    """
    labels = enlarged_argmax(levels[-1], height, width)
    for scores, parent_of in zip(levels[-2::-1], parents[::-1]):
        labels = enlarged_argmax(scores, height, width, parent_of, labels)
    return labels
