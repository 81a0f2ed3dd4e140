"""8-bit matrix products in the blocks, for inference on a CPU."""

import warnings

import torch
from torch import Tensor, nn

from ..errors import XtraError
from .xtra_vit import XtraVisionTransformer


class _Int8Linear(nn.Module):
    """torch's dynamic int8 layer has one scale for a whole input, which DINOv2's few huge tokens would use up.

    Each token is therefore brought to the same range first, and back afterwards.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.bias, linear.bias = linear.bias, None  # type: ignore[assignment]
        config = {nn.Linear: torch.ao.quantization.per_channel_dynamic_qconfig}
        self.product = torch.ao.quantization.quantize_dynamic(nn.Sequential(linear), config, inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        scale = torch.maximum(x.amax(dim=-1, keepdim=True), -x.amin(dim=-1, keepdim=True)).clamp_(min=1e-12)
        y = self.product(x / scale)
        return y.mul_(scale) if self.bias is None else torch.addcmul(self.bias, y, scale, out=y)


@torch.no_grad()
def quantize(model: XtraVisionTransformer) -> None:
    """Change the model in place. It can then neither train nor be saved."""
    if model.factor_token.device.type != "cpu":
        raise XtraError("int8 is for a CPU. Leave out --int8, or pass --device cpu.")
    if not hasattr(getattr(torch.ao, "quantization", None), "quantize_dynamic"):
        raise XtraError(f"torch {torch.__version__} has no dynamic int8 layers. Leave out --int8.")
    backend = torch.backends.quantized
    if backend.engine == "none":  # torch chooses none by itself on ARM
        if "qnnpack" not in backend.supported_engines:
            raise XtraError("This build of torch has no int8 engine. Leave out --int8.")
        backend.engine = "qnnpack"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch deprecates these layers; its other int8 product is far slower on AVX2
        for parent in list(model.blocks.modules()):
            for name, child in list(parent.named_children()):
                if isinstance(child, nn.Linear):
                    setattr(parent, name, _Int8Linear(child))
