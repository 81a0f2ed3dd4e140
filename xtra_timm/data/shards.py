"""WebDataset shards that timm's reader cannot stream, and that are read as plain tar files instead."""

import itertools
import json
import tarfile
from pathlib import Path, PurePosixPath

from ..errors import XtraError, first_line
from ..io.progress import warn
from .identity import identity_of
from .tars import Member, pictures_in_tars, tars_in

INFO_NAMES = ("_info.json", "info.json")


def _listed_shards(info: Path) -> list[Path]:
    try:
        return [info.parent / name for name in json.loads(info.read_bytes())["splits"]["train"]["filenames"]]
    except (ValueError, KeyError, TypeError) as error:
        raise XtraError(f"{info} should list the shards in splits.train.filenames ({first_line(error)}).") from error


def _has_labels(shard: Path) -> bool:
    try:
        with tarfile.open(shard) as archive:
            return any(entry.name.endswith(".cls") for entry in itertools.islice(archive, 16))
    except tarfile.TarError as error:
        raise XtraError(f"{shard} is damaged, or is not a tar file: {first_line(error)}.") from error


def _find_shards(root: Path) -> tuple[list[Path], bool]:
    """The training shards, and whether an info file lists them."""
    info = next((root / name for name in INFO_NAMES if (root / name).is_file()), None)
    found = tars_in(root)
    shards = _listed_shards(info) if info else [path for path in found if "train" in path.name] or found
    if not shards:
        raise XtraError(f"{root} has no shards. Expected tar files, or an _info.json that lists them.")
    return shards, info is not None


def identity_of_shards(root: Path) -> str:
    """From each shard's size and first bytes, so it is the same whether or not they are streamed."""
    shards = _find_shards(root)[0]
    starts = [Member(path, path.name, 0, 2**20) for path in shards]
    return identity_of(starts, [path.stat().st_size for path in shards])


def unstreamable_pictures(root: Path, readers: int) -> list[Member] | None:
    """The pictures of a folder of shards, or None if timm can stream them to `readers` processes."""
    shards, listed = _find_shards(root)
    if not listed:
        obstacle = "there is no _info.json"
    elif len(shards) < readers:
        obstacle = f"there are fewer shards than the {readers} loader processes"
    elif not _has_labels(shards[0]):
        obstacle = "they have no labels"
    else:
        return None
    # A sample's other pictures, such as 7.mask.png, have a second extension.
    pictures = [member for member in pictures_in_tars(shards) if len(PurePosixPath(member.name).suffixes) == 1]
    warn(f"timm cannot stream the shards in {root}, as {obstacle}. Reading {len(shards)} as plain tar files.")
    return pictures
