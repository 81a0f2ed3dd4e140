"""A step of the training loop against a bare forward pass, backward pass and update. `speed.py --loop` runs this."""

import copy
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import torch
from timm.data import resolve_model_data_config
from timm.optim import create_optimizer_v2

from xtra_timm.configs import load_settings
from xtra_timm.training.loop import Trainer
from xtra_timm.training.pretrain import PretrainSettings
from xtra_timm.training.run import Run
from xtra_timm.training.student import build_student
from xtra_timm.training.task import XtraTask
from xtra_timm.training.teacher import FrozenTeacher, choose_labeller


class Turns:
    """A loader that times the loop between its batches, and gives a bare copy of the task its turns in between.

    A turn is as long as the interval between the log's rows, so each has its share of the reading and writing.
    """

    def __init__(self, task: XtraTask, settings: PretrainSettings, rounds: int) -> None:
        self.bare, self.settings, self.rounds = copy.deepcopy(task).train(), settings, rounds
        self.optimizer = create_optimizer_v2(self.bare.trainable_module, "adamw", settings.lr / 10, 0.05, fused=True)
        views = torch.randn(2 * settings.batch_size, 3, settings.size, settings.size)
        self.batch = (views if task.device.type == "cpu" else views.pin_memory(), torch.zeros(len(views)))
        self.seconds: dict[str, list[float]] = {"bare": [], "loop": []}

    def __len__(self) -> int:
        return (self.rounds + 1) * self.settings.log_interval + 1  # the last batch only stops the clock

    def _now(self) -> float:
        if self.bare.device.type == "cpu":
            return time.process_time()  # which other programs on the machine do not add to
        torch.accelerator.synchronize()
        return time.perf_counter()

    def _bare_step(self, batch: list[torch.Tensor]) -> None:
        amp = self.settings.amp
        with torch.autocast(self.bare.device.type, getattr(torch, amp or "bfloat16"), enabled=amp is not None):
            loss = self.bare(*batch)["loss"]
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def __iter__(self) -> Iterator[tuple[torch.Tensor, ...]]:
        placed = [tensor.to(self.bare.device) for tensor in self.batch]
        for name in islice(cycle(["bare", "loop", "loop", "bare"]), 2 * (self.rounds + 1)):
            start = self._now()
            for _ in range(self.settings.log_interval):
                if name == "loop":
                    yield self.batch
                else:
                    self._bare_step(placed)
            self.seconds[name].append(self._now() - start)
        yield self.batch


def loop_ratio(config: str, batch_size: int, rounds: int, device: str) -> dict[str, float]:
    """Both sides run the recipe's student, teachers and losses on one batch that is already in memory."""
    settings = load_settings(PretrainSettings, config, {"batch_size": batch_size, "epochs": 1, "log_interval": 10})
    vit = build_student(settings, "scratch").to(device)
    pictures = resolve_model_data_config(vit)
    teacher = FrozenTeacher(settings.teacher, pictures, settings.teacher_size)
    task = XtraTask(vit, teacher, settings, labeller=choose_labeller(vit, False, pictures, settings))
    turns = Turns(task, settings, rounds)
    with tempfile.TemporaryDirectory() as folder:
        Trainer(task, turns, settings, Run(Path(folder), "pretrain", settings), {"architecture": config}).train()
    bare, loop = (turns.seconds[name][1:] for name in ("bare", "loop"))  # the first turns warm up
    ratios = [ours / theirs for ours, theirs in zip(loop, bare)]
    scores = {"loop": sum(loop) / sum(bare), "least": min(ratios), "most": max(ratios)}
    return scores | {"bare_seconds": sum(bare) / (rounds * settings.log_interval)}
