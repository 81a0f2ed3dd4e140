"""8-bit matrix products in the blocks, for inference on a CPU. ONNX Runtime computes them."""

import copy
from typing import Any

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
linear (float[tokens, inputs] x) => (float[tokens, outputs] y)
<float step = {0.007874016}, uint8 zero = {128}, float least = {1e-12}> {
    sizes = Abs(x)
    largest = ReduceMax<axes = [1]>(sizes)
    scale = Max(largest, least)
    unit = Div(x, scale)
    whole = QuantizeLinear(unit, step, zero)
    product = com.microsoft.MatMulIntegerToFloat(whole, weight, step, weight_scale, zero)
    scaled = Mul(product, scale)
    y = Add(scaled, bias)
}
"""


class _Int8Linear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.float()
        scale = weight.abs().amax(dim=1).clamp(min=1e-12) / WEIGHT_LEVELS
        constants = {
            "weight": (weight / scale[:, None]).round_().to(torch.int8).T,
            "weight_scale": scale,
            "bias": torch.zeros_like(scale) if linear.bias is None else linear.bias.detach().float(),
        }
        model = onnx.parser.parse_model(GRAPH)
        model.graph.initializer.extend(onnx.numpy_helper.from_array(v.numpy(), name) for name, v in constants.items())
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.enable_cpu_mem_arena = False  # each layer would keep its largest buffers
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch needs the cores in between
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def forward(self, x: Tensor) -> Tensor:
        (y,) = self.session.run(None, {"x": x.flatten(0, -2).float().contiguous().numpy()})
        return torch.from_numpy(y).unflatten(0, x.shape[:-1]).to(x.dtype)


@torch.no_grad()
def quantized(model: Any) -> Any:
    """A copy of a ViT on the CPU, which can neither train nor be saved."""
    layers = {id(layer): _Int8Linear(layer) for layer in model.blocks.modules() if isinstance(layer, nn.Linear)}
    return copy.deepcopy(model, layers)
