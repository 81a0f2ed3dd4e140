"""How the predictor runs a model's blocks: in which precision, and whether a smaller model stands in for them."""

from typing import Any

import torch
from torch import Tensor

from ..errors import XtraError
from ..models.understudy import Understudy, understudy_for
from ..models.xtra_vit import XtraVisionTransformer

HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}
PRECISIONS = ("fp32", *HALVES, "int8")


def choose_precision(precision: str | None, fast: bool, device: torch.device) -> str:
    if precision is None:
        return ("int8" if device.type == "cpu" else "fp16") if fast else "fp32"
    if precision not in PRECISIONS:
        raise XtraError(f"The precision is one of {', '.join(PRECISIONS)}; got {precision!r}.")
    if precision == "int8" and device.type != "cpu":
        raise XtraError("int8 is for a CPU. Choose another precision, or pass --device cpu.")
    return precision


class Backbone:
    """Gives what the model's `forward_backbone` gives, in the model's dtype. The model is left as it is."""

    def __init__(self, model: XtraVisionTransformer, fast: bool, precision: str) -> None:
        self.like, self.half = model.factor_token, HALVES.get(precision)
        self.understudy: Understudy | None = understudy_for(model) if fast else None
        self.vit: Any = model if self.understudy is None else self.understudy.vit
        if precision == "int8":
            from ..models.int8 import quantized  # here, as ONNX Runtime is slow to import

            self.vit = quantized(self.vit)

    def __call__(self, pixels: Tensor) -> list[Tensor]:
        with torch.autocast(self.like.device.type, self.half, enabled=self.half is not None):
            outputs = self.vit.forward_backbone(pixels.to(self.vit.factor_token))
        if self.understudy is not None:
            outputs = self.understudy.translate(*(output.float() for output in outputs))
        return [output.to(self.like) for output in outputs]
