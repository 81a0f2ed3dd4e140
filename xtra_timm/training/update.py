"""One optimiser step, which passes over a non-finite gradient without waiting for the device."""

import math
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import torch
from timm.optim import create_optimizer_v2
from timm.scheduler import create_scheduler_v2
from torch import Tensor, nn

from .base import ModuleTask
from .muon import Muon
from .settings import LoopSettings

SCALER_KEY = "amp_scaler"


class LossScaler(torch.amp.GradScaler):
    state_dict_key = SCALER_KEY  # where timm's saver puts it


def _make_optimizer(module: nn.Module, settings: LoopSettings, device: torch.device) -> Any:
    if settings.optimizer == "muon":
        return Muon(module, settings.lr, settings.weight_decay)
    options = {"layer_decay": settings.layer_decay, "fused": device.type in ("cpu", "cuda")}
    return create_optimizer_v2(module, "adamw", settings.lr, settings.weight_decay, **options)


class Updater:
    """Owns the optimiser and its schedules, for a run of `total` steps with `epoch_steps` in each epoch."""

    def __init__(self, task: ModuleTask, settings: LoopSettings, total: int, epoch_steps: int) -> None:
        self.task, self.settings, self.total, self.epoch_steps = task, settings, total, epoch_steps
        self.optimizer = _make_optimizer(task.trainable_module, settings, task.device)
        self.scheduler, _ = create_scheduler_v2(
            self.optimizer,
            "cosine" if settings.schedule == "cosine" else "poly",
            num_epochs=total,
            warmup_epochs=min(settings.warmup_steps + round(settings.warmup_epochs * epoch_steps), total // 2),
            warmup_lr=settings.lr / 100,
            min_lr=min(settings.min_lr, settings.lr),
            decay_rate=1.0,  # the power of "poly"
            step_on_epochs=False,
            updates_per_epoch=1,
        )
        self.scaler = LossScaler(task.device.type, enabled=settings.amp == "float16")
        self.parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        self.with_buffers = [module for module in task.trainable_module.modules() if list(module.buffers(False))]

    def load(self, checkpoint: dict[str, Any]) -> None:
        """Take the optimiser's moments from a checkpoint, but its rates from today's settings."""
        stored, groups = checkpoint["optimizer"], self.optimizer.state_dict()["param_groups"]
        if [group["params"] for group in stored["param_groups"]] != [group["params"] for group in groups]:
            raise RuntimeError("The optimiser has other parameters.")
        self.optimizer.load_state_dict({"state": stored["state"], "param_groups": groups})
        if checkpoint.get(SCALER_KEY):
            self.scaler.load_state_dict(checkpoint[SCALER_KEY])

    def _schedule(self, step: int) -> float:
        settings = self.settings
        self.scheduler.step_update(step)
        self.task.begin_step(step / self.epoch_steps)
        if settings.weight_decay_end is not None:
            share = (1 + math.cos(math.pi * step / self.total)) / 2
            for group in self.optimizer.param_groups:
                if group["weight_decay"] > 0:
                    group["weight_decay"] = share * settings.weight_decay + (1 - share) * settings.weight_decay_end
        return max(group["lr"] for group in self.optimizer.param_groups)

    def _backward(self, batch: Any, is_last: bool) -> dict[str, Tensor]:
        amp = self.settings.amp
        with nullcontext() if is_last else self.task.no_sync():
            with torch.autocast(self.task.device.type, getattr(torch, amp)) if amp else nullcontext():
                result = self.task(*batch)
            # The factor is NaN if the loss is not finite. That spoils the gradient, and so all ranks skip together.
            factor = 0 * result["loss"].detach().float() + 1 / self.settings.grad_accum_steps
            self.scaler.scale(result["loss"] * factor).backward()
        return result

    def _apply(self, skip: Tensor) -> None:
        if self.scaler.is_enabled():  # it has seen the gradients, and skips by itself
            self.scaler.step(self.optimizer)
            self.scaler.update()
        elif self.optimizer.defaults["fused"]:
            self.optimizer.found_inf = skip.float()  # as the scaler does it: the kernel reads this on the device
            self.optimizer.step()
        elif not skip:
            self.optimizer.step()

    def __call__(self, batches: Iterable[Any], step: int) -> tuple[float, dict[str, Tensor]]:
        """Take one step on `grad_accum_steps` batches.

        Returns the learning rate and, still on the device, the task's values with "grad_norm" and two flags.
        "skipped" says that the step changed nothing, and "failed" that a lower loss scale would not have helped.
        """
        lr, passes = self._schedule(step), self.settings.grad_accum_steps
        buffers = [b for module in self.with_buffers for b in module.buffers(False) if b.is_floating_point()]
        buffers_before = [buffer.clone() for buffer in buffers]
        self.optimizer.zero_grad()
        rows = []
        for number, batch in enumerate(batches, start=1):
            result = self._backward(batch, number == passes)
            rows.append(torch.stack([value.detach().float() for value in result.values()]))
        values = dict(zip(result, torch.stack(rows).mean(dim=0)))

        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.get_total_norm([p.grad for p in self.parameters if p.grad is not None])
        skip = ~norm.isfinite()
        overflow = values["loss"].isfinite() & (self.scaler.scale(torch.ones_like(norm)) > 1)
        if self.settings.clip_grad is not None:
            nn.utils.clip_grads_with_norm_(self.parameters, self.settings.clip_grad, norm)
        self._apply(skip)
        for buffer, before in zip(buffers, buffers_before):  # such as a batch norm's statistics
            buffer.copy_(torch.where(skip, before, buffer))
        self.task.update_ema(step + 1)
        return lr, values | {"grad_norm": norm, "skipped": skip, "failed": skip & ~overflow}
