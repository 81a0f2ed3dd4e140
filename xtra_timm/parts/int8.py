"""8-bit matrix products in the blocks, for inference on a CPU. ONNX Runtime computes them."""

import copy
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

# Without VNNI instructions, a CPU adds two products in 16 bits. Weights of 7 bits keep that sum from overflowing.
WEIGHT_LEVELS = 63

# Each token has a scale of its own. One for the whole input would be used up by DINOv2's few huge tokens, and would tie
# a picture's result to its batch.
GRAPH = """
<ir_version: 9, opset_import: ["" : 17, "com.microsoft" : 1]>
linears (float[tokens, inputs] x, int64 layer) => (float[tokens, outputs] y)
<float step = {{0.007874016}}, uint8 zero = {{128}}, float least = {{1e-12}}> {{
    sizes = Abs(x)
    largest = ReduceMax<axes = [1]>(sizes)
    scale = Max(largest, least)
    unit = Div(x, scale)
    whole = QuantizeLinear(unit, step, zero)
    {}
}}
"""
LAYER = """
    product{i} = com.microsoft.MatMulIntegerToFloat(whole, weight{i}, step, weight_scale{i}, zero)
    scaled{i} = Mul(product{i}, scale)
    {y} = Add(scaled{i}, bias{i})
"""
BRANCH = """
    middle{middle} = Constant<value = int64 {{{middle}}}>()
    is_before{middle} = Less(layer, middle{middle})
    {y} = If(is_before{middle}) <
        then_branch = before{middle} () => (float[tokens, ?] before{middle}) {{ {before} }},
        else_branch = after{middle} () => (float[tokens, ?] after{middle}) {{ {after} }}
    >
"""


def _choice(start: int, stop: int, y: str) -> str:
    """Nodes that give `y` by whichever of these layers was asked for."""
    if stop - start == 1:
        return LAYER.format(i=start, y=y)
    middle = (start + stop) // 2
    before, after = _choice(start, middle, f"before{middle}"), _choice(middle, stop, f"after{middle}")
    return BRANCH.format(middle=middle, y=y, before=before, after=after)


class _Products:
    """All the layers in one graph, as each session would start threads of its own."""

    def __init__(self, linears: Sequence[nn.Linear]) -> None:
        model = onnx.parser.parse_model(GRAPH.format(_choice(0, len(linears), "y")))
        for i, linear in enumerate(linears):
            weight = linear.weight.float()
            scale = weight.abs().amax(dim=1).clamp(min=1e-12) / WEIGHT_LEVELS
            constants = {
                f"weight{i}": (weight / scale[:, None]).round_().to(torch.int8).T,
                f"weight_scale{i}": scale,
                f"bias{i}": torch.zeros_like(scale) if linear.bias is None else linear.bias.detach().float(),
            }
            model.graph.initializer.extend(onnx.numpy_helper.from_array(v.numpy(), k) for k, v in constants.items())
        self.__setstate__((model.SerializeToString(), torch.get_num_threads()))

    def __getstate__(self) -> tuple[bytes, int]:
        return self.graph, self.threads

    def __setstate__(self, state: tuple[bytes, int]) -> None:
        self.graph, self.threads = state
        self.sessions: dict[int, Any] = {}
        self.lock = threading.Lock()

    def session(self) -> Any:
        """A caller that keeps to one core must not be helped by the threads of the others."""
        threads = 1 if torch.get_num_threads() == 1 else max(self.threads, torch.get_num_threads())
        with self.lock:
            if threads not in self.sessions:
                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads = threads
                options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch runs in between
                self.sessions[threads] = onnxruntime.InferenceSession(self.graph, options, ["CPUExecutionProvider"])
        return self.sessions[threads]


class _Int8Linear(nn.Module):
    def __init__(self, products: _Products, index: int) -> None:
        super().__init__()
        self.products, self.index = products, np.array(index, np.int64)

    def forward(self, x: Tensor) -> Tensor:
        (y,) = self.products.session().run(
            None, {"x": x.flatten(0, -2).float().contiguous().numpy(), "layer": self.index}
        )
        return torch.from_numpy(y).unflatten(0, x.shape[:-1]).to(x.dtype)


@torch.no_grad()
def quantized(model: Any) -> Any:
    """A copy of a ViT on the CPU, which cannot train."""
    linears = [layer for layer in model.blocks.modules() if isinstance(layer, nn.Linear)]
    products = _Products(linears)
    return copy.deepcopy(model, {id(layer): _Int8Linear(products, i) for i, layer in enumerate(linears)})
