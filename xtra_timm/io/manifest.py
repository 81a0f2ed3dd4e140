"""A folder's manifest: the one record of which files are ours, and of what each was made from.

A file is ours while it has the hash that is recorded here. Anything else is the user's.
"""

import hashlib
import itertools
import json
import os
import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from ..errors import XtraError
from .files import PARTIAL_PREFIX, check_writable, is_empty, partial_path, sync, write_text

FILE = ".xtra-manifest"
JOURNAL = ".xtra-journal-"
FORMAT_VERSION = 2


class Entry(NamedTuple):
    role: str  # such as "labels" or "model". A command removes only its own roles
    path: str  # the file's name, or another where the user's file has that
    sha256: str
    made_from: Any = None  # JSON values. The file is current while they are the same
    note: Any = None  # JSON values that do not shape the file
    signature: str = ""


def signature(path: str | os.PathLike[str]) -> str:
    """While it stays the same, a file need not be read again. A missing file's is empty."""
    try:
        stat = os.stat(path)
    except OSError:
        return ""
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def file_hash(path: Path) -> str | None:
    """None for anything but a file that can be read."""
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def digest(value: Any) -> str:
    """A short name for JSON values."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def _entry(fields: Sequence[Any]) -> Entry:
    """A folder may come from someone else, and its manifest must not speak for files outside it."""
    entry = Entry(*fields)
    if os.path.isabs(entry.path) or ".." in entry.path.replace(os.sep, "/").split("/"):
        raise ValueError(entry.path)
    return entry


class Manifest:
    """Reading it changes nothing. To change the folder, hold its lock, and call `save` at the end.

    Each change goes to a journal before it is made, so that a kill leaves no file of ours unrecorded. Threads may
    share a manifest, and under torchrun each rank has its own journal.

    Args:
        folder: It need not exist yet.
        overwrite: Replace and remove the user's files too, where they have the names of ours.
    """

    def __init__(self, folder: Path, overwrite: bool = False) -> None:
        self.folder, self.overwrite = folder, overwrite
        self.entries: dict[str, Entry] = {}
        self.facts: dict[str, Any] = {}  # about the whole folder
        self.spared: list[str] = []  # edited files that we would have removed
        self._lock = threading.Lock()
        self._saved: dict[str, Entry] = {}
        self._saved_facts: dict[str, Any] = {}
        self._read()
        self._owners = {entry.path: name for name, entry in self.entries.items()}
        self.replay()

    def _read(self) -> None:
        """A damaged manifest vouches for nothing, so every file is then kept."""
        try:
            stored = json.loads((self.folder / FILE).read_bytes())
            if stored["format"] > FORMAT_VERSION:
                raise XtraError(f"{self.folder} was written by a newer xtra-timm. Upgrade, or choose another folder.")
            entries, facts = {name: _entry(fields) for name, fields in stored["files"].items()}, dict(stored["facts"])
        except XtraError:
            raise
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, AttributeError):
            return
        self.entries, self.facts = entries, facts
        self._saved, self._saved_facts = dict(entries), dict(facts)

    def _journals(self) -> list[Path]:
        return sorted(self.folder.glob(JOURNAL + "*"))

    def replay(self) -> None:
        """Take up the changes that a killed run or another rank announced, as far as they were made."""
        for line in (line for journal in self._journals() for line in journal.read_bytes().splitlines()):
            with suppress(ValueError, TypeError):  # the last line may be cut short
                name, fields = json.loads(line)
                entry, known = _entry(fields), self.entries.get(name)
                if (known is None or known[:5] != entry[:5]) and file_hash(self.folder / entry.path) == entry.sha256:
                    self._record(name, entry)

    def _record(self, name: str, entry: Entry) -> None:
        self.entries[name] = entry._replace(signature=signature(self.folder / entry.path))
        self._owners[entry.path] = name

    def _announce(self, name: str, entry: Entry) -> None:
        journal = self.folder / f"{JOURNAL}{os.environ.get('RANK', 0)}"
        with journal.open("a", encoding="ascii") as file:
            file.write("\n" + json.dumps([name, entry]))

    def save(self) -> None:
        if self.entries != self._saved or self.facts != self._saved_facts:
            content = {"format": FORMAT_VERSION, "facts": self.facts, "files": self.entries}
            write_text(self.folder / FILE, json.dumps(content, separators=(",", ":")))
            self._saved, self._saved_facts = dict(self.entries), dict(self.facts)
        for journal in self._journals():
            journal.unlink()

    def sweep(self) -> None:
        """Remove what a killed run left half written."""
        for leftover in self.folder.glob(PARTIAL_PREFIX + "*"):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()

    def names(self, *roles: str) -> list[str]:
        return [name for name, entry in self.entries.items() if entry.role in roles]

    def path(self, name: str) -> Path:
        """Where our file of this name is."""
        return self.folder / self.entries[name].path

    def is_ours(self, name: str) -> bool:
        """By its bytes, since this decides whether it may be destroyed."""
        return name in self.entries and file_hash(self.path(name)) == self.entries[name].sha256

    def is_current(self, name: str, made_from: Any) -> bool:
        """Whether our file is as we would write it now, and where we would."""
        entry = self.entries.get(name)
        if entry is None or entry.made_from != made_from:
            return False
        if entry.path != name and self._place(name, entry.sha256) != entry.path:
            return False
        return self.is_intact(name)

    def is_intact(self, name: str) -> bool:
        """As `is_ours`, but a file that has not been touched is not read."""
        if (entry := self.entries.get(name)) is None:
            return False
        if not entry.signature or signature(os.path.join(self.folder, entry.path)) != entry.signature:
            if not self.is_ours(name):
                return False
            self._record(name, entry)
        return True

    def displaced(self, *roles: str) -> list[tuple[Path, Path]]:
        """Each file of the user's that has one of our names, with the file that we wrote in its stead."""
        return [(self.folder / name, self.path(name)) for name in self.names(*roles) if self.entries[name].path != name]

    def _is_free(self, path: str, name: str, sha256: str | None = None) -> bool:
        """Whether nothing would be lost if the file of this name, with this hash, were put at `path`."""
        place, owner = self.folder / path, self._owners.get(path)
        if not os.path.lexists(place):
            return True
        if owner in self.entries and self.entries[owner].path == path and self.is_ours(owner):
            return owner == name
        if place.is_dir():
            return False
        if self.overwrite and path == name:
            return True
        return place.is_file() and sha256 is not None and file_hash(place) == sha256

    def _place(self, name: str, sha256: str) -> str:
        """The name itself, or else such as parts~new.csv and bird~new2.labels.png."""
        file = PurePosixPath(name)
        ending = "".join(file.suffixes[-2:] if file.suffix in (".png", ".jpg", ".js") else file.suffixes[-1:])
        others = (f"{name.removesuffix(ending)}~new{number if number > 1 else ''}{ending}" for number in range(1, 999))
        return next(path for path in itertools.chain([name], others) if self._is_free(path, name, sha256))

    @contextmanager
    def writing(self, name: str, role: str, made_from: Any = None, note: Any = None) -> Iterator[Path]:
        """Yield a hidden path to write to. If the block succeeds it becomes our file, beside any of the user's."""
        self.folder.mkdir(parents=True, exist_ok=True)
        partial = partial_path(self.folder)
        try:
            yield partial
            sync(partial)
            sha256 = str(file_hash(partial))
            with self._lock:
                entry = Entry(role, self._place(name, sha256), sha256, made_from, note)
                if name in self.entries and self.entries[name].path not in (name, entry.path):
                    self.remove(name)
                self._announce(name, entry)
                (self.folder / entry.path).parent.mkdir(parents=True, exist_ok=True)
                partial.replace(self.folder / entry.path)
                self._record(name, entry)
        finally:
            partial.unlink(missing_ok=True)

    def remove(self, name: str) -> None:
        """Forget a file, and delete it unless it has been edited."""
        path, is_ours = self.path(name), self.is_ours(name)
        if path.is_file() and (is_ours or self.overwrite):
            path.unlink()
        elif os.path.lexists(path):
            self.spared.append(self.entries[name].path)
        with suppress(OSError):  # a folder that holds other files stays
            for parent in list(Path(self.entries[name].path).parents)[:-1]:
                if (self.folder / parent).exists():
                    (self.folder / parent).rmdir()
        del self.entries[name]

    def adopt(self, role: str, files: Mapping[str, str | None], made_from: Any = None, note: Any = None) -> None:
        """Record files that an earlier release wrote, each with its hash. None stands for the file as it is."""
        for name, sha256 in files.items():
            if name not in self.entries and (sha256 := sha256 or file_hash(self.folder / name)):
                self.entries[name], self._owners[name] = Entry(role, name, sha256, made_from, note), name

    def check_free(self, names: Sequence[str]) -> None:
        """Refuse names that the user's files have, for a command whose files cannot go by other names."""
        for name in names:
            if not self._is_free(name, name):
                raise XtraError(
                    f"{self.folder / name} would be replaced, but xtra did not write it, or it has been edited. "
                    "Move it, or choose another folder."
                )

    def check_set(self, role: str, names: Sequence[str], overwrite: bool) -> None:
        """Refuse, before any long work, a folder that cannot take a set of files that belong together."""
        check_writable(self.folder)
        if self.folder.exists() and not is_empty(self.folder):
            if not self.names(role):
                self.check_free(names)
                raise XtraError(f"{self.folder} holds other files, and no {role} of ours. Choose a new or empty one.")
            if not overwrite:
                raise XtraError(f"{self.folder} already exists. Choose another folder, or pass --overwrite.")
        self.check_free(names)

    @contextmanager
    def writing_set(self, role: str, names: Sequence[str]) -> Iterator[Path]:
        """Yield a hidden folder to fill. If the block succeeds, its files replace all our earlier ones of this role.

        The last of `names` leaves first and arrives last, so that it never lies beside a mixture of old and new.
        """
        exists = self.folder.is_dir()
        staging = partial_path(self.folder if exists else self.folder.resolve().parent)
        staging.mkdir(parents=True)
        try:
            yield staging
            written = [name for name in names if (staging / name).exists()]
            entries = {name: Entry(role, name, str(file_hash(staging / name))) for name in written}
            for name in written:
                sync(staging / name)
            if not exists:
                whole = Manifest(staging)
                whole.entries = entries
                whole.save()
                staging.rename(self.folder.resolve())
                return
            self.check_free(written)
            self.save()  # what was adopted
            for name, entry in entries.items():
                self._announce(name, entry)
            self._swap(staging, [name for name in reversed(names) if self.is_ours(name)], written)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        self.entries = {name: entry for name, entry in self.entries.items() if entry.role != role} | entries
        self.save()
        self.sweep()

    def _swap(self, staging: Path, leaving: Sequence[str], arriving: Sequence[str]) -> None:
        """Make every move, or take back those that were made."""
        moves = [(self.folder / name, staging / f"{name}.old") for name in leaving]
        moves += [(staging / name, self.folder / name) for name in arriving]
        try:
            for source, target in moves:
                source.replace(target)
        except BaseException:
            for source, target in reversed(moves):
                if target.exists() and not source.exists():
                    target.replace(source)
            raise
