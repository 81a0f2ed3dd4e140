"""From points and strokes to whole masks, which then teach as drawn ones do.

A kernel regression on all pictures' marks, by patch, by factor and by colour, scores every cell. The scores then
diffuse between neighbours of one colour, which puts the borders on the picture's edges. An object that is unlike
all the marked ones gets no parts, since a factor's number holds only within one kind.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import ndimage
from torch import Tensor

from ..annotations.shapes import IGNORE
from ..io.preprocess import to_tensor
from ..layers.naming import CELLS
from ..parts.edges import CELL, object_mask, settle
from ..parts.grids import enlarged_argmax
from ..parts.levels import cell_colours
from ..parts.specks import drop_specks

SEEDS_PER_PART = 48  # in one picture
MAX_SEEDS = 3000
SHARPNESS = 3.0
COLOUR_SIGMA = 0.25
BY_FACTOR = 0.2  # the share of the kernel, so that one mark takes its whole factor unless another contests it
RIDGE = 0.03
BACKGROUND_BONUS = 0.15  # a part must score more than this
SHARPEN = 8.0  # from scores to shares
SPECK = 0.25  # of a patch
CHUNK = 512  # seeds
KNOWN_PER_PICTURE, MAX_KNOWN = 256, 2048  # patches of the marked objects
ALIKE = 0.45  # the cosine to one of those that a tenth of an object's patches must reach


class Cells(NamedTuple):
    """A picture on the model's patches, and on its cells, of which a patch has 4 x 4."""

    patches: Tensor  # [h, w, D], of unit length
    factors: Tensor  # [h, w, K]: the roots of the coarsest maps. K is 0 for a model whose factors are untrained
    colours: Tensor  # [4h, 4w, 3]
    lengths: Tensor  # [4h, 4w], of the patches when they are enlarged to the cells

    @classmethod
    def of(cls, picture: Image.Image, patches: Tensor, maps: Tensor | None) -> "Cells":
        """From patches `[h, w, D]` and the factors' maps `[K, h, w]`."""
        unit = F.normalize(patches.float(), dim=2).cpu()
        sharp = unit[..., :0] if maps is None else F.normalize(maps.float().cpu().permute(1, 2, 0) ** 4, dim=2)
        colours = to_tensor(cell_colours(picture, unit.shape[1], unit.shape[0])).permute(1, 2, 0)
        lengths = sum(_enlarged(some).square().sum(dim=2) for some in unit.split(64, dim=2)) ** 0.5
        return cls(unit, sharp, colours, torch.as_tensor(lengths))


class Seeds(NamedTuple):
    """Cells whose part is known. Each field has a row for each."""

    patches: Tensor
    factors: Tensor
    colours: Tensor
    parts: Tensor

    def only(self, rows: Tensor | slice) -> "Seeds":
        return Seeds(*(field[rows] for field in self))


def _enlarged(grid: Tensor) -> Tensor:
    """From `[h, w, C]` to `[4h, 4w, C]`."""
    planes = grid.permute(2, 0, 1)[None]
    return F.interpolate(planes, scale_factor=CELLS, mode="bilinear")[0].permute(1, 2, 0) if grid.numel() else grid


def _at(seen: Cells, cells: Tensor, parts: Tensor) -> Seeds:
    """`cells` `[N, 2]` are rows and columns."""
    places = ((cells + 0.5) / torch.tensor(seen.lengths.shape) * 2 - 1).flip(1)[None, None]
    planes = torch.cat([seen.patches, seen.factors], dim=2).permute(2, 0, 1)[None]
    sampled = F.grid_sample(planes, places, padding_mode="border", align_corners=False)[0, :, 0].T
    patches, factors = sampled.split([seen.patches.shape[2], seen.factors.shape[2]], dim=1)
    return Seeds(F.normalize(patches, dim=1), factors, seen.colours[cells[:, 0], cells[:, 1]], parts)


def seeds_of(seen: Cells, mask: np.ndarray) -> Seeds:
    """From a mask `[H, W]` of parts or IGNORE. However small a mark is, the cell that holds most of it becomes one."""
    (rows, columns), cells, parts = seen.lengths.shape, [torch.zeros(0, 2, dtype=torch.long)], []
    for part in np.flatnonzero(np.bincount(mask.ravel() - IGNORE)[1:]).tolist():
        share = F.adaptive_avg_pool2d(torch.from_numpy(mask == part)[None].float(), (rows, columns))
        is_peak = (share > 0) & (share >= 0.9 * F.max_pool2d(share, 3, stride=1, padding=1))
        peaks = is_peak[0].nonzero()
        cells.append(peaks[torch.randperm(len(peaks), generator=torch.Generator().manual_seed(0))[:SEEDS_PER_PART]])
        parts += [part] * len(cells[-1])
    return _at(seen, torch.cat(cells), torch.tensor(parts, dtype=torch.long))


def _objects(seen: Cells, parts: np.ndarray) -> np.ndarray:
    """`[h, w]`: a number for each connected piece of what the factors find, and of the patches `parts` `[h, w]`."""
    return ndimage.label(parts | (seen.factors.argmax(dim=2) > 0).numpy(), np.ones((3, 3)))[0]


def _on_patches(seen: Cells, pixels: np.ndarray) -> np.ndarray:
    return F.adaptive_max_pool2d(torch.from_numpy(pixels)[None].float(), seen.patches.shape[:2])[0].numpy() > 0


def _thinned(rows: Tensor, limit: int) -> Tensor:
    return rows[:: 1 + len(rows) // limit]


class Marked(NamedTuple):
    """What one picture's marks teach."""

    seeds: Seeds
    objects: Tensor  # [N, D]: some patches of the objects on which parts are marked

    @classmethod
    def of(cls, seen: Cells, mask: np.ndarray) -> "Marked":
        own = marks = ndimage.binary_dilation(_on_patches(seen, mask > 0))
        if seen.factors.numel():
            objects = _objects(seen, marks)
            own = np.isin(objects, objects[marks])
        return cls(seeds_of(seen, mask), _thinned(seen.patches[torch.from_numpy(own)], KNOWN_PER_PICTURE))


def _kernel(cosines: Tensor, colours: Tensor, seeds: Seeds) -> Tensor:
    """The share by patch and colour, `[N, S]`, for cells with these cosines `[N, S]` and colours `[N, 3]`."""
    by_colour = torch.cdist(colours, seeds.colours).square_().div_(-2 * COLOUR_SIGMA**2).exp_()
    return (cosines - 1).mul_(SHARPNESS).exp_().mul_(by_colour.add_(1)).mul_((1 - BY_FACTOR) / 2)


class Spreader:
    """Learns from the marks of all pictures, so that each one's gaps are filled by the others."""

    def __init__(self, pictures: Sequence[Marked], count: int, limit: int = MAX_SEEDS) -> None:
        seeds = Seeds(*map(torch.cat, zip(*(marked.seeds for marked in pictures))))
        self.known = _thinned(torch.cat([marked.objects for marked in pictures]), MAX_KNOWN)
        if len(seeds.parts) > limit:
            rarity, generator = 1 / seeds.parts.bincount()[seeds.parts], torch.Generator().manual_seed(0)
            seeds = seeds.only(torch.multinomial(rarity, limit, generator=generator))
        targets = F.one_hot(seeds.parts, count).float()
        gram = (
            _kernel(seeds.patches @ seeds.patches.T, seeds.colours, seeds) + BY_FACTOR * seeds.factors @ seeds.factors.T
        )
        self.seeds, self.weights = seeds, torch.linalg.solve(gram + RIDGE * torch.eye(len(gram)), targets)
        self.unmarked = ~targets.any(dim=0)

    def scores(self, seen: Cells) -> Tensor:
        """`[P, 4h, 4w]`. A cell that is like no mark is background."""
        by_factor = BY_FACTOR * seen.factors @ (self.seeds.factors.T @ self.weights)
        scores = _enlarged(by_factor).flatten(0, 1).clone()
        for start in range(0, len(self.weights), CHUNK):
            some = self.seeds.only(slice(start, start + CHUNK))
            cosines = (_enlarged(seen.patches @ some.patches.T) / seen.lengths[..., None]).flatten(0, 1)
            scores += _kernel(cosines, seen.colours.flatten(0, 1), some) @ self.weights[start : start + CHUNK]
        scores[:, self.unmarked] = -1
        scores[:, 0] = scores[:, 0].clamp(min=0) + BACKGROUND_BONUS
        return scores.T.unflatten(1, seen.lengths.shape)

    def _strangers(self, seen: Cells, scores: Tensor, mask: np.ndarray | None) -> Tensor:
        """`[4h, 4w]`: true on the objects that have no mark of a part, and are unlike those that have."""
        objects = _objects(seen, _on_patches(seen, (scores.argmax(dim=0) > 0).numpy()))
        likeness = (seen.patches @ self.known.T).amax(dim=2).numpy()
        marked = [] if mask is None else objects[_on_patches(seen, mask > 0)]
        numbers = np.setdiff1d(objects, [0, *marked])
        unlike = [number for number in numbers if np.quantile(likeness[objects == number], 0.9) < ALIKE]
        return torch.from_numpy(np.isin(objects, unlike).repeat(CELLS, axis=0).repeat(CELLS, axis=1))

    def fill(self, seen: Cells, picture: Image.Image, mask: np.ndarray | None = None) -> np.ndarray:
        """Labels `[H, W]` over the picture, which keep what its mask knows."""
        scores = self.scores(seen)
        if seen.factors.numel() and len(self.known):
            scores[1:, self._strangers(seen, scores, mask)] = -1
        rows, columns = seen.lengths.shape
        working = picture.resize((CELL * columns, CELL * rows), Image.Resampling.BILINEAR, reducing_gap=2.0)
        on_object = object_mask((scores[1:].amax(dim=0) - scores[0]).numpy(), working, picture, 0, 0)
        cells = working.reduce(CELL)
        inside = np.array(Image.fromarray(on_object).resize(cells.size))
        shares = settle((SHARPEN * scores[1:]).softmax(dim=0), cells, inside)
        guessed = enlarged_argmax(F.pad(shares, (0, 0, 0, 0, 1, 0), value=-1), *on_object.shape).numpy() * on_object
        drop_specks(guessed, SPECK * guessed.size / seen.patches[..., 0].numel())
        return guessed if mask is None else np.where(mask == IGNORE, guessed, mask)
