"""The account of a run's steps. Their values wait on the device, and are read many steps at a time."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from . import ranks


@dataclass
class Tally:
    """Its fields go into checkpoints."""

    skipped: int = 0  # in the whole run
    failed_in_a_row: int = 0
    sums: dict[str, float] = field(default_factory=dict)  # over this epoch's steps that were not skipped
    counted: int = 0

    def __post_init__(self) -> None:
        self.waiting: list[tuple[list[str], Tensor]] = []

    def add(self, values: dict[str, Tensor]) -> None:
        self.waiting.append((list(values), torch.stack([value.float() for value in values.values()])))

    def read(self, limit: int) -> dict[str, float]:
        """Count the waiting steps, up to `limit` failures in a row. Returns the last one's means over the ranks."""
        numbers = iter(ranks.mean_over_ranks(torch.cat([values for _, values in self.waiting])).tolist())
        rows = [dict(zip(names, numbers)) for names, _ in self.waiting]
        self.waiting = []
        for row in rows:
            if self.failed_in_a_row < limit:
                self.failed_in_a_row = self.failed_in_a_row + 1 if row["failed"] else 0
            del row["failed"]
            if row.pop("skipped"):
                self.skipped += 1
            else:
                self.sums = {name: self.sums.get(name, 0.0) + value for name, value in row.items()}
                self.counted += 1
        return rows[-1]

    def end_epoch(self) -> dict[str, float]:
        """The epoch's means."""
        means = {name: total / self.counted for name, total in self.sums.items()}
        self.sums, self.counted = {}, 0
        return means


def summarize(values: dict[str, float]) -> str:
    text = "  ".join(f"{name} {value:.4g}" for name, value in values.items() if not name.startswith("usage_"))
    shares = " ".join(f"{value:.2f}" for name, value in values.items() if name.startswith("usage_"))
    return f"{text}  usage {shares}" if shares else text
