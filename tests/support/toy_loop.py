"""A task for the training loop that takes a millisecond a step."""

import random

import numpy as np
import torch
from torch import nn
from torch.utils.data import Dataset, IterableDataset

from xtra_timm.models.checkpoints import read_checkpoint
from xtra_timm.training import ranks
from xtra_timm.training.base import ModuleTask
from xtra_timm.training.loop import LoopSettings, Trainer, make_loader
from xtra_timm.training.run import Run

ROWS = torch.linspace(-1, 1, 24 * 4).reshape(24, 4).sin()
EVERY_STEP = {"checkpoint_minutes": 1e-9, "log_interval": 1}


class Noisy(Dataset):
    """Draws on all three generators, as augmentations do."""

    def __len__(self):
        return len(ROWS)

    def __getitem__(self, index):
        return (ROWS[index] + 0.1 * (random.random() + np.random.rand() + torch.rand(4)),)


class Stream(Noisy, IterableDataset):
    def __iter__(self):
        return (self[index] for index in range(len(self)))


class Regression(ModuleTask):
    """`faults` says what goes wrong at which step."""

    def __init__(self, faults, plain):
        extras = [] if plain else [nn.BatchNorm1d(8), nn.Dropout(0.2)]
        super().__init__(nn.Sequential(nn.Linear(4, 8), *extras, nn.Linear(8, 4)))
        self.faults = faults

    def begin_step(self, epoch):
        self.fault = self.faults.get(round(epoch * 6))

    def forward(self, x):
        if self.fault == "interrupt":
            raise KeyboardInterrupt
        loss = (self.trainable_module(x * torch.nan if self.fault == "input" else x) - x).square().mean()
        if self.fault == "gradient":  # the root of 0 has no slope
            loss = loss + (0 * loss).sqrt()
        return {"loss": loss + torch.inf if self.fault == "loss" else loss}


def train(folder, faults=None, data=None, plain=False, **changes):
    """Epochs of six steps. It resumes if it can, and returns the last checkpoint."""
    settings = LoopSettings(**{"epochs": 2, "batch_size": 4, "workers": 0, "lr": 0.01} | changes)
    torch.manual_seed(0)
    task, run = Regression(faults or {}, plain), Run(folder, "pretrain", settings, resume=True)
    Trainer(task, make_loader(data or Noisy(), settings), settings, run, {"architecture": "none"}).train()
    ranks.barrier()
    return read_checkpoint(run.last)
