"""Finding the picture that a label names."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from ..errors import XtraError
from ..io.discovery import Found, fold


def _common_ending(path: Path, named: PurePosixPath) -> int:
    pairs = zip(reversed(path.absolute().parts), reversed(named.parts))
    return next((i for i, (ours, theirs) in enumerate(pairs) if fold(ours) != fold(theirs)), len(named.parts))


class PictureFinder:
    """Labels come from other machines and other folders, so only the end of a path is trusted."""

    def __init__(self, pictures: Sequence[Found]) -> None:
        self.by_stem: dict[str, list[Found]] = defaultdict(list)
        for found in pictures:
            self.by_stem[fold(found.path.stem)].append(found)

    def best(self, name: str, near: Path) -> list[Path]:
        """The pictures that fit a path best: by its ending, and then by lying where the label in `near` says."""
        named = PurePosixPath(name.replace("\\", "/"))

        def fit(found: Found) -> tuple[int, int, bool, bool]:
            folders = _common_ending(found.path.parent, named.parent)
            is_there = found.path.resolve() == (near / named).resolve() or found.relative.as_posix() == str(named)
            return fold(found.path.name) == fold(named.name), folders, is_there, found.path.name == named.name

        fits = {found.path: fit(found) for found in self.by_stem.get(fold(named.stem), [])}
        return [path for path, score in fits.items() if score == max(fits.values())]

    def __call__(self, names: Sequence[str], label: Path) -> Path:
        """The picture of the first of `names` that has one. `label` is the file that names them."""
        for name in names:
            matches = self.best(name, label.parent)
            if len(matches) > 1:
                raise XtraError(f"{label} labels {name}, which could be {matches[0]} or {matches[1]}.")
            if matches:
                return matches[0]
        raise XtraError(f"{label} labels {names[0]}, which is not among the pictures.")
