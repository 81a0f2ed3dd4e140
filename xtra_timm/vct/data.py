"""What VCT trains on: square pictures, perhaps with their true factors or their objects' masks."""

import hashlib
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

from ..data.identity import identity_of, spread
from ..data.training_sets import Unlabelled
from ..errors import XtraError
from ..io.discovery import find_pictures
from ..io.preprocess import to_tensor
from . import published
from .synthetic import MAX_OBJECTS, SHAPES_FACTORS, draw_scenes, draw_shapes

HELD_OUT = 7  # every seventh of a built-in set. Prime to all of the factors' sizes, so they stay independent in pairs


class Batch(NamedTuple):
    pixels: Tensor  # [B, 3, size, size], from -1 to 1
    factors: np.ndarray | None = None  # [B, F]
    masks: np.ndarray | None = None  # [B, size, size]; 0 is the background


class ConceptSet:
    length: int
    factor_names: tuple[str, ...] = ()
    has_masks = False

    def read(self, indices: np.ndarray) -> Batch:
        raise NotImplementedError

    def identity(self) -> str:
        """The same for the same pictures, wherever they lie."""
        return identity_of([], type(self).__name__, self.length)

    def choose(self, count: int, seed: int) -> np.ndarray:
        """Random indices, all different; fewer than `count` if the set is smaller."""
        return np.random.default_rng(seed).choice(self.length, min(count, self.length), replace=False)


class _BuiltIn(ConceptSet):
    total: int

    def __init__(self, size: int, held_out: bool) -> None:
        self.size, self.held_out = size, held_out
        self.length = self.total // HELD_OUT * (1 if held_out else HELD_OUT - 1)

    def numbers(self, indices: np.ndarray) -> np.ndarray:
        return indices * HELD_OUT if self.held_out else indices + indices // (HELD_OUT - 1) + 1


class Shapes(_BuiltIn):
    factor_names = tuple(SHAPES_FACTORS)
    total = math.prod(SHAPES_FACTORS.values())

    def read(self, indices: np.ndarray) -> Batch:
        factors = np.stack(np.unravel_index(self.numbers(indices), tuple(SHAPES_FACTORS.values())), axis=1)
        return Batch(2 * draw_shapes(torch.from_numpy(factors), self.size) - 1, factors=factors)


class Scenes(_BuiltIn):
    has_masks = True
    total = 7_000_000

    def read(self, indices: np.ndarray) -> Batch:
        values = [np.random.default_rng(n).random((1 + MAX_OBJECTS, 5), np.float32) for n in self.numbers(indices)]
        pictures, masks = draw_scenes(torch.from_numpy(np.stack(values)), self.size)
        return Batch(2 * pictures - 1, masks=masks.numpy())


class Published(ConceptSet):
    def __init__(self, loaded: published.PublishedArrays, size: int) -> None:
        self.pictures, self.factors, self.factor_names = loaded
        self.length, self.size = len(self.pictures), size

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"pictures": self.pictures.filename}  # a spawned worker maps the file, and gets no copy

    def __setstate__(self, state: dict[str, str]) -> None:
        vars(self).update(state, pictures=np.load(state["pictures"], mmap_mode="r"))

    def identity(self) -> str:
        sample = self.pictures[list(spread(range(self.length)))]
        return identity_of([], self.pictures.shape, hashlib.sha256(sample.tobytes()).hexdigest())

    def read(self, indices: np.ndarray) -> Batch:
        pixels = torch.from_numpy(self.pictures[indices]).permute(0, 3, 1, 2) / 127.5 - 1
        pixels = F.interpolate(pixels, self.size, mode="bilinear", antialias=True)
        return Batch(pixels, factors=self.factors[indices].astype(np.int64))


def square_pixels(picture: Image.Image, size: int) -> Tensor:
    """The centre square as `[3, size, size]`, from -1 to 1."""
    return 2 * to_tensor(ImageOps.fit(picture, (size, size))) - 1


class Folder(ConceptSet):
    def __init__(self, path: Path, size: int) -> None:
        self.files = Unlabelled([found.path for found in find_pictures([path])])
        self.files.transform = self._square
        self.length, self.size = len(self.files), size

    def identity(self) -> str:
        return identity_of(self.files.sources)

    def _square(self, picture: Image.Image) -> Tensor:
        return square_pixels(picture, self.size)

    def read(self, indices: np.ndarray) -> Batch:
        return Batch(torch.stack([self.files[index][0] for index in indices]))


def open_concept_set(data: str, size: int, cache: Path, held_out: bool) -> ConceptSet:
    """`shapes`, `scenes`, Shapes3D's `.h5`, MPI3D's `.npz`, Cars3D's folder, or a folder of pictures.

    Only the built-in sets have a held-out split, which shares no picture with the rest.
    """
    if data in ("shapes", "scenes"):
        return (Shapes if data == "shapes" else Scenes)(size, held_out)
    path = Path(data)
    if not path.exists():
        raise XtraError(f"No such file or folder: {data}. The built-in sets are shapes and scenes.")
    files = sorted(file for file in path.iterdir() if file.name[0] != ".") if path.is_dir() else [path]
    if cars := [file for file in files if file.suffix == ".mat" and (file.name.startswith("car_") or file == path)]:
        return Published(published.read_cars3d(cars, cache), size)
    readers = {".h5": published.read_shapes3d, ".npz": published.read_mpi3d}
    archives = [file for file in files if file.suffix in readers and (file == path or "3d" in file.name.lower())]
    if len(archives) > 1:
        raise XtraError(f"{data} holds {len(archives)} data sets. Name one, such as {archives[0]}.")
    return Published(readers[archives[0].suffix](archives[0], cache), size) if archives else Folder(path, size)
