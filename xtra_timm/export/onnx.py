"""ONNX graphs for any batch size. XTRA's takes any sides that are whole patches."""

import copy
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import require
from .families import Profile


class _Graph(nn.Module):
    def __init__(self, model: Any, profile: Profile) -> None:
        super().__init__()
        self.model, self.profile = model, profile

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        features, outputs = self.profile.run(self.model, pixels)
        logits = [self.model.forward_head(features)] if self.model.num_classes else []
        return (*outputs, *logits)


def write_onnx(model: Any, profile: Profile, path: Path) -> None:
    require("onnxscript", "onnx")
    graph = _Graph(copy.deepcopy(model).float().cpu(), profile).eval()
    dynamic: dict[int, Any] = {0: torch.export.Dim("batch")}
    if profile.size_step is not None:
        rows, columns = (torch.export.Dim(name, min=2, max=512) for name in ("rows", "columns"))
        dynamic |= {2: profile.size_step[0] * rows, 3: profile.size_step[1] * columns}
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)  # the exporter's notes are about its own internals
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                graph,
                (torch.zeros(2, model.in_chans, *profile.size),),
                input_names=["pixels"],
                output_names=profile.output_names + ["logits"] * bool(model.num_classes),
                dynamic_shapes=[dynamic],
                dynamo=True,
                verbose=False,
            )
    finally:
        logger.setLevel(level)
    assert program is not None
    program.model.metadata_props.update({key: json.dumps(value) for key, value in profile.metadata.items() if value})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.save(path)
