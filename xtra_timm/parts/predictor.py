"""Pictures in, parts out, in each picture's own pixels."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from ..data.arrays import load_any_picture
from ..data.discovery import find_pictures
from ..data.preprocess import Preprocess
from ..errors import XtraError
from ..models.device import resolve_device
from ..models.loading import DEFAULT_MODEL, ModelSource, open_model
from .colours import level_colours
from .found import Parts
from .legend import Legend
from .levels import Levels, level_of
from .window import Window, find_window


class Prediction(NamedTuple):
    parts: Parts
    levels: Levels
    colours: list[np.ndarray]  # [K, 3] for each level
    vectors: np.ndarray  # [K + 1, D], of unit length: each part's mean patch, and then CLS


def _is_folder(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.isdir(source)


def _is_many(source: Any) -> bool:
    if isinstance(source, np.ndarray | torch.Tensor):
        return source.ndim == 4
    is_one = isinstance(source, str | bytes | bytearray | memoryview) or hasattr(source, "read")
    return _is_folder(source) or (isinstance(source, Iterable) and not is_one)


class PartPredictor:
    """Finds the parts in pictures, as `xtra parts` does.

    Args:
        model: A name (for its pretrained weights), a Hub name, a folder, a run, a checkpoint, or an XTRA model. A
            model is moved to the device and put in evaluation mode.
        size: The short side at which pictures are read.
        device: By default a GPU if there is one.
        factors: Which level to give, by its number of factors: 32, 16 or 8 as shipped. By default the coarsest.
    """

    def __init__(
        self,
        model: ModelSource = DEFAULT_MODEL,
        size: int = 448,
        device: str | torch.device | None = None,
        *,
        factors: int | None = None,
    ) -> None:
        self.device = resolve_device(device)
        self.model = open_model(model).as_xtra().to(self.device).eval()
        self.preprocess = Preprocess.for_model(self.model, size)
        self.level = level_of(self.model, factors)
        self.legend = Legend.of(self.model, self.level)

    def __call__(self, pictures: Any, *, box: Any = None, mask: Any = None) -> Any:
        """The `Parts` of one picture, or a list of them for several.

        Args:
            pictures: A path, a PIL image, a file's bytes, or an array or tensor of RGB from 0 to 255 or to 1. Several
                are a list of those, a folder (in the order of its sorted paths), or a batch with four dimensions.
            box: Left, top, right and bottom of one object, in the upright picture's pixels. All else is background.
            mask: `[H, W]`, true on one object. All of it is shared among the parts, and all else is background.
        """
        if not _is_many(pictures):
            picture = load_any_picture(pictures)
            parts = self.predict(picture, find_window(picture.size, box, mask)).parts
            if isinstance(pictures, str | os.PathLike):
                parts._picture = Path(pictures).absolute()
            return parts
        if box is not None or mask is not None:
            raise XtraError("A box or a mask belongs to one picture. Pass one picture at a time.")
        found: list[Parts] = []
        for source in [entry.path for entry in find_pictures([pictures])] if _is_folder(pictures) else pictures:
            if _is_many(source) and not _is_folder(source):
                raise XtraError("Expected a flat list of pictures. Give a picture's pixels as an array.")
            found += self(source) if _is_folder(source) else [self(source)]
        return found

    @torch.inference_mode()
    def predict(self, picture: Image.Image, window: Window | None = None) -> Prediction:
        """For a picture that is already upright and RGB."""
        model, shown = self.model, picture if window is None else picture.crop(window.box)
        _, out, tree = model.forward_all(self.preprocess.whole(shown)[None].to(model.factor_token))
        levels = Levels.of(tree, shown)
        if window is not None:
            tree = tree._replace(maps=[window.restrict(maps.float()) for maps in tree.maps])
            if window.certain:
                levels.scores[-1][0] = -1
        labels = levels.labels(self.level, shown.size)
        if window is not None:
            labels = window.paste(labels, picture.size)

        maps, factors = tree.maps[self.level][0], model.factors_at(tree, self.level, out.patches)[0]
        colours = level_colours(model.num_factors, [parents.tolist() for parents in levels.parents])
        parts = Parts(self.legend.to_values(labels), maps.float().cpu().numpy(), factors.float().cpu().numpy())
        parts._legend, parts._colours, parts._picture = self.legend, colours[self.level], picture
        parts.window = window and window.box
        # The maps are soft on purpose. Sharpened, they weigh little but the part's own patches.
        weights = (8 * maps.flatten(1).float().clamp(min=1e-9).log()).softmax(dim=1)
        vectors = torch.cat([weights @ F.normalize(out.patches[0].float(), dim=1), out.cls.float()])
        return Prediction(parts, levels, colours, F.normalize(vectors, dim=1).cpu().numpy())
