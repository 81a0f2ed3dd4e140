"""An ONNX graph with features, factors and maps, for any batch size and any sides that are whole patches."""

import copy
import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from ..errors import require
from ..models.xtra_vit import XtraVisionTransformer


class _Graph(nn.Module):
    def __init__(self, model: XtraVisionTransformer) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        features, out = self.model.forward_both(pixels)
        logits = (self.model.forward_head(features),) if self.model.num_classes else ()
        return (out.cls, out.patches, out.factors, out.maps, *logits)


def write_onnx(model: XtraVisionTransformer, path: Path) -> None:
    require("onnxscript", "onnx")
    graph = _Graph(copy.deepcopy(model).float().cpu()).eval()
    patch_h, patch_w = model.patch_embed.patch_size
    rows, columns = (torch.export.Dim(name, min=2, max=512) for name in ("rows", "columns"))
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)  # the exporter's notes are about its own internals
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                graph,
                (torch.zeros(2, model.in_chans, 5 * patch_h, 7 * patch_w),),
                input_names=["pixels"],
                output_names=["cls", "patches", "factors", "maps"] + ["logits"] * bool(model.num_classes),
                dynamic_shapes=[{0: torch.export.Dim("batch"), 2: patch_h * rows, 3: patch_w * columns}],
                dynamo=True,
                verbose=False,
            )
    finally:
        logger.setLevel(level)
    assert program is not None
    program.save(path)
