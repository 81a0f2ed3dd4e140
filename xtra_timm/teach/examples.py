"""Labelled patches: a labelled picture as it is, mirrored, and from nearer."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

from ..annotations.shapes import IGNORE
from ..io.preprocess import Preprocess
from ..layers.naming import CELLS
from ..models.xtra_vit import XtraVisionTransformer

SIDE = re.compile(r"(?<![^\W_])(left|right|l|r)(?![^\W_])", re.IGNORECASE)
CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")
OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}
# How much of the picture's sides a view takes, and whether it is mirrored. Beyond 1 it is the picture from further off.
VIEWS = ((1.0, False), (1.0, True), (0.75, False), (1.4, True), (0.75, True), (1.4, False))


class Example(NamedTuple):
    patches: Tensor  # [h, w, D], in half precision
    background: Tensor  # [h, w], by the factors
    cells: Tensor  # [4h, 4w] of part indices, or IGNORE
    area: int  # of the picture, in pixels


def mirror_parts(names: Sequence[str]) -> list[int]:
    """The part that each becomes in a mirror. A left part without its right one becomes IGNORE."""
    lowered, mirrored = [CAMEL.sub(" ", name).lower() for name in names], []
    for index, name in enumerate(lowered):
        other = SIDE.sub(lambda side: OTHER_SIDE[side[0]], name)
        mirrored.append(index if other == name else lowered.index(other) if other in lowered else IGNORE)
    return mirrored


def _part_means(example: Example, count: int) -> Tensor:
    """Each part's mean patch `[P, D]`; zero if it is absent."""
    shares = F.one_hot(example.cells[CELLS // 2 :: CELLS, CELLS // 2 :: CELLS] + 1, count + 1)[..., 1:].float()
    return F.normalize(shares.flatten(0, 1).T @ F.normalize(example.patches.float(), dim=2).flatten(0, 1), dim=1)


def has_unnamed_sides(plain: Example, mirrored: Example, mirrors: Sequence[int]) -> bool:
    """Whether two parts swap in a mirror although their names do not say so, as "3" and "4" might for the eyes.

    `mirrored` is labelled by the names. If a part in it is more like another part of `plain` than like itself, and that
    holds both ways round, then mirrored views would teach that the two are one.
    """
    before, after = _part_means(plain, len(mirrors)), _part_means(mirrored, len(mirrors))
    nearest = (after @ before.T).argmax(dim=1)
    present = before.any(dim=1) & after.any(dim=1)
    indices = torch.arange(len(mirrors))
    return bool((present & (nearest != indices) & (nearest[nearest] == indices)).any())


def examples_of(
    model: XtraVisionTransformer, size: int, picture: Image.Image, mask: np.ndarray, mirrors: Sequence[int]
) -> Iterator[Example]:
    """One example for each of `VIEWS`, at the cost of one pass each. `mask` has the part indices `[H, W]`."""
    y, x = (mask > 0).nonzero()
    centre = (x.mean(), y.mean()) if len(x) else (picture.width / 2, picture.height / 2)
    labels, in_mirror = Image.fromarray(mask.astype(np.int32)), torch.tensor([*mirrors, IGNORE])
    for extent, mirrored in VIEWS:
        preprocess = Preprocess.for_model(model, max(round(size / max(extent, 1)), *model.patch_embed.patch_size))
        columns, rows = preprocess.grid(*picture.size)
        width, height = (side * min(extent, 1) for side in picture.size)
        left = float(np.clip(centre[0] - width / 2, 0, picture.width - width))
        top = float(np.clip(centre[1] - height / 2, 0, picture.height - height))
        box = (left, top, min(left + width, picture.width), min(top + height, picture.height))
        view = picture.resize((columns * preprocess.patch, rows * preprocess.patch), Image.Resampling.BICUBIC, box=box)
        cells = torch.tensor(np.array(labels.resize((columns * CELLS, rows * CELLS), Image.Resampling.NEAREST, box)))
        if mirrored:
            view, cells = ImageOps.mirror(view), in_mirror[cells.flip(1)]
        _, patches, stream = model.forward_backbone(preprocess.normalize(view)[None].to(model.factor_token))
        background = model.tree_from(patches, stream).maps[-1][0, 0]
        yield Example(patches[0].half().cpu(), background.float().cpu(), cells.long(), mask.size)
