"""The names that people give to a data set's splits."""

import re
from collections.abc import Sequence
from pathlib import Path

TRAIN_NAMES = ("train", "training")
TEST_NAMES = ("val", "validation", "valid", "minival", "test", "testing")  # in order of preference


def split_folder(root: Path, names: Sequence[str]) -> Path | None:
    """The first of the named folders that exists, in any case."""
    folders = {path.name.lower(): path for path in sorted(root.iterdir()) if path.is_dir()}
    return next((folders[name] for name in names if name in folders), None)


def split_words(name: str) -> set[str]:
    """The splits that a name speaks of. Only whole words count: "trainval" and "eval" do not speak of "val"."""
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)}
    return words & {*TRAIN_NAMES, *TEST_NAMES}
