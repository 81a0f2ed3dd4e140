"""ONNX graphs for any batch size. XTRA's takes any sides that are whole patches."""

import copy
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import require
from ..models.loading import is_vct


class _Graph(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        if is_vct(self.model):
            concepts = self.model.encode(pixels)
            logits = (self.model.forward_head(concepts),) if self.model.num_classes else ()
            return (concepts, self.model.decode(concepts), *logits)
        features, out = self.model.forward_both(pixels)
        logits = (self.model.forward_head(features),) if self.model.num_classes else ()
        return (out.cls, out.patches, out.factors, out.maps, *logits)


def write_onnx(model: Any, path: Path) -> None:
    require("onnxscript", "onnx")
    graph = _Graph(copy.deepcopy(model).float().cpu()).eval()
    dynamic: dict[int, Any] = {0: torch.export.Dim("batch")}
    if is_vct(model):
        size, outputs = model.img_size, ["concepts", "reconstruction"]
    else:
        patch_h, patch_w = model.patch_embed.patch_size
        rows, columns = (torch.export.Dim(name, min=2, max=512) for name in ("rows", "columns"))
        dynamic |= {2: patch_h * rows, 3: patch_w * columns}
        size, outputs = (5 * patch_h, 7 * patch_w), ["cls", "patches", "factors", "maps"]
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)  # the exporter's notes are about its own internals
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                graph,
                (torch.zeros(2, model.in_chans, *size),),
                input_names=["pixels"],
                output_names=outputs + ["logits"] * bool(model.num_classes),
                dynamic_shapes=[dynamic],
                dynamo=True,
                verbose=False,
            )
    finally:
        logger.setLevel(level)
    assert program is not None
    program.save(path)
