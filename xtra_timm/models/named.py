"""The constructor arguments of a model whose maps are a user's named parts."""

from collections.abc import Sequence
from typing import Any

from ..errors import XtraError
from ..layers.naming import LabelledParts, MergedFactors

NAMING_ARGS = ("part_names", "part_values", "merge_factors", "exemplars", "taught_size", "vocabulary")
MAX_PARTS = 256
MAX_VALUE = 65_535


def check_names(names: Sequence[str], values: Sequence[int] | None) -> None:
    if not 2 <= len(names) <= MAX_PARTS:
        raise XtraError(f"There are 2 to {MAX_PARTS} named parts, with the background; got {len(names)}.")
    if not all(isinstance(name, str) and name for name in names) or len(set(names)) < len(names):
        raise XtraError(f"The parts' names must be distinct and not empty; got {list(names)}.")
    if values is None:
        return
    if len(set(values)) != len(names) or values[0] != 0 or not all(0 <= value <= MAX_VALUE for value in values):
        raise XtraError(f"Each part needs its own value up to {MAX_VALUE}, and the background has 0; got {values}.")


def naming_layer(
    dim: int,
    level_sizes: Sequence[int],
    names: Sequence[str] | None,
    merge_factors: Sequence[int] | None,
    exemplars: int,
    **like: Any,
) -> MergedFactors | LabelledParts | None:
    if names is None and merge_factors is None and not exemplars:
        return None
    if names is None or (merge_factors is None) == (not exemplars):
        raise XtraError("part_names goes with one of merge_factors and exemplars. See `xtra name` and `xtra fit`.")
    if merge_factors is None:
        return LabelledParts(dim, exemplars, len(names), **like)
    if len(merge_factors) not in level_sizes or set(merge_factors) != set(range(len(names))):
        raise XtraError(f"merge_factors must give each factor of a level ({list(level_sizes)}) to one of the parts.")
    return MergedFactors(list(level_sizes).index(len(merge_factors)), merge_factors)
