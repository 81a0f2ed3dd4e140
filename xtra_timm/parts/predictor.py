"""Pictures in, parts out, in each picture's own pixels."""

from collections.abc import Iterable
from typing import NamedTuple, overload

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..data.pictures import Source, load_picture
from ..data.preprocess import Preprocess, to_tensor
from ..models.device import resolve_device
from ..models.loading import DEFAULT_MODEL, ModelSource, open_model
from .refine import CELLS_PER_PATCH, enlarged_argmax, snap_to_edges


class Parts(NamedTuple):
    labels: np.ndarray  # [H, W]: each pixel's factor, in the upright picture
    maps: np.ndarray  # [K, h, w]: soft maps on the patch grid, which spans the whole picture
    factors: np.ndarray  # [K, D], of unit length


def labels_from_maps(maps: Tensor, picture: Image.Image) -> np.ndarray:
    """Hard labels `[H, W]` for a picture, from its maps `[K, h, w]`."""
    cells = picture.resize((maps.shape[2] * CELLS_PER_PATCH, maps.shape[1] * CELLS_PER_PATCH), Image.Resampling.BOX)
    scores = snap_to_edges(maps, to_tensor(cells).to(maps.device))
    return enlarged_argmax(scores, picture.height, picture.width).numpy()


class PartPredictor:
    """Finds the parts in pictures, as `xtra parts` does.

    Args:
        model: A name (for its pretrained weights), a Hub name, a folder, a run, a checkpoint, or an XTRA model. A
            model is moved to the device and put in evaluation mode.
        size: The short side at which pictures are read.
        device: By default a GPU if there is one.
    """

    def __init__(
        self, model: ModelSource = DEFAULT_MODEL, size: int = 448, device: str | torch.device | None = None
    ) -> None:
        self.device = resolve_device(device)
        self.model = open_model(model).as_xtra().to(self.device).eval()
        self.preprocess = Preprocess.for_model(self.model, size)

    @overload
    def __call__(self, pictures: Source) -> Parts: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, pictures: Iterable[Source]) -> list[Parts]: ...

    def __call__(self, pictures: Source | Iterable[Source]) -> Parts | list[Parts]:
        """The parts of a path or PIL image; or a list, for several of them."""
        if isinstance(pictures, Iterable) and not isinstance(pictures, str | bytes) and not hasattr(pictures, "read"):
            return [self.predict(load_picture(picture)) for picture in pictures]  # type: ignore[arg-type]
        return self.predict(load_picture(pictures))  # type: ignore[arg-type]

    @torch.inference_mode()
    def predict(self, picture: Image.Image) -> Parts:
        """The parts of a picture that is already upright and RGB."""
        out = self.model.forward_factors(self.preprocess.whole(picture)[None].to(self.model.factor_token))
        maps, factors = out.maps[0].float(), out.factors[0].float()
        return Parts(labels_from_maps(maps, picture), maps.cpu().numpy(), factors.cpu().numpy())
