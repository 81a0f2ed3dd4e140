"""Scores of beetles' parts, and trays that are composed of their photos."""

import random
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from xtra_timm.metrics.clustering import contingency
from xtra_timm.parts.measuring import measure

PARTS = ("head", "pronotum", "elytra", "legs", "antennae")
BODY = (1, 2, 3)
CELL = (750, 800)  # 8 x 5 of these are 24 megapixels


def _length(mask: np.ndarray) -> float:
    return measure(mask, (0, 0, 0, 0), (0, 0)).length if mask.any() else 0.0


def scores(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> dict[str, Any]:
    """From each beetle's true and found labels. Errors are medians over the beetles, in per cent."""
    table, errors = np.zeros((len(PARTS) + 1,) * 2), {"area": [], "length": []}
    for true, found in pairs:
        table += contingency(true, found, *table.shape)
        for name, size in (("area", np.count_nonzero), ("length", _length)):
            sizes = np.array([[size(labels == part) for labels in (true, found)] for part in BODY], float)
            errors[name].append(100 * np.abs(sizes[:, 1] / np.where(sizes[:, 0] > 0, sizes[:, 0], np.nan) - 1))
    ious = 100 * (table.diagonal() / (table.sum(axis=0) + table.sum(axis=1) - table.diagonal()))[1:]
    medians = {f"{name} error": np.nanmedian(values, axis=0).tolist() for name, values in errors.items()}
    return {"miou": ious.mean(), "iou": dict(zip(PARTS, ious.tolist()))} | medians


def compose(beetles: Sequence[Any], columns: int, rows: int, cut_out: bool, enlarge: bool) -> tuple[Image.Image, list]:
    """A tray, and each beetle's box in it."""
    tray, boxes, rng = Image.new("RGB", (columns * CELL[0], rows * CELL[1]), (232, 228, 220)), [], random.Random(0)
    for i, beetle in enumerate(beetles[: columns * rows]):
        fitting = min((room - 70) / side for room, side in zip(CELL, beetle.picture.size))
        size = tuple(round(side * (fitting if enlarge else min(1, fitting))) for side in beetle.picture.size)
        places = zip((i % columns, i // columns), CELL, size)
        left, top = (place * room + (room - side) // 2 + rng.randint(-30, 30) for place, room, side in places)
        body = Image.fromarray(ndimage.binary_closing(beetle.mask > 0, iterations=2) | (beetle.mask > 0))
        tray.paste(beetle.picture.resize(size), (left, top), body.convert("L").resize(size) if cut_out else None)
        boxes.append((left, top, left + size[0], top + size[1]))
    return tray, boxes
