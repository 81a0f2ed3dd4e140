"""The one training loop, built from timm's optimiser, scheduler, EMA and checkpoint saver."""

import dataclasses
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import torch
from timm.utils import random_seed, unwrap_model

from ..errors import XtraError
from ..io.progress import progress, say
from ..models.checkpoints import read_checkpoint
from . import ranks
from .base import ModuleTask
from .batches import batches_after, make_loader, on_device
from .random_state import get_random_state, set_random_state
from .report import Probe, Reporter, require_tensorboard
from .run import Run
from .settings import LoopSettings, VitSettings
from .tally import Tally, summarize
from .update import Updater

__all__ = ["LoopSettings", "Trainer", "VitSettings", "make_loader"]

MOST_UNREAD_STEPS = 50  # however rarely it logs, the loop looks this often at the values and at the clock


@contextmanager
def tf32(enabled: bool) -> Iterator[None]:
    """For matrix products and convolutions alike. The caller's settings come back afterwards."""
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as stack:
        for backend in (torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn):
            stack.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
            backend.fp32_precision = "tf32" if enabled else "ieee"
        yield


class Trainer:
    """Trains a task, with a checkpoint after each epoch and after every `checkpoint_minutes`.

    Args:
        task: Called with a batch's items. It returns scalars, among them the "loss".
        loader: Anything with a length that gives batches. A step takes `grad_accum_steps` of them.
        settings: The loop's.
        run: The folder to write in, or to resume from.
        description: `describe_model`'s, with whatever else is needed to rebuild the trained module.
        probe: Looks at the model after each epoch, on the first rank.
    """

    def __init__(
        self,
        task: ModuleTask,
        loader: Any,
        settings: LoopSettings,
        run: Run,
        description: dict[str, Any],
        probe: Probe | None = None,
    ) -> None:
        self.task, self.loader, self.settings, self.run = task, loader, settings, run
        self.description, self.probe = description, probe
        if settings.tensorboard:
            require_tensorboard()
        self.epoch_steps = len(loader) // settings.grad_accum_steps
        if self.epoch_steps == 0:
            raise XtraError("The data set does not fill one batch, or does not know its length. Set num_samples.")
        self.total = min(settings.epochs * self.epoch_steps, settings.steps or settings.epochs * self.epoch_steps)
        self.epochs = math.ceil(self.total / self.epoch_steps)
        self.updater = Updater(task, settings, self.total, self.epoch_steps)
        if settings.ema_decay is not None:
            task.setup_ema(settings.ema_decay, use_warmup=True)
        self.step, self.tally = 0, Tally()  # `step` is the next to take
        self.random_state: dict[str, Any] | None = None
        if run.resuming:
            self._resume(read_checkpoint(run.last))
        if settings.compile:
            task.compile()
        if ranks.world_size() > 1:
            task.prepare_distributed([task.device])

    def _resume(self, checkpoint: dict[str, Any]) -> None:
        try:
            self.task.load_checkpoint_state(checkpoint["state_dict"], checkpoint.get("task_state"))
            self.updater.load(checkpoint)
        except RuntimeError as error:
            raise XtraError(
                f"Cannot resume {self.run.folder}: its model has other shapes. Did the data change?"
            ) from error
        if self.task.has_ema():
            self.task.load_checkpoint_state(checkpoint["state_dict_ema"], checkpoint.get("task_state_ema"), ema=True)
        self.step = (checkpoint["epoch"] + 1) * self.epoch_steps
        if place := getattr(checkpoint["args"], "place", None):  # the first release stored only whole epochs
            # An epoch's length can change with the number of ranks, so the place counts from the epoch's start.
            self.step = place["epoch"] * self.epoch_steps + min(place["step"], self.epoch_steps)
            self.tally = Tally(**place["tally"])
            same_seed = checkpoint["args"].xtra["seed"] == self.settings.seed
            if self.step % self.epoch_steps and same_seed and len(place["random"]) == ranks.world_size():
                self.random_state = place["random"][ranks.rank()]

    def _stop(self, what: str) -> XtraError:
        if not self.run.last.exists():
            return XtraError(f"{what}, so the run stops. There is no checkpoint yet.")
        return XtraError(f"{what}, so the run stops. The last good checkpoint is {self.run.last}.")

    def _save(self, ends_epoch: bool) -> None:
        """All ranks call this. A run that is failing leaves its last good checkpoint alone."""
        if self.tally.failed_in_a_row and self.step < self.total:
            return
        if not torch.stack([parameter.isfinite().all() for parameter in self.updater.parameters]).all():
            raise self._stop(f"The weights are not finite after step {self.step - 1}")
        random_states = ranks.from_all(get_random_state(self.task.device))
        if ranks.rank() == 0:
            epoch, step = divmod(self.step, self.epoch_steps)
            tally = dataclasses.asdict(self.tally)
            self.saver.args.place = {"epoch": epoch, "step": step, "tally": tally, "random": random_states}
            if ends_epoch:
                self.saver.save_checkpoint((self.step - 1) // self.epoch_steps)
            else:
                self.saver.save_last(epoch - 1)
        self.saved_at = time.monotonic()

    def _is_time_to_save(self) -> bool:
        minutes = self.settings.checkpoint_minutes
        is_due = minutes is not None and time.monotonic() - self.saved_at >= 60 * minutes
        return bool(ranks.mean_over_ranks(torch.tensor(float(is_due), device=self.task.device)))  # clocks differ

    def _read_values(self) -> dict[str, float]:
        """The last step's. This is where the loop waits for the device, and where all ranks stop together."""
        limit = self.settings.max_skipped_steps
        if self.step == self.total:  # there is no later step to show that the failures were chance
            limit = min(limit, 2, self.total)
        values = self.tally.read(self.settings.max_skipped_steps)
        if self.tally.failed_in_a_row >= limit:
            count = self.tally.failed_in_a_row
            error = self._stop(f"The loss or its gradient was not finite in {count} step(s) in a row")
            raise XtraError(f"{error} Try a lower lr, or another clip_grad, amp or seed; --resume accepts them.")
        return values | {"skipped_steps": self.tally.skipped}

    def _batches(self, epoch: int) -> Iterator[Any]:
        """The rest of the epoch, with every generator as it is at this step of an unbroken run."""
        random_seed((self.settings.seed * 1_000_003 + epoch * 4099) % 2**31, ranks.rank())
        done = self.step - epoch * self.epoch_steps
        batches = batches_after(self.loader, epoch, done * self.settings.grad_accum_steps)
        if self.random_state is not None:
            set_random_state(self.random_state, self.task.device)
            self.random_state = None
        return on_device(batches, self.task.device)

    def _next(self, batches: Iterator[Any]) -> Any:
        if (batch := next(batches, None)) is None:
            done = self.step % self.epoch_steps
            raise self._stop(f"The data ended after {done} of the epoch's {self.epoch_steps} batches")
        return batch

    def _step(self, batches: Iterator[Any]) -> float:
        """Returns its learning rate."""
        lr, values = self.updater((self._next(batches) for _ in range(self.settings.grad_accum_steps)), self.step)
        self.tally.add(values)
        self.step += 1
        return lr

    def _take_steps(self, epoch: int) -> dict[str, float]:
        """Up to the epoch's end. Returns the last step's row, which is not yet logged."""
        settings, batches = self.settings, self._batches(epoch)
        self.task.trainable_module.train()
        steps = range(self.step, min((epoch + 1) * self.epoch_steps, self.total))
        for step in progress(steps, f"Epoch {epoch + 1}"):
            lr = self._step(batches)
            is_logged = step % settings.log_interval == 0
            if step != steps[-1] and (is_logged or len(self.tally.waiting) == MOST_UNREAD_STEPS):
                row = {"lr": lr} | self._read_values()
                if is_logged and ranks.rank() == 0:
                    self.reporter.log(epoch, step, row)
                if self._is_time_to_save():
                    self._save(ends_epoch=False)
        return {"lr": lr} | self._read_values()

    def _epoch(self, epoch: int) -> None:
        start = time.monotonic()
        row = self._take_steps(epoch)
        scores: dict[str, float] = {}
        means = self.tally.end_epoch()
        if ranks.rank() == 0:
            if self.probe is not None:
                with torch.random.fork_rng(devices=[]):
                    scores, sheet = self.probe(unwrap_model(self.task.get_eval_model()), epoch, self.step == self.total)
                if sheet is not None:
                    self.reporter.show(epoch, self.step - 1, sheet)
            self.reporter.log(epoch, self.step - 1, row | scores)
            self.saver.args.xtra_warnings = self.task.review_epoch(means) if means else []
        self._save(ends_epoch=True)
        if ranks.rank() == 0:
            unreadable = int(getattr(getattr(self.loader, "dataset", None), "unreadable", torch.zeros(1)).sum())
            line = f"Epoch {epoch + 1}/{self.epochs}, {time.monotonic() - start:.0f} s: {summarize(means | scores)}"
            line += f"; skipped {unreadable} unreadable file(s)" if unreadable else ""
            say(line + (f"; skipped {self.tally.skipped} non-finite step(s) so far" if self.tally.skipped else ""))
            for warning in self.saver.args.xtra_warnings:
                say(f"Warning: {warning}")

    def _begin(self, epochs: range) -> None:
        self.run.begin(epochs, self.step)
        scaler = self.updater.scaler if self.updater.scaler.is_enabled() else None
        keep = self.settings.keep_checkpoints
        self.saver = self.run.saver(self.task, self.updater.optimizer, scaler, self.description, keep)
        self.reporter = Reporter(self.run, self.step, self.settings.tensorboard)
        if self.run.resuming:
            done = self.step - epochs.start * self.epoch_steps
            within = f", and {done} step(s) of the next" if done > 0 else ""
            changes = f" Changing {', '.join(self.run.changes)}." if self.run.changes else ""
            say(f"Resuming after epoch {epochs.start} of {self.epochs}{within}.{changes}")

    def train(self) -> None:
        # A run that `steps` ended within an epoch goes on from there, but only if it has been given more.
        first = self.step // self.epoch_steps if self.step < self.total else math.ceil(self.step / self.epoch_steps)
        with ExitStack() as stack:
            if ranks.rank() == 0:
                self._begin(range(first, self.epochs))
                stack.enter_context(closing(self.reporter))
            if self.task.device.type == "cuda":
                stack.enter_context(tf32(self.settings.tf32))
            self.saved_at = time.monotonic()
            for epoch in range(first, self.epochs):
                self._epoch(epoch)
