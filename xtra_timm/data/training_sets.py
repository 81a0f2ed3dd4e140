"""Data sets for training, which pass over unreadable files and count them."""

import copy
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from timm.data import create_dataset
from torch.utils.data import Dataset

from ..errors import UnreadablePicture, XtraError, first_line
from ..io.discovery import find_pictures
from ..io.pictures import load_picture
from ..io.preprocess import to_tensor
from ..io.progress import say, warn
from .identity import identity_of, spread
from .shards import identity_of_shards, unstreamable_pictures
from .tars import Member, pictures_in_tars, tars_in

READERS = ("wds/", "hfds/", "hfids/", "tfds/", "torch/", "folder")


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
    """Paths, members of tar files, or one of timm's readers, which give a file and a label."""

    def __init__(self, sources: Sequence[Any]) -> None:
        super().__init__(len(sources))
        self.sources = sources
        self.transform: Callable[[Image.Image], Any] = to_tensor

    def read(self, index: int) -> tuple[Any, int]:
        source = self.sources[index]
        if not isinstance(source, tuple):
            return self.transform(load_picture(source)), 0
        try:
            with source.open() if isinstance(source, Member) else source[0] as file:
                return self.transform(load_picture(file)), 0
        except UnreadablePicture as error:
            name = f"{source.name} in {source.archive}" if isinstance(source, Member) else f"sample {index}"
            raise UnreadablePicture(f"{name}: {error}") from error

    def samples(self, count: int) -> list[Image.Image]:
        """Up to `count` pictures from all over the set, as they are stored."""
        plain = copy.copy(self)
        plain.transform = lambda picture: picture
        return [plain[index][0] for index in range(0, len(self), -(-len(self) // count))]


def _is_local_wds(root: str, name: str) -> bool:
    return name.lower().startswith("wds/") and Path(root).is_dir()


def _no_label(target: Any) -> int:
    return 0


def _timm_dataset(root: str, name: str, readers: int, **options: Any) -> Any:
    if not name.lower().startswith(READERS):
        warn(f"{name!r} is none of timm's readers ({', '.join(READERS)}), so {root} is read as a folder.")
    if name.lower().startswith(("hfds/", "hfids/")):
        options["target_key"] = "image"  # timm insists on a label, and this is the one column that must exist
    try:
        dataset = create_dataset(name, root, "train", is_training=True, **options)
    except Exception as error:  # each reader has its own ways to fail
        hint = " Shards at a URL need an _info.json beside them." if name.lower().startswith("wds/") else ""
        raise XtraError(f"timm cannot open the data set {name!r} at {root}: {first_line(error)}{hint}") from error
    if hasattr(dataset, "reader") and not isinstance(dataset, torch.utils.data.IterableDataset):
        return Unlabelled(dataset.reader)
    if 0 < len(_shard_names(dataset)) < readers:
        raise XtraError(f"{root} has fewer shards than the {readers} loader processes. Lower --workers.")
    dataset.target_transform = _no_label
    return dataset


def _shard_names(dataset: Any) -> Sequence[str]:
    split = getattr(getattr(dataset, "reader", None), "split_info", None)
    return [str(name) for name in getattr(split, "filenames", ())]


def unlabelled_dataset(
    root: str, name: str, batch_size: int, seed: int, num_samples: int | None, readers: int = 1
) -> Any:
    """A folder of pictures (its `train` folder, if it has one), tar files, or what timm's reader `name` takes.

    `readers` is the number of loader processes over all ranks, each of which needs its own shard of a stream.
    """
    path = Path(root)
    if _is_local_wds(root, name) and (pictures := unstreamable_pictures(path, readers)):
        return Unlabelled(pictures)
    if path.is_file() and path.suffix == ".tar":
        return Unlabelled(pictures_in_tars([path]))
    if name:
        return _timm_dataset(root, name, readers, batch_size=batch_size, seed=seed, num_samples=num_samples)
    folder = path / "train" if (path / "train").is_dir() else path
    if tars := tars_in(folder):
        return Unlabelled(pictures_in_tars(tars))
    return Unlabelled([found.path for found in find_pictures([folder])])


def identity_of_set(dataset: Any, root: str, name: str) -> str:
    """For what `unlabelled_dataset` gives. A remote stream is known only by its shards' names and its length."""
    if _is_local_wds(root, name):
        return identity_of_shards(Path(root))
    if not isinstance(dataset, Unlabelled):
        length = getattr(dataset.reader, "num_samples", None) if hasattr(dataset, "reader") else len(dataset)
        return identity_of([], length, [Path(shard).name for shard in _shard_names(dataset)])
    if isinstance(dataset.sources, list):
        return identity_of(dataset.sources)
    digest = hashlib.sha256()
    for index in spread(range(len(dataset))):
        with dataset.sources[index][0] as file:
            digest.update(file.read())
    return identity_of([], len(dataset), digest.hexdigest())
