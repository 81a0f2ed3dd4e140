"""The slow step: from a picture to what the backbone makes of it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..errors import XtraError
from ..io.flow import stop_if_abandoned
from ..io.pictures import cut
from ..io.preprocess import Preprocess
from ..models.finder import FINDERS, finder_for, forward_tapped, resume_tapped, tap_block
from ..models.xtra_vit import XtraVisionTransformer
from .colours import preview
from .regions import Box
from .window import Window

HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}
PRECISIONS = ("fp32", *HALVES, "int8")
FAST_SIZE = 6 / 7  # of the size: 288 for 336
LOOK_ASPECT = 1.6  # a closer look has at most the patches of a picture of this shape
MAX_ENLARGEMENT = 3.0
MIN_LOOK = 4  # patches along a side


class Prepared(NamedTuple):
    """A picture that is ready for the model."""

    pixels: Tensor  # [C, H, W]
    box: Box  # of the picture, that they show
    picture: Image.Image
    preview: Image.Image
    windows: Sequence[Window] | None  # the objects, if they are given
    alone: bool  # the model is shown only the one window


class View(NamedTuple):
    """What the backbone makes of a box of a picture. The tensors are batches of one."""

    box: Box
    cls: Tensor  # [1, D]
    patches: Tensor  # [1, h, w, D]
    stream: Tensor  # [1, M, D]
    hidden: Tensor  # [1, lead + h * w, D']: see `forward_tapped`

    @property
    def hidden_grid(self) -> Tensor:
        """`[h, w, D']`."""
        rows, columns = self.patches.shape[1:3]
        return self.hidden[0, -rows * columns :].unflatten(0, (rows, columns))


def choose_precision(precision: str | None, fast: bool, device: torch.device) -> str:
    if precision is None:
        return ("int8" if device.type == "cpu" else "fp16") if fast else "fp32"
    if precision not in PRECISIONS:
        raise XtraError(f"The precision is one of {', '.join(PRECISIONS)}; got {precision!r}.")
    if precision == "int8" and device.type != "cpu":
        raise XtraError("int8 is for a CPU. Choose another precision, or pass --device cpu.")
    return precision


class Encoder:
    """Runs a model's blocks in some precision. The model is left as it is."""

    def __init__(self, model: XtraVisionTransformer, size: int, fast: bool, precision: str) -> None:
        fast = fast and not model.labelled  # it compares patches with stored ones, so only its precision may be lower
        self.like, self.fast, self.half = model.factor_token, fast, HALVES.get(precision)
        self.preprocess = Preprocess.for_model(model, size)
        self.vit: Any = model
        self.finder = finder_for(self.vit)
        self.finder_name = self.finder and FINDERS[self.vit.embed_dim]
        if fast:
            patch = max(self.vit.patch_embed.patch_size)
            self.preprocess = self.preprocess._replace(size=max(patch, round(FAST_SIZE * size)), patch=patch)
        if precision == "int8":
            from ..models.int8 import quantized  # here, as ONNX Runtime is slow to import

            self.vit = quantized(self.vit)

    def _pixels(self, shown: Image.Image, columns: int, rows: int) -> Tensor:
        patch = self.preprocess.patch
        return self.preprocess.normalize(shown.resize((columns * patch, rows * patch), Image.Resampling.BICUBIC))

    def prepare(self, picture: Image.Image, windows: Sequence[Window] | None = None, alone: bool = False) -> Prepared:
        """Size an upright RGB picture for the model; with `alone`, only its one window. Any thread may call it."""
        small = preview(picture)
        box = windows[0].box if windows and alone else (0, 0, *picture.size)
        shown = cut(picture, box) if alone else picture
        columns, rows = self.preprocess.grid(*shown.size)
        if self.fast and not alone and min(small.size) >= 2 * self.preprocess.size:
            shown = small
        return Prepared(self._pixels(shown, columns, rows), box, picture, small, windows, alone)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.like.device.type, self.half, enabled=self.half is not None)

    def run(self, pixels: Tensor) -> list[Tensor]:
        """The tensors of a `View`, for a batch `[B, C, H, W]`."""
        with self._autocast():
            *outputs, hidden = forward_tapped(self.vit, pixels.to(self.vit.factor_token))
        return [*(output.to(self.like) for output in outputs), hidden]

    def __call__(self, batch: Sequence[Prepared]) -> list[View]:
        """For pictures of one shape."""
        outputs = self.run(torch.stack([prepared.pixels for prepared in batch]))
        return [View(prepared.box, *(output[i, None] for output in outputs)) for i, prepared in enumerate(batch)]

    def closest_scale(self, box: Box) -> float:
        """The model's pixels for each of the picture's, if it reads the box much as it would a picture of its own."""
        width, height, size = box[2] - box[0], box[3] - box[1], self.preprocess.size
        return min(size / min(width, height), size * math.sqrt(LOOK_ASPECT / (width * height)), MAX_ENLARGEMENT)

    def look(self, picture: Image.Image, box: Box, closeness: float = 1.0) -> View:
        """Read a box at a share of its `closest_scale`."""
        stop_if_abandoned()
        shown, patches_per_pixel = cut(picture, box), closeness * self.closest_scale(box) / self.preprocess.patch
        columns, rows = (max(MIN_LOOK, round(side * patches_per_pixel)) for side in shown.size)
        return View(box, *self.run(self._pixels(shown, columns, rows)[None]))

    def stream_of(self, view: View, seen: Tensor) -> Tensor:
        """The factor tokens `[1, M, D]` if they read only some of the patches `[h, w]`. They choose a specialist."""
        if self.vit.stream_start != tap_block(self.vit):
            return view.stream
        tokens = F.pad(seen.flatten(), (view.hidden.shape[1] - seen.numel(), 0), value=True)
        with self._autocast():
            outputs = resume_tapped(self.vit, view.hidden[:, tokens.to(view.hidden.device)])
        return outputs[2].to(self.like)
