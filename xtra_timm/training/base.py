"""What every module that is trained around a backbone needs."""

from collections.abc import Callable
from typing import Any

import torch
from timm.models import group_parameters
from timm.task import TrainingTask
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ..errors import XtraError
from ..models.xtra_vit import XtraVisionTransformer, is_factor_key
from .collapse import CollapseWatch


class ViTContainer(nn.Module):
    """Shows timm's optimiser factory the inner ViT's weight-decay exemptions and layers."""

    # The factor blocks that a loss trains, by prefix. Their matrices decay; their tokens and prototypes never do.
    decayed: tuple[str, ...] = ()

    def _inner(self) -> tuple[str, XtraVisionTransformer]:
        return next((f"{name}.", m) for name, m in self.named_modules() if isinstance(m, XtraVisionTransformer))

    def no_weight_decay(self) -> set[str]:
        prefix, vit = self._inner()
        matrices = {f"{name}.weight" for name, module in vit.named_modules() if isinstance(module, nn.Linear)}
        decayed = {name for name in matrices if name.startswith(self.decayed)}
        return {prefix + name for name in vit.no_weight_decay() - decayed}

    def group_matcher(self, coarse: bool = False) -> Callable[[str], int]:
        prefix, vit = self._inner()
        layers = group_parameters(vit, vit.group_matcher(coarse), reverse=True)
        layers = {prefix + name: layer for name, layer in layers.items() if not name.startswith("head.")}
        top = max(layers.values()) + 1
        return lambda name: layers.get(name, top)


class ModuleTask(TrainingTask):
    """A task with one trainable module. timm's base class leaves it out of DDP, and the ranks would drift apart."""

    watch: CollapseWatch | None = None

    def __init__(self, module: nn.Module) -> None:
        first = next(module.parameters())
        super().__init__(device=first.device, dtype=first.dtype, verbose=False)
        self.trainable_module: Any = module

    def prepare_distributed(self, device_ids: list[Any] | None = None, **ddp_kwargs: Any) -> "ModuleTask":
        device_ids = None if self.device.type == "cpu" else device_ids
        self.trainable_module = DistributedDataParallel(self.trainable_module, device_ids=device_ids, **ddp_kwargs)
        return self

    def compile(self, backend: str = "inductor", mode: str | None = None, **compile_kwargs: Any) -> Any:
        self.trainable_module = torch.compile(self.trainable_module, backend=backend, mode=mode, **compile_kwargs)
        return self.trainable_module

    def begin_step(self, epoch: float) -> None:
        """Told the fractional epoch, for schedules of its own."""

    def review_epoch(self, means: dict[str, float]) -> list[str]:
        """Warnings, given an epoch's mean logged values."""
        return [] if self.watch is None else self.watch.review()


def train_last_blocks(vit: XtraVisionTransformer, count: int | None) -> None:
    """Freeze the embedding and all but the last `count` blocks. The factor weights stay as they are."""
    if count is None:
        return
    if not 0 <= count <= len(vit.blocks):
        raise XtraError(f"trainable_blocks must be from 0 to {len(vit.blocks)}; got {count}.")
    trained = tuple(f"blocks.{i}." for i in range(len(vit.blocks) - count, len(vit.blocks)))
    for name, parameter in vit.named_parameters():
        if not is_factor_key(name):
            parameter.requires_grad_(name.startswith((*trained, "head.")) or (count > 0 and name.startswith("norm.")))
