"""The pictures behind a folder's results: where they are now, and what their results are called."""

import functools
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ..io.discovery import RESULT_SUFFIXES, Found, fold
from ..io.files import relative_path
from ..io.manifest import Manifest, file_hash, signature
from ..io.progress import in_threads

LABELS = ".labels.png"
MAX_STEM_BYTES = 230  # most file systems stop at 255
State = Literal["here", "unreachable", "gone"]  # a picture that has changed is gone too


@dataclass(slots=True)
class Source:
    """A picture, and its result's place in the output folder."""

    root: str  # the real path of the folder that the user named, or of the one that holds a named file
    relative: str  # below that
    typed: str | None = None  # that folder as the user named it, unless that was an absolute path
    inode: int = 0  # that folder's
    sha256: str = ""
    signature: str = ""  # from before the hash was taken
    name: str = ""  # in tables and pages
    scale: float | None = None  # pixels in a millimetre
    stem: str = ""  # its files' names, less their endings

    @property
    def path(self) -> str:
        return os.path.join(self.root, self.relative)

    def is_unchanged(self) -> bool:
        now = signature(self.path)
        if now and now != self.signature and file_hash(Path(self.path)) == self.sha256:
            self.signature = now
        return bool(now) and now == self.signature


def _inode(folder: str) -> int | None:
    with suppress(OSError):
        return os.stat(folder).st_ino
    return None


def _is_deleted(source: Source) -> bool:
    """False for a picture behind a dead link, or behind a folder that does not answer."""
    for place in (Path(source.path), *Path(source.path).parents):
        try:
            place.lstat()
            return os.path.isdir(place)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            break
    return False


class Sources:
    """The pictures whose results a manifest lists."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self._pointer = functools.cache(lambda root: relative_path(root, manifest.folder))
        real = functools.cache(lambda pointer: os.path.realpath(manifest.folder / pointer))
        self._by_root: dict[str, list[Source]] = defaultdict(list)
        for name in manifest.names("labels"):
            pointer, *fields = manifest.entries[name].note
            source = Source(real(pointer), *fields)
            source.stem = name.removesuffix(LABELS)
            self._by_root[source.root].append(source)
        self._reachable: dict[str, bool] = {}
        self.gone = 0  # counted by `with_named`
        self.all = [source for sources in self._by_root.values() for source in sources]

    def note(self, source: Source) -> list[Any]:
        """What the manifest keeps of a picture."""
        fields = [source.relative, source.typed, source.inode, source.sha256, source.signature, source.name]
        return [self._pointer(source.root), *fields, source.scale]

    def _find_root(self, sources: Sequence[Source]) -> bool:
        """Whether their folder is there. One that only has its name, as an idle mount point does, is not it."""
        first = sources[0]
        if _inode(first.root) == first.inode or any(source.is_unchanged() for source in sources):
            return True
        if first.typed is None or _inode(first.typed) != first.inode:
            return False
        for source in sources:  # the output folder has moved, and the pictures have not
            source.root = os.path.realpath(first.typed)
        return True

    def is_reachable(self, source: Source) -> bool:
        if source.root not in self._reachable:
            found = self._find_root(self._by_root[source.root])
            self._reachable[source.root] = found  # finding it may have changed the root
        return self._reachable[source.root]

    def state(self, source: Source) -> State:
        if not self.is_reachable(source):
            return "unreachable"
        if source.is_unchanged():
            return "here"
        has_changed = file_hash(Path(source.path)) is not None
        return "gone" if has_changed or _is_deleted(source) else "unreachable"

    def _follow_moves(self, named: Sequence[Source], others: Sequence[Source]) -> list[Source]:
        """The others, less those that are among the named pictures at a new place.

        Where most of a folder is found in one of the same name, the folder has moved, with whatever else it held.
        """
        by_hash = {source.sha256: source for source in named}
        found_in: dict[str, Counter[str]] = defaultdict(Counter)
        lost = [source for source in others if not self.is_reachable(source)]
        moved = {id(source) for source in lost if source.sha256 in by_hash}
        for source in lost:
            if id(source) in moved:
                by_hash[source.sha256].scale = source.scale
                found_in[source.root][by_hash[source.sha256].root] += 1
        for old, counts in found_in.items():
            ((new, count),) = counts.most_common(1)
            if os.path.basename(new) == os.path.basename(old) and 2 * count >= len(self._by_root[old]):
                for source in self._by_root[old]:
                    source.root, source.inode = new, _inode(new) or 0
        return [source for source in others if id(source) not in moved]

    def with_named(self, pictures: Sequence[Found]) -> tuple[list[Source], list[Source], list[Source]]:
        """The pictures that a run names, and those of earlier runs that are here, and that cannot be reached."""
        real = functools.cache(os.path.realpath)

        def identity(path: str) -> tuple[str, str]:
            parent, name = os.path.split(path)
            return real(parent), name

        named = [_source_of(found, real) for found in pictures]
        self._reachable |= {source.root: True for source in named if os.path.isdir(source.root)}
        for source in self.all:
            self.is_reachable(source)
        known = {identity(source.path): source for source in self.all}
        for source in named:
            if (before := known.get(identity(source.path))) is not None:
                source.sha256, source.signature, source.scale = before.sha256, before.signature, before.scale
                if before.relative.count("/") > source.relative.count("/"):  # it keeps its place in a larger folder
                    source.root, source.relative = before.root, before.relative
                    source.typed, source.inode = before.typed, before.inode
        in_threads(_take_hash, [source for source in named if _is_new(source)], "Reading")

        taken = {identity(source.path) for source in named if source.sha256}
        taken |= {os.path.split(real(source.path)) for source in named if os.path.islink(source.path)}
        others = self._follow_moves(named, [source for source in known.values() if identity(source.path) not in taken])
        states = [(self.state(source), source) for source in others if identity(source.path) not in taken]
        here, away = ([source for state, source in states if state == wanted] for wanted in ("here", "unreachable"))
        self.gone = len(states) - len(here) - len(away)
        return named, here, away


def _source_of(found: Found, real: Any) -> Source:
    relative = found.relative.as_posix()
    typed = os.fspath(found.path)[: -len(relative)] or "."
    return Source(real(typed), relative, None if os.path.isabs(typed) else typed, _inode(typed) or 0)


def _is_new(source: Source) -> bool:
    return not source.signature or signature(source.path) != source.signature


def _take_hash(source: Source) -> None:
    source.signature = signature(source.path)
    before, source.sha256 = source.sha256, file_hash(Path(source.path)) or ""
    if source.sha256 != before:  # another picture may have another scale
        source.scale = None


def _distinct_names(sources: Sequence[Source], pinned: Iterable[str]) -> None:
    """Pictures that share a name each take the names of the folders above them, as far as they must."""
    in_use = set(map(fold, pinned))
    by_name: dict[str, list[Source]] = defaultdict(list)
    waiting = list(sources)
    for source in waiting:
        source.name = source.relative
    while waiting:
        for source in waiting:
            by_name[fold(source.name)].append(source)
        touched, waiting = {fold(source.name) for source in waiting}, []
        for name in touched:
            group = by_name[name]
            folders_cannot_help = len({fold(source.path) for source in group}) == 1
            if name not in in_use and folders_cannot_help and len({source.name for source in group}) == len(group):
                continue
            by_name[name] = []
            for source in group:
                above = Path(source.path).parts[1:]
                longer = "/".join(above[-source.name.count("/") - 2 :])
                (by_name[name] if longer == source.name else waiting).append(source)
                source.name = longer


def give_names(sources: Sequence[Source], pinned: Mapping[str, str]) -> None:
    """Set each picture's name and stem. They depend on which pictures the folder has, and not on when they came.

    Args:
        sources: The pictures to name.
        pinned: The names and stems of results that cannot be made again.
    """
    _distinct_names(sources, pinned)
    sharing = Counter(fold(os.path.splitext(source.name)[0]) for source in sources)
    taken = set(map(fold, pinned.values()))
    # A picture may be named as our files are, and must not be replaced even with --overwrite.
    taken |= {fold(s.name).removesuffix(end) for s in sources for end in RESULT_SUFFIXES if fold(s.name).endswith(end)}
    repeats = Counter[str]()
    for source in sorted(sources, key=lambda source: source.name):
        short = os.path.splitext(source.name)[0]
        stem = source.name if sharing[fold(short)] > 1 or fold(short) in taken else short
        while len(os.fsencode(os.path.basename(stem))) > MAX_STEM_BYTES:
            stem = stem[:-1]
        source.stem = stem
        while fold(source.stem) in taken:
            repeats[fold(stem)] += 1
            source.stem = f"{stem}~{repeats[fold(stem)] + 1}"
        taken.add(fold(source.stem))
