"""From points and strokes to whole masks, which then teach as drawn ones do.

A kernel regression on all pictures' marks, by patch and by colour, scores every cell. The scores then diffuse between
neighbours of one colour, which puts the borders on the picture's edges.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ...annotations.shapes import IGNORE
from ...io.preprocess import Preprocess, to_tensor
from ...layers.naming import CELLS
from ...models.xtra_vit import XtraVisionTransformer
from ..labels import cell_colours, enlarged_argmax

SEEDS_PER_PART = 48  # in one picture
MAX_SEEDS = 3000
SHARPNESS = 3.0
COLOUR_SIGMA = 0.25
RIDGE = 0.03
BACKGROUND_BONUS = 0.3  # patches beside an object resemble it, and few marks lie there
EDGE_SIGMA = 0.06
STAY = 0.02  # how firmly a cell keeps its own score against its neighbours; a marked one has 1
CHUNK = 4096  # cells


class Marked(NamedTuple):
    """A picture on the model's cells, of which a patch has 4 x 4."""

    patches: Tensor  # [h, w, D], of unit length
    colours: Tensor  # [4h, 4w, 3]
    places: Tensor  # [N]: the seeds, among the flattened cells
    parts: Tensor  # [N]

    def features(self) -> Tensor:
        """`[16hw, D + 3]`: each cell's direction among the patches, and then its colour."""
        enlarged = F.interpolate(self.patches.float().permute(2, 0, 1)[None], scale_factor=CELLS, mode="bilinear")
        return torch.cat([F.normalize(enlarged[0].flatten(1).T, dim=1), self.colours.flatten(0, 1)], dim=1)


def mark(model: XtraVisionTransformer, size: int, picture: Image.Image, mask: np.ndarray) -> Marked:
    """At the cost of one pass. However small a mark is, the cell that holds most of it becomes a seed."""
    pixels = Preprocess.for_model(model, size).whole(picture)[None].to(model.factor_token)
    patches = F.normalize(model.forward_backbone(pixels)[1][0].float(), dim=2).half().cpu()
    colours = to_tensor(cell_colours(picture, patches.shape[1], patches.shape[0])).permute(1, 2, 0)
    places, parts = [torch.zeros(0, dtype=torch.long)], []
    for part in np.unique(mask[mask != IGNORE]).tolist():
        share = F.adaptive_avg_pool2d(
            torch.from_numpy(mask == part)[None].float(), (colours.shape[0], colours.shape[1])
        )
        is_peak = (share > 0) & (share >= 0.9 * F.max_pool2d(share, 3, stride=1, padding=1))
        peaks = is_peak.flatten().nonzero()[:, 0]
        places.append(peaks[torch.randperm(len(peaks))[:SEEDS_PER_PART]])
        parts += [part] * len(places[-1])
    return Marked(patches, colours, torch.cat(places), torch.tensor(parts, dtype=torch.long))


def _kernel(cells: Tensor, seeds: Tensor) -> Tensor:
    by_patch = ((cells[:, :-3] @ seeds[:, :-3].T - 1) * SHARPNESS).exp()
    by_colour = (torch.cdist(cells[:, -3:], seeds[:, -3:]).square() / (-2 * COLOUR_SIGMA**2)).exp()
    return by_patch * (1 + by_colour) / 2


def _diffuse(scores: Tensor, marked: Marked) -> Tensor:
    """A random walk with a prior (Grady, 2005): from scores `[16hw, P]` to smoother ones `[P, 4h, 4w]`."""
    from scipy import sparse
    from scipy.sparse.linalg import splu
    from sklearn.feature_extraction.image import grid_to_graph

    rows, columns, _ = marked.colours.shape
    colours, links = marked.colours.flatten(0, 1).double().numpy(), grid_to_graph(rows, columns)
    distances = np.square(colours[links.row] - colours[links.col]).sum(axis=1)
    links.data = 2 * np.exp(distances / (-2 * EDGE_SIGMA**2))
    stay, targets = np.full(rows * columns, STAY), scores.double()
    stay[marked.places.numpy()] = 1
    targets[marked.places] = F.one_hot(marked.parts, scores.shape[1]).double()
    system = sparse.csgraph.laplacian(links) + sparse.diags(stay)
    smooth = splu(system.tocsc()).solve(targets.numpy() * stay[:, None])
    return torch.from_numpy(smooth.T.reshape(-1, rows, columns)).float()


class Spreader:
    """Learns from the marks of all pictures, so that each one's gaps are filled by the others."""

    def __init__(self, pictures: Sequence[Marked], count: int) -> None:
        seeds = torch.cat([marked.features()[marked.places] for marked in pictures])
        parts = torch.cat([marked.parts for marked in pictures])
        kept = torch.multinomial(1 / parts.bincount()[parts], min(MAX_SEEDS, len(parts)))
        self.seeds, targets = seeds[kept], F.one_hot(parts[kept], count).float()
        self.weights = torch.linalg.solve(_kernel(self.seeds, self.seeds) + RIDGE * torch.eye(len(kept)), targets)
        self.unmarked = ~targets.any(dim=0)

    def fill(self, marked: Marked, mask: np.ndarray) -> np.ndarray:
        """The mask `[H, W]`, with a part for each pixel that was unknown."""
        scores = torch.cat([_kernel(cells, self.seeds) @ self.weights for cells in marked.features().split(CHUNK)])
        scores[:, 0] += BACKGROUND_BONUS
        scores[:, self.unmarked] = -1
        guessed = enlarged_argmax(_diffuse(scores, marked), *mask.shape).numpy()
        return np.where(mask == IGNORE, guessed, mask)
