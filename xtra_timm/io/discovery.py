"""Finding the pictures in files and folders."""

import functools
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import XtraError
from .masks import MASK_EXTENSIONS, looks_like_mask
from .pictures import VIDEO_EXTENSIONS, is_raw, looks_like_picture
from .progress import in_threads, warn

EXTENSIONS = frozenset(
    (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".avif", ".bmp", ".gif")
    + (".heic", ".heif", ".ppm", ".pgm", ".jp2")
)
RESULT_SUFFIXES = (".labels.png", ".objects.png", ".overlay.jpg", ".gallery.jpg", ".crop.png", ".explained.jpg")
CLUTTER = frozenset(("thumbs.db", "__macosx", "@eadir"))
THUMBNAIL = ".thm"  # a small JPEG that cameras put beside a raw file or a video
MASK_WORDS = r"mask|annot|label|seg|trimap|matte|alpha|instance|ground.?truth|(?<![a-z])(gt|ann)"
# What a mask's name and its photo's may differ by, as in 7_leftImg8bit.png and 7_gtFine_labelIds.png.
ROLE_WORDS = re.compile(rf"({MASK_WORDS}|leftimg8bit|image|img|photo|rgb|colou?r)[a-z]*|[\W_]")


class Found(NamedTuple):
    path: Path
    relative: Path  # below the folder that was named; for a file that was named, its own name


def fold(text: str) -> str:
    """Equal for names that macOS or Windows would take for one."""
    return unicodedata.normalize("NFC", text).casefold()


def _walk(folder: str | os.PathLike[str], seen: set[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in seen:  # a symlink loop, or a second way into one folder
        return
    seen.add(real)
    try:
        # Links come last, so that a folder reached both ways keeps its real name.
        entries = sorted(os.scandir(folder), key=lambda entry: (entry.is_symlink(), entry.name))
    except OSError as error:
        raise XtraError(f"Cannot list {folder}: {error.strerror}.") from error
    for entry in entries:
        name = entry.name.lower()
        if name.startswith(".") or name in CLUTTER or name.endswith((*RESULT_SUFFIXES, THUMBNAIL)):
            continue
        path, is_named_so = entry.path, os.path.splitext(name)[1] in EXTENSIONS
        if entry.is_file(follow_symlinks=False) or os.path.isfile(path):  # the listing answers the first at no cost
            if is_named_so or is_raw(name) or looks_like_picture(Path(path)):
                yield path
        elif os.path.isdir(path):
            yield from _walk(path, seen)
        elif is_named_so and not os.path.exists(path):
            yield path  # a dead link, which the reader will report


def pictures_in(folder: Path) -> list[Path]:
    """Every picture below a folder, sorted. Hidden files, raw files and our own results are passed over."""
    paths = sorted(map(Path, _walk(folder, set())))
    if raw := list(filter(is_raw, paths)):
        warn(f"Passed over {len(raw)} raw file(s), such as {raw[0]}. Develop them, and save them as JPEG or TIFF.")
    return [path for path in paths if not is_raw(path)]


def without_masks(paths: list[Path], folder: Path) -> list[Path]:
    """Drop the masks from a folder's pictures.

    A mask is a few flat regions, and is named after a photo. Either its path below `folder` says what it is, or it
    is grey and lies beside that photo. No one sign is enough: "masks/" may hold photos of masks.
    """
    namesakes = defaultdict(list)
    for path in paths:
        namesakes[ROLE_WORDS.sub("", path.stem.lower())].append(path)
    groups = [group for group in namesakes.values() if len(group) > 1]
    stems = Counter(path.with_suffix("") for group in groups for path in group)

    def says_mask(path: Path) -> bool:
        return re.search(MASK_WORDS, str(path.relative_to(folder)).lower()) is not None

    lossless = [path for group in groups for path in group if path.suffix.lower() in MASK_EXTENSIONS]
    suspects = [path for path in lossless if says_mask(path) or stems[path.with_suffix("")] > 1]
    verdicts = in_threads(lambda path: looks_like_mask(path, colours=says_mask(path)), suspects, "Finding masks")
    flat = {path for path, verdict in zip(suspects, verdicts) if verdict}
    masks = {path for group in groups if not flat.issuperset(group) for path in group if path in flat}
    return [path for path in paths if path not in masks] if masks else paths


def photos_in(folder: Path) -> list[Path]:
    """The pictures below a folder, but for the masks among them."""
    pictures = pictures_in(folder)
    photos = without_masks(pictures, folder)
    if len(photos) < len(pictures):
        masks = set(pictures) - set(photos)
        warn(f"Passed over {len(masks)} mask(s) among the pictures, such as {min(masks)}.")
    return photos


def find_pictures(inputs: Iterable[str | os.PathLike[str]]) -> list[Found]:
    """The photos in the named files and folders, each once. A file that is named is always taken."""
    sources = [Path(name) for name in inputs]
    found: dict[tuple[str, str], Found] = {}
    real_folder = functools.cache(os.path.realpath)
    for source in sources:
        if source.is_dir():
            entries = [Found(path, Path(*path.parts[len(source.parts) :])) for path in photos_in(source)]
        elif source.suffix.lower() in VIDEO_EXTENSIONS and source.exists() and not looks_like_picture(source):
            raise XtraError(f"{source} is a video. Follow its objects with `xtra track`.")
        else:
            entries = [Found(source, Path(source.name))]
        for entry in entries:
            parent, name = os.path.split(entry.path)
            found.setdefault((real_folder(parent), name), entry)
    if not any(source.exists() for source in sources):
        raise XtraError(f"No such file or folder: {', '.join(map(str, sources))}.")
    if not found:
        has_videos = any(path.suffix.lower() in VIDEO_EXTENSIONS for source in sources for path in source.glob("*"))
        advice = " For videos, there is `xtra track`." * has_videos
        raise XtraError(f"There are no pictures in {', '.join(map(str, sources))}.{advice}")
    return list(found.values())


def find_all_pictures(pictures: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> list[Found]:
    """As `find_pictures`, for one input or several, and for a job that must refuse any that is missing."""
    inputs = [pictures] if isinstance(pictures, str | os.PathLike) else list(pictures)
    if missing := [name for name in inputs if not os.path.lexists(name)]:
        raise XtraError(f"No such file or folder: {missing[0]}.")
    return find_pictures(inputs)
