"""The parts' names and colours, and their values in the labels."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import XtraError, some
from ..layers.vocabulary import UNKNOWN, Word
from ..models.xtra_vit import XtraVisionTransformer
from .colours import PALETTE, colours_apart
from .grids import looked_up

GREY = 150
PLAIN_VALUES = 64  # values below this choose their colours. Higher ones would choose colours that are too much alike


class Legend(NamedTuple):
    """Each map's name, and its value in the labels: its index, unless names or a user's masks give another."""

    names: tuple[str, ...]
    values: tuple[int, ...]
    kinds: tuple[str, ...] = ()  # in a vocabulary, with which each name starts. Empty for what has no name

    @classmethod
    def unnamed(cls, count: int) -> "Legend":
        return cls(tuple(f"factor {k}" for k in range(count)), tuple(range(count)))

    @classmethod
    def named(cls, words: Sequence[Word], count: int) -> "Legend":
        """The factors come last, so that a name's index does not depend on their number."""
        entries = [("background", 0, ""), *((f"{word.kind} {word.part}", word.value, word.kind) for word in words)]
        return cls(*zip(*entries, *((f"{UNKNOWN} {k}", k, "") for k in range(1, count))))

    @classmethod
    def of(cls, model: XtraVisionTransformer, level: int) -> "Legend":
        if model.part_names is None:
            return cls.unnamed(model.level_sizes[level])
        return cls(tuple(model.part_names), tuple(model.part_values or range(model.num_factors)))

    @property
    def parts(self) -> tuple[str, ...]:
        """The names without their kinds."""
        return (
            tuple(name[len(kind) + 1 :] if kind else name for name, kind in zip(self.names, self.kinds)) or self.names
        )

    def kind(self, index: int) -> str:
        """Empty outside a vocabulary."""
        return (self.kinds[index] or UNKNOWN) if self.kinds else ""

    @property
    @functools.lru_cache(16)  # noqa: B019 (legends are few and small)
    def colours(self) -> np.ndarray:
        """`[K, 3]`: what every page, overlay and label file shows the parts in.

        In a vocabulary a head has one colour whatever its kind, and what has no name is greyish.
        """
        if not self.kinds:
            places = self.values if max(self.values) < PLAIN_VALUES else range(len(self.values))
            return PALETTE[np.array(places) % len(PALETTE)]
        named = [(part, kind) for part, kind in zip(self.parts, self.kinds) if kind]
        kinds_of = {word: [kind for part, kind in named if part == word] for word, _ in named}
        by_word = dict(zip(kinds_of, colours_apart(list(kinds_of.values()))))
        colours = np.zeros((len(self.names), 3), np.uint8)
        for index, (part, kind, value) in enumerate(zip(self.parts, self.kinds, self.values)):
            if index:
                colours[index] = by_word[part] if kind else 0.4 * PALETTE[value] + 0.6 * GREY
        return colours

    def find(self, part: str | int) -> list[int]:
        """The indices of a part, given by its name or by its value. "head" finds every kind's, and "head/beak" too."""

        def is_called(name: str) -> bool:
            return name == part or (bool(self.kinds) and name.startswith(f"{part}/"))

        if found := [index for index, names in enumerate(zip(self.names, self.parts)) if any(map(is_called, names))]:
            return found
        if str(part) in (values := list(map(str, self.values))):
            return [values.index(str(part))]
        if self == self.unnamed(len(self.names)):
            raise XtraError(
                f"There is no part {part!r}: these parts have no names, only the numbers 0 to {len(self.names) - 1}. "
                "names=True or `xtra name` gives them names."
            )
        raise XtraError(f"There is no part {part!r}. The parts are {some(list(dict.fromkeys(self.parts)), 40)}.")

    def to_values(self, indices: np.ndarray) -> np.ndarray:
        if self.values == tuple(range(len(self.values))):
            return indices
        return looked_up(np.array(self.values, np.min_scalar_type(max(self.values))), indices)

    def to_indices(self, labels: np.ndarray) -> np.ndarray:
        if self.values == tuple(range(len(self.values))):
            return labels
        table = np.zeros(max(self.values) + 1, np.uint8)
        table[list(self.values)] = range(len(self.values))
        return looked_up(table, labels)
