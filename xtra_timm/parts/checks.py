"""Which measurements a person should check, and why."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .measuring import Measures


class Measured(NamedTuple):
    shape: Measures
    confidence: float


class Specimen(NamedTuple):
    picture: str
    whole: Measures
    parts: Mapping[str, Measured | None]  # None for a taught part that it lacks
    is_taught: bool


def reasons_for(specimens: Sequence[Specimen]) -> Iterator[dict[str, list[str]]]:
    """For each, by part. The whole has the empty name."""
    for specimen in specimens:
        reasons = {"": ["cut by the frame"] * specimen.whole.touches_frame}
        yield reasons | {name: ["missing"] * (part is None) for name, part in specimen.parts.items()}
