"""Adaptive average pooling for every device."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class PortablePool(nn.Module):
    """`nn.AdaptiveAvgPool2d` as two matrix products. Apple's GPUs refuse its sizes unless they divide the input's."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def _weights(self, length: int) -> Tensor:
        """`[length, size]`: each input's share of each output."""
        return F.adaptive_avg_pool1d(torch.eye(length, device="cpu"), self.size)

    def forward(self, x: Tensor) -> Tensor:
        rows, columns = (self._weights(length).to(x) for length in x.shape[-2:])
        return rows.T @ x @ columns
