"""The one training loop, built from timm's loader, optimiser, scheduler, EMA and checkpoint saver."""

import math
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import torch
from timm.data import create_loader
from timm.optim import create_optimizer_v2
from timm.scheduler import create_scheduler_v2
from timm.utils import NativeScaler, dispatch_clip_grad, random_seed

from .._progress import progress, say
from ..configs.checked import (
    BatchSize,
    Checked,
    Count,
    CountOrZero,
    ModelArgs,
    NonNegative,
    Positive,
    Seed,
    Share,
    Size,
    Workers,
)
from ..errors import XtraError
from ..models.checkpoints import read_checkpoint
from ..models.loading import DEFAULT_MODEL
from . import ranks
from .base import ModuleTask
from .muon import Muon
from .run import Run


@dataclass(frozen=True, kw_only=True)
class LoopSettings(Checked):
    model: str = DEFAULT_MODEL
    model_args: ModelArgs = field(default_factory=dict)
    size: Size = 224
    epochs: Count = 100
    steps: Count | None = None  # stop after this many, if that comes before the last epoch's end
    batch_size: BatchSize = 64  # over all ranks
    optimizer: Literal["adamw", "muon"] = "adamw"
    lr: Positive = 5e-4
    min_lr: NonNegative = 0.0
    schedule: Literal["cosine", "linear"] = "cosine"
    warmup_epochs: NonNegative = 0.0
    warmup_steps: CountOrZero = 0
    weight_decay: NonNegative = 0.05
    weight_decay_end: NonNegative | None = None  # reached by a cosine
    layer_decay: Share | None = None
    clip_grad: Positive | None = None
    ema_decay: Share | None = None
    amp: Literal["bfloat16", "float16"] | None = None
    workers: Workers = 2
    seed: Seed = 0
    log_interval: Count = 10
    keep_checkpoints: Count = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.optimizer == "muon" and self.layer_decay is not None:
            raise XtraError("layer_decay needs the optimizer adamw.")

    def doubts(self, given: Collection[str]) -> Iterator[str]:
        yield from super().doubts(given)
        if "min_lr" in given and self.min_lr > self.lr:
            yield f"min_lr is above lr, so the rate stays at lr, {self.lr}."
        if "warmup_steps" in given and self.steps is not None and self.warmup_steps > self.steps:
            yield f"warmup_steps is above steps, so the warm-up is cut to {self.steps // 2} steps."
        if "warmup_steps" in given and "warmup_epochs" in given and self.warmup_steps and self.warmup_epochs:
            yield "warmup_steps and warmup_epochs are both given, so the warm-up lasts for their sum."


@dataclass(frozen=True, kw_only=True)
class VitSettings(LoopSettings):
    trainable_blocks: CountOrZero | None = None  # the last N; by default the whole backbone
    drop_path: Share = 0.1
    grad_checkpointing: bool = False


def make_loader(dataset: Any, settings: LoopSettings, collate: Callable[..., Any] | None = None) -> Any:
    """timm's loader. It sets `dataset.transform`, so a caller with its own must set that afterwards."""
    if settings.batch_size % ranks.world_size():
        raise XtraError(f"A batch of {settings.batch_size} does not divide among {ranks.world_size()} ranks.")
    if len(dataset) < settings.batch_size and not isinstance(dataset, torch.utils.data.IterableDataset):
        raise XtraError(f"{len(dataset)} pictures do not fill a batch of {settings.batch_size}. Lower --batch-size.")
    return create_loader(
        dataset,
        (3, settings.size, settings.size),
        settings.batch_size // ranks.world_size(),
        is_training=True,
        num_workers=settings.workers,
        distributed=ranks.world_size() > 1,
        collate_fn=collate,
        use_prefetcher=False,
        persistent_workers=False,  # new workers take each epoch's seed, so a resumed run repeats an unbroken one
    )


def _make_optimizer(module: torch.nn.Module, settings: LoopSettings) -> torch.optim.Optimizer:
    if settings.optimizer == "muon":
        return Muon(module, settings.lr, settings.weight_decay)
    return create_optimizer_v2(module, "adamw", settings.lr, settings.weight_decay, layer_decay=settings.layer_decay)


def _to(value: Any, device: torch.device) -> Any:
    if isinstance(value, dict):
        return {key: _to(item, device) for key, item in value.items()}
    return [_to(item, device) for item in value] if isinstance(value, list | tuple) else value.to(device)


class Trainer:
    """Trains a task, and saves a checkpoint after each epoch.

    `description` is `describe_model`'s, with whatever else is needed to rebuild the trained module.
    """

    def __init__(
        self, task: ModuleTask, loader: Any, settings: LoopSettings, run: Run, description: dict[str, Any]
    ) -> None:
        self.task, self.loader, self.settings, self.run = task, loader, settings, run
        if len(loader) == 0:
            raise XtraError("The data set does not fill one batch, or does not know its length. Set num_samples.")
        self.total = min(settings.epochs * len(loader), settings.steps or settings.epochs * len(loader))
        self.optimizer = _make_optimizer(task.trainable_module, settings)
        self.scheduler, _ = create_scheduler_v2(
            self.optimizer,
            "cosine" if settings.schedule == "cosine" else "poly",
            num_epochs=self.total,
            warmup_epochs=min(settings.warmup_steps + round(settings.warmup_epochs * len(loader)), self.total // 2),
            warmup_lr=settings.lr / 100,
            min_lr=min(settings.min_lr, settings.lr),
            decay_rate=1.0,  # the power of "poly"
            step_on_epochs=False,
            updates_per_epoch=1,
        )
        amp = settings.amp
        self.autocast = partial(torch.autocast, task.device.type, getattr(torch, amp)) if amp else nullcontext
        self.scaler = NativeScaler(task.device.type) if amp == "float16" else None
        if settings.ema_decay is not None:
            task.setup_ema(settings.ema_decay, use_warmup=True)
        self.first_epoch = self._resume() if run.resuming else 0
        self.saver = run.saver(task, self.optimizer, self.scaler, description, settings.keep_checkpoints)
        if ranks.world_size() > 1:
            task.prepare_distributed([task.device])

    def _resume(self) -> int:
        checkpoint = read_checkpoint(self.run.last)
        try:
            self.task.load_checkpoint_state(checkpoint["state_dict"], checkpoint.get("task_state"))
        except RuntimeError as error:
            raise XtraError(
                f"Cannot resume {self.run.folder}: its model has other shapes. Did the data change?"
            ) from error
        if self.task.has_ema():
            self.task.load_checkpoint_state(checkpoint["state_dict_ema"], checkpoint.get("task_state_ema"), ema=True)
        self.optimizer.load_state_dict(checkpoint["optimizer"])
        if self.scaler is not None:
            self.scaler.load_state_dict(checkpoint[self.scaler.state_dict_key])
        return checkpoint["epoch"] + 1

    def _stop(self, what: str) -> XtraError:
        kept = f"The last good checkpoint is {self.run.last}" if self.run.last.exists() else "No epoch had finished"
        return XtraError(f"{what}, so the run stops. {kept}.")

    def _step(self, batch: Any, step: int) -> dict[str, float]:
        settings = self.settings
        self.scheduler.step_update(step)
        self.task.begin_step(step / len(self.loader))
        if settings.weight_decay_end is not None:
            share = (1 + math.cos(math.pi * step / self.total)) / 2
            for group in self.optimizer.param_groups:
                if group["weight_decay"] > 0:
                    group["weight_decay"] = share * settings.weight_decay + (1 - share) * settings.weight_decay_end
        with self.autocast():
            result = self.task(*_to(batch, self.task.device))
        # Averaged before the check, so that all ranks stop together.
        means = ranks.mean_over_ranks(torch.stack([value.detach().float() for value in result.values()]))
        values = dict(zip(result, means.tolist()))
        if not math.isfinite(values["loss"]):
            raise self._stop(f"The loss is {values['loss']} at step {step}")
        self.optimizer.zero_grad()
        parameters = self.task.get_clip_parameters()
        if self.scaler is not None:
            self.scaler(result["loss"], self.optimizer, clip_grad=settings.clip_grad, parameters=parameters)
        else:
            result["loss"].backward()
            if settings.clip_grad is not None:
                dispatch_clip_grad(parameters, settings.clip_grad)
            self.optimizer.step()
        self.task.update_ema(step + 1)
        return values

    def _epoch(self, epoch: int) -> dict[str, float]:
        random_seed((self.settings.seed * 1_000_003 + epoch * 4099) % 2**31, ranks.rank())
        for source in (self.loader.sampler, self.loader.dataset):
            if hasattr(source, "set_epoch"):
                source.set_epoch(epoch)
        self.task.trainable_module.train()
        steps = range(epoch * len(self.loader), min((epoch + 1) * len(self.loader), self.total))
        rows = []
        for step, batch in progress(zip(steps, self.loader), f"Epoch {epoch + 1}", len(steps)):
            rows.append(self._step(batch, step))
            if ranks.rank() == 0 and (step % self.settings.log_interval == 0 or step == steps[-1]):
                lr = max(group["lr"] for group in self.optimizer.param_groups)
                self.run.log({"epoch": epoch, "step": step, "lr": lr, **rows[-1]})
        if len(rows) < len(steps):
            raise self._stop(f"The data ended after {len(rows)} of the epoch's {len(steps)} batches")
        return {name: sum(row[name] for row in rows) / len(rows) for name in rows[0]}

    def train(self) -> None:
        epochs = math.ceil(self.total / len(self.loader))
        if ranks.rank() == 0:
            self.run.begin(range(self.first_epoch, epochs))
            if self.first_epoch:
                say(f"Resuming after epoch {self.first_epoch} of {epochs}.")
        for epoch in range(self.first_epoch, epochs):
            start = time.monotonic()
            means = self._epoch(epoch)
            if not all(parameter.isfinite().all() for parameter in self.task.get_clip_parameters()):
                raise self._stop(f"The weights are not finite after epoch {epoch + 1}")
            if ranks.rank() == 0:
                self.saver.save_checkpoint(epoch)
                skipped = int(getattr(self.loader.dataset, "unreadable", torch.zeros(1)).sum())
                line = f"Epoch {epoch + 1}/{epochs}, {time.monotonic() - start:.0f} s: {summarize(means)}"
                say(line + (f"; skipped {skipped} unreadable file(s)" if skipped else ""))
                for warning in self.task.review_epoch(means):
                    say(f"Warning: {warning}")


def summarize(values: dict[str, float]) -> str:
    text = "  ".join(f"{name} {value:.4g}" for name, value in values.items() if not name.startswith("usage_"))
    shares = " ".join(f"{value:.2f}" for name, value in values.items() if name.startswith("usage_"))
    return f"{text}  usage {shares}" if shares else text
