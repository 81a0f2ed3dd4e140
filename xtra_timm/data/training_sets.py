"""Data sets for training, which pass over unreadable files and count them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from timm.data import create_dataset
from timm.data.readers.reader_image_in_tar import ReaderImageInTar
from torch.utils.data import Dataset

from .._progress import say
from ..errors import UnreadablePicture, XtraError, first_line
from .discovery import find_pictures
from .pictures import load_picture
from .preprocess import to_tensor


class SkippingDataset(Dataset):
    """Takes the next sample in place of one whose picture cannot be read."""

    def __init__(self, length: int) -> None:
        self.unreadable = torch.zeros(length, dtype=torch.bool).share_memory_()  # the loader's workers write to it

    def __len__(self) -> int:
        return len(self.unreadable)

    def read(self, index: int) -> Any:
        raise NotImplementedError

    def __getitem__(self, index: int) -> Any:
        for offset in range(len(self)):
            candidate = (index + offset) % len(self)
            if not self.unreadable[candidate]:
                try:
                    return self.read(candidate)
                except UnreadablePicture as error:
                    say(f"Skipped: {error}")
                    self.unreadable[candidate] = True
        raise XtraError(f"None of the {len(self)} pictures can be read.")


class Unlabelled(SkippingDataset):
    """Paths, or one of timm's readers, which give a file and a label."""

    def __init__(self, sources: Sequence[Any]) -> None:
        super().__init__(len(sources))
        self.sources = sources
        self.transform: Callable[[Image.Image], Any] = to_tensor

    def read(self, index: int) -> tuple[Any, int]:
        source = self.sources[index]
        if not isinstance(source, tuple):
            return self.transform(load_picture(source)), 0
        try:
            return self.transform(load_picture(source[0])), 0
        except UnreadablePicture as error:
            raise UnreadablePicture(f"sample {index}: {error}") from error


def unlabelled_dataset(root: str, name: str, batch_size: int, seed: int, num_samples: int | None) -> Any:
    """A folder of pictures (its `train` folder, if it has one), tar files, or what timm's reader `name` takes."""
    if name:
        try:
            dataset = create_dataset(
                name, root, "train", is_training=True, batch_size=batch_size, seed=seed, num_samples=num_samples
            )
        except Exception as error:  # each reader has its own ways to fail
            raise XtraError(f"timm cannot open the data set {name!r} at {root}: {first_line(error)}") from error
        is_indexed = hasattr(dataset, "reader") and not isinstance(dataset, torch.utils.data.IterableDataset)
        return Unlabelled(dataset.reader) if is_indexed else dataset
    folder = Path(root) / "train" if (Path(root) / "train").is_dir() else Path(root)
    if (folder.is_file() and folder.suffix == ".tar") or any(folder.glob("*.tar")):
        return Unlabelled(ReaderImageInTar(str(folder), cache_tarinfo=False))  # that cache is a pickle
    return Unlabelled([found.path for found in find_pictures([folder])])
