"""The settings of the training loop."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Literal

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
from ..defaults import DEFAULT_MODEL
from ..errors import XtraError


@dataclass(frozen=True, kw_only=True)
class LoopSettings(Checked):
    model: str = DEFAULT_MODEL
    model_args: ModelArgs = field(default_factory=dict)
    size: Size = 224
    epochs: Count = 100
    steps: Count | None = None  # stop after this many, if that comes before the last epoch's end
    batch_size: BatchSize = 64  # of one step, over all ranks
    grad_accum_steps: BatchSize = 1  # passes that a step's batch is split into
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
    tf32: bool = True  # on NVIDIA's GPUs
    compile: bool = False
    max_skipped_steps: Count = 10  # so many non-finite steps in a row stop the run
    workers: Workers = 2
    seed: Seed = 0
    log_interval: Count = 10
    tensorboard: bool = False
    checkpoint_minutes: Positive | None = 30.0  # as well as after each epoch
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
