"""What a run tells of itself: the log, the sheets of overlays, and TensorBoard's copy of both."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..errors import require
from .run import TENSORBOARD, Run


class Findings(NamedTuple):
    scores: dict[str, float]
    sheet: Image.Image | None


# Looks at the model after an epoch, given the epoch's number from 0 and whether it is the last.
Probe = Callable[[Any, int, bool], Findings]


def require_tensorboard() -> None:
    require("tensorboard", "tensorboard")


class Reporter:
    """Writes in the run's folder from `step` on. Only the first rank has one."""

    def __init__(self, run: Run, step: int, tensorboard: bool) -> None:
        self.run, self.board = run, None
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self.board = SummaryWriter(run.folder / TENSORBOARD, purge_step=step)

    def log(self, epoch: int, step: int, values: dict[str, float]) -> None:
        finite = {name: value if math.isfinite(value) else None for name, value in values.items()}  # JSON has no NaN
        self.run.log({"epoch": epoch, "step": step, **finite})
        if self.board is not None:
            for name, value in values.items():
                self.board.add_scalar(name.replace("usage_", "usage/"), value, step)

    def show(self, epoch: int, step: int, sheet: Image.Image) -> None:
        self.run.save_sheet(epoch, sheet)
        if self.board is not None:
            self.board.add_image("overlays", np.array(sheet), step, dataformats="HWC")

    def close(self) -> None:
        if self.board is not None:
            self.board.close()
