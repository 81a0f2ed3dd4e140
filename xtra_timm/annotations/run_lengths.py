"""COCO's run lengths, which go down a mask's columns and start with the pixels outside it.

pycocotools unpacks them only to a whole picture, and leaves to chance the pixels that short counts do not reach.
"""

from collections.abc import Sequence

import numpy as np


def unpack(text: bytes) -> list[int]:
    """The counts in their compressed form: 5 bits to a letter, and each less the count before the last."""
    counts: list[int] = []
    value = shift = 0
    for letter in text:
        digit = letter - ord("0")
        value |= (digit & 31) << shift
        shift += 5
        if not digit & 32:  # the last digit, which also has the sign
            value -= 1 << shift if digit & 16 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts


def used_columns(counts: Sequence[int], height: int) -> range:
    trailing = counts[-1] if len(counts) % 2 else 0
    return range(counts[0] // height, sum(counts) // height - trailing // height)


def pixels_of(counts: Sequence[int], height: int) -> np.ndarray:
    """`[H, w]`: only the columns that are used."""
    columns = used_columns(counts, height)
    start = columns.start * height
    ends = np.cumsum(counts).clip(start, start + len(columns) * height)
    is_inside = np.arange(len(ends)) % 2 == 1
    return np.repeat(is_inside, np.diff(ends, prepend=start)).reshape(-1, height).T
