"""The slow step: from a picture to what the backbone makes of it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from ..errors import XtraError
from ..io.pictures import cut
from ..io.preprocess import Preprocess
from ..models.understudy import understudy_for
from ..models.xtra_vit import XtraVisionTransformer
from .colours import preview
from .labels import cell_colours
from .window import Window

HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}
PRECISIONS = ("fp32", *HALVES, "int8")
FAST_SIZE = 6 / 7  # of the size: 384 for 448


class Prepared(NamedTuple):
    """All that the later steps need of a picture, which is little even if the picture is large."""

    pixels: Tensor  # [C, H, W], for the model
    cells: Image.Image
    preview: Image.Image
    size: tuple[int, int]
    window: Window | None


def choose_precision(precision: str | None, fast: bool, device: torch.device) -> str:
    if precision is None:
        return ("int8" if device.type == "cpu" else "fp16") if fast else "fp32"
    if precision not in PRECISIONS:
        raise XtraError(f"The precision is one of {', '.join(PRECISIONS)}; got {precision!r}.")
    if precision == "int8" and device.type != "cpu":
        raise XtraError("int8 is for a CPU. Choose another precision, or pass --device cpu.")
    return precision


class Encoder:
    """Runs a model's blocks in some precision, or a smaller model's in their place. The model is left as it is."""

    def __init__(self, model: XtraVisionTransformer, size: int, fast: bool, precision: str) -> None:
        self.like, self.fast, self.half = model.factor_token, fast, HALVES.get(precision)
        self.preprocess = Preprocess.for_model(model, size)
        self.understudy = understudy_for(model) if fast else None
        self.vit: Any = model if self.understudy is None else self.understudy.vit
        if fast:
            patch = max(self.vit.patch_embed.patch_size)
            self.preprocess = self.preprocess._replace(size=max(patch, round(FAST_SIZE * size)), patch=patch)
        if precision == "int8":
            from ..models.int8 import quantized  # here, as ONNX Runtime is slow to import

            self.vit = quantized(self.vit)

    def prepare(self, picture: Image.Image, window: Window | None = None) -> Prepared:
        """Size an upright RGB picture for the model. Any thread may call it."""
        small = preview(picture)
        shown = picture if window is None else cut(picture, window.box)
        columns, rows = self.preprocess.grid(*shown.size)
        if self.fast and window is None and min(small.size) >= 2 * self.preprocess.size:
            shown = small
        patch = self.preprocess.patch
        pixels = self.preprocess.normalize(shown.resize((columns * patch, rows * patch), Image.Resampling.BICUBIC))
        return Prepared(pixels, cell_colours(shown, columns, rows), small, picture.size, window)

    def __call__(self, batch: Sequence[Prepared]) -> list[Tensor]:
        """What the model's `forward_backbone` gives for pictures of one shape, in the model's dtype."""
        pixels = torch.stack([prepared.pixels for prepared in batch]).to(self.vit.factor_token)
        with torch.autocast(self.like.device.type, self.half, enabled=self.half is not None):
            outputs = self.vit.forward_backbone(pixels)
        if self.understudy is not None:
            outputs = self.understudy.translate(*(output.float() for output in outputs))
        return [output.to(self.like) for output in outputs]
