"""The parts' names, and their values in the labels."""

from typing import NamedTuple

import numpy as np

from ..errors import XtraError, some
from ..models.xtra_vit import XtraVisionTransformer


class Legend(NamedTuple):
    """Each map's name, and its value in the labels. That is its index, unless the user's masks had other values."""

    names: tuple[str, ...]
    values: tuple[int, ...]

    @classmethod
    def unnamed(cls, count: int) -> "Legend":
        return cls(tuple(f"factor {k}" for k in range(count)), tuple(range(count)))

    @classmethod
    def of(cls, model: XtraVisionTransformer, level: int) -> "Legend":
        if model.part_names is None:
            return cls.unnamed(model.level_sizes[level])
        return cls(tuple(model.part_names), tuple(model.part_values or range(model.num_factors)))

    def find(self, part: str | int) -> int:
        """The index of a part, given by its name or by its value."""
        for known in (self.names, tuple(map(str, self.values))):
            if str(part) in known and (isinstance(part, str) or known is not self.names):
                return known.index(str(part))
        if self == self.unnamed(len(self.names)):
            raise XtraError(
                f"There is no part {part!r}: these parts have no names, only the numbers 0 to {len(self.names) - 1}. "
                "`xtra name` gives them names."
            )
        raise XtraError(f"There is no part {part!r}. The parts are {some(self.names, 20)}.")

    def to_values(self, indices: np.ndarray) -> np.ndarray:
        if self.values == tuple(range(len(self.values))):
            return indices
        return np.array(self.values, np.min_scalar_type(max(self.values)))[indices]

    def to_indices(self, labels: np.ndarray) -> np.ndarray:
        if self.values == tuple(range(len(self.values))):
            return labels
        table = np.zeros(max(self.values) + 1, np.uint8)
        table[list(self.values)] = range(len(self.values))
        return table[labels]
