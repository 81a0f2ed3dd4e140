"""Muon for small models on a CPU.

Released runs store this optimiser's state, which neither timm's Muon nor torch's loads: their parameter groups differ.
It is also quicker, as it hands timm's iteration all the matrices of one shape at once, in single precision. For
vct_tiny on one core, a step of timm's takes 1.5 times as long, and one of torch's 1.9 times.
"""

from typing import Any

import torch
from timm.optim.muon import zeropower_via_newtonschulz
from torch import nn

MOMENTUM = 0.95
QUINTIC = [(3.4445, -4.7750, 2.0315)]  # Jordan et al., 2024


class Muon(torch.optim.AdamW):
    """Muon with weight decay for the linear layers' weights, and Adam for all else, at one learning rate."""

    def __init__(self, module: nn.Module, lr: float, weight_decay: float) -> None:
        matrices = {layer.weight for layer in module.modules() if isinstance(layer, nn.Linear)}
        groups: dict[torch.Size | None, list[nn.Parameter]] = {}
        for parameter in module.parameters():
            if parameter.requires_grad:
                groups.setdefault(parameter.shape if parameter in matrices else None, []).append(parameter)
        super().__init__(
            [
                {"params": params, "orthogonal": bool(shape), "weight_decay": weight_decay if shape else 0.0}
                for shape, params in groups.items()
            ],
            lr,
            foreach=True,
        )

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            weights = group["params"]
            if not group["orthogonal"]:
                continue
            gradients = torch.stack([torch.zeros_like(w) if w.grad is None else w.grad for w in weights])
            state = self.state[weights[0]]
            if not state:  # AdamW's loader expects a step in every state
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(gradients))
            ahead = gradients.lerp(state["momentum"].lerp_(gradients, 1 - MOMENTUM), MOMENTUM)
            updates = zeropower_via_newtonschulz(ahead, 5, QUINTIC, dtype=torch.float32)
            rate = group["lr"] * 0.2 * max(weights[0].shape) ** 0.5  # the size of a typical step of Adam's
            for weight, update in zip(weights, updates):
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=rate)
                weight.grad = None  # so that AdamW passes it over
        return super().step(closure)
