"""A model's twin for inference, with quicker kernels in its blocks. On a CPU, ONNX Runtime computes some."""

import copy
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from ..layers.attention import OneWayAttention

HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}
NOTHING = torch.zeros(0, 0, 0)

# Without VNNI instructions, a CPU adds two products in 16 bits. Weights of 7 bits keep that sum from overflowing.
WEIGHT_LEVELS = 63

GRAPH = """
<ir_version: 9, opset_import: ["" : 17, "com.microsoft" : 1]>
layers (float[?, ?, ?] x, float[?, ?, ?] k, float[?, ?, ?] v, int64 layer) => (float[?, ?, ?] y)
{{ {} }}
"""
ATTENTION = """
    {y} = com.microsoft.MultiHeadAttention<num_heads = HEADS>(x, k, v)
"""
LAYER = """
    {y} = com.microsoft.DynamicQuantizeMatMul(x, weight{i}, weight_scale{i}, , bias{i})
"""
# After an MLP's activation, DINOv2 has a few huge tokens, which would use up a scale that all shared.
LAYER_BY_TOKEN = """
    sizes{i} = Abs(x)
    largest{i} = ReduceMax<axes = [2]>(sizes{i})
    least{i} = Constant<value = float {{1e-12}}>()
    scale{i} = Max(largest{i}, least{i})
    unit{i} = Div(x, scale{i})
    product{i} = com.microsoft.DynamicQuantizeMatMul(unit{i}, weight{i}, weight_scale{i})
    scaled{i} = Mul(product{i}, scale{i})
    {y} = Add(scaled{i}, bias{i})
"""
BRANCH = """
    middle{middle} = Constant<value = int64 {{{middle}}}>()
    is_before{middle} = Less(layer, middle{middle})
    {y} = If(is_before{middle}) <
        then_branch = before{middle} () => (float[?, ?, ?] before{middle}) {{ {before} }},
        else_branch = after{middle} () => (float[?, ?, ?] after{middle}) {{ {after} }}
    >
"""


def _choice(layers: Sequence[str], start: int, stop: int, y: str) -> str:
    """Nodes that give `y` by whichever of these layers was asked for."""
    if stop - start == 1:
        return layers[start].format(i=start, y=y)
    middle = (start + stop) // 2
    before, after = _choice(layers, start, middle, f"before{middle}"), _choice(layers, middle, stop, f"after{middle}")
    return BRANCH.format(middle=middle, y=y, before=before, after=after)


class _Graph:
    """The attention and the 8-bit layers in one graph, as each session would start threads of its own."""

    def __init__(self, heads: int, linears: Mapping[str, nn.Linear]) -> None:
        layers = [LAYER_BY_TOKEN if name.endswith("fc2") else LAYER for name in linears]
        layers.insert(0, ATTENTION.replace("HEADS", str(heads)))
        model = onnx.parser.parse_model(GRAPH.format(_choice(layers, 0, len(layers), "y")))
        for i, linear in enumerate(linears.values(), start=1):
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

    def run(self, layer: int, x: Tensor, k: Tensor = NOTHING, v: Tensor = NOTHING) -> Tensor:
        inputs = {name: each.float().contiguous().numpy() for name, each in zip("xkv", (x, k, v))}
        return torch.from_numpy(self.session().run(None, inputs | {"layer": np.array(layer)})[0]).to(x.dtype)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, hooks: bool) -> Tensor:
        """As `OneWayAttention._attend`, and twice as fast as torch's own on a CPU."""
        return self.run(0, *(each.transpose(1, 2).flatten(2) for each in (q, k, v)))


class _Int8Linear(nn.Module):
    def __init__(self, graph: _Graph, layer: int) -> None:
        super().__init__()
        self.graph, self.layer = graph, layer

    def forward(self, x: Tensor) -> Tensor:
        """One picture at a time, so that its result does not depend on its batch."""
        return self.graph.run(self.layer, x) if len(x) == 1 else torch.cat([self(each) for each in x.split(1)])


@torch.no_grad()
def quick_twin(model: Any, precision: str) -> Any:
    """It cannot train, and shares with the model all tensors but the matrices that it converts."""
    shared: dict[int, Any] = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
    linears = {name: layer for name, layer in model.blocks.named_modules() if isinstance(layer, nn.Linear)}
    heads = next((layer.num_heads for layer in model.blocks.modules() if isinstance(layer, OneWayAttention)), 1)
    graph = _Graph(heads, linears if precision == "int8" else {})
    for place, layer in enumerate(linears.values(), start=1):
        if precision == "int8":
            shared[id(layer)] = _Int8Linear(graph, place)
        else:  # autocast would convert them anew for each picture
            shared |= {id(each): nn.Parameter(each.to(HALVES[precision]), False) for each in layer.parameters()}
    twin = copy.deepcopy(model, shared)
    for layer in twin.blocks.modules():
        if isinstance(layer, OneWayAttention) and layer.num_heads == heads and model.factor_token.is_cpu:
            layer._attend = graph.attend  # type: ignore[method-assign]
    return twin
