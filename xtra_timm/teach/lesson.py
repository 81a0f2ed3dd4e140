"""Teaching by clicks: each new mark changes every picture's parts, without another pass of the model."""

import functools
import threading
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..annotations.records import Record
from ..annotations.shapes import BACKGROUND, IGNORE, VOID, paint
from ..cache import ContextCache
from ..io.discovery import fold
from ..io.manifest import signature
from ..io.pictures import load_picture
from ..models.xtra_vit import XtraVisionTransformer
from ..parts.grids import shrunk_size
from ..parts.levels import Levels
from .advice import most_covering, spots_of
from .spreading import Cells, Marked, Spreader

SIDE = 800  # of the labels that are shown
KEPT = 24  # pictures in memory. The others' patches are on the disk
MAX_SEEDS = 400  # so that a click is answered quickly. `fit_labels` takes more


class Look(NamedTuple):
    picture: Image.Image  # small
    seen: Cells
    factors: np.ndarray  # [H, W]: what the model finds without any mark
    spots: Tensor  # see `spots_of`


class Lesson:
    """What `fit_labels` would make of some marks, but for the mirrored and nearer views. Threads may share it."""

    def __init__(self, model: XtraVisionTransformer, size: int, cache: Path) -> None:
        self.model, self.features = model, ContextCache(cache, model, size)
        self.names: Sequence[str] = [BACKGROUND]
        self._taught: dict[Path, tuple[Record, Marked, Tensor]] = {}
        self._spreader: Spreader | None = None
        self._passing = threading.Lock()
        self._kept_look = functools.lru_cache(KEPT)(self._look)

    def look(self, path: Path) -> Look:
        """The slow step, the first time and whenever the file has changed."""
        return self._kept_look(path, signature(path))

    @torch.inference_mode()
    def _look(self, path: Path, signature: str) -> Look:
        picture = load_picture(path)
        if path not in self.features.patches:
            with self._passing:  # two passes at once would each take twice as long
                self.features.context(path)
        patches, stream = self.features.context(path)
        small, tree = picture.resize(shrunk_size(picture.size, SIDE)), self.model.factor_tree(patches, stream, False)
        seen, factors = Cells.of(picture, patches[0], tree.maps[-1][0]), Levels.of(self.model, tree, small)
        return Look(small, seen, factors.labels(-1, small.size), spots_of(patches[0], tree.maps[-1][0]))

    @property
    def pictures(self) -> list[Path]:
        """Those that it has learnt from."""
        return list(self._taught)

    def _mask(self, record: Record, size: tuple[int, int]) -> np.ndarray:
        indices = {fold(name): index for index, name in enumerate(self.names)} | {VOID: IGNORE}
        labels = {name: indices.get(fold(name), IGNORE) for name in record.names}
        return paint(record.shapes, labels, 0 if record.rest_is_background else IGNORE, size)

    @torch.inference_mode()
    def learn(self, names: Sequence[str], records: Mapping[Path, Record]) -> None:
        """From all that is marked now. A record that it has had before costs nothing. One thread at a time."""
        known, taught = self._taught if names == self.names else {}, {}
        self.names = names
        for path, record in records.items():
            if path in known and known[path][0] is record:
                taught[path] = known[path]
            else:
                look = self.look(path)
                taught[path] = record, Marked.of(look.seen, self._mask(record, look.picture.size)), look.spots
        marked = [each for _, each, _ in taught.values()]
        has_parts = any(each.seeds.parts.any() for each in marked)
        self._taught, self._spreader = taught, Spreader(marked, len(names), MAX_SEEDS) if has_parts else None

    @torch.inference_mode()
    def labels(self, path: Path, side: int = SIDE) -> np.ndarray:
        """`[H, W]` of indices among the names, with a long side of at most `side`."""
        look, spreader, taught = self.look(path), self._spreader, self._taught.get(path)
        picture = look.picture.resize(shrunk_size(look.picture.size, side))
        mask = np.full(picture.size[::-1], IGNORE) if taught is None else self._mask(taught[0], picture.size)
        if spreader is not None and (mask == IGNORE).any():
            mask = spreader.fill(look.seen, picture, mask)
        return mask.clip(0).astype(np.uint8)

    @torch.inference_mode()
    def most_worth(self, paths: Collection[Path]) -> list[Path]:
        """These pictures, with the one that would teach most first."""
        known = [spots for _, _, spots in self._taught.values()]
        paths = list(paths)
        spots = [self.look(path).spots for path in paths]
        return (
            [paths[i] for i in most_covering(spots, torch.cat(known) if known else None, len(paths))] if paths else []
        )
