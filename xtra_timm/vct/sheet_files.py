"""Sheets on disk."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image

from ..io.manifest import Manifest
from ..models.stored import stamped_files

SHEETS = ("interpolations.png", "masks.png", "scenes.png", "variances.png", "swaps.png")


class SheetFolder:
    """A set of pictures that one command writes together, under some of these `names`."""

    def __init__(self, folder: Path, kind: str, names: Sequence[str]) -> None:
        self.manifest, self.kind, self.names = Manifest(folder), kind, names
        if not self.manifest.names(kind):
            self.manifest.adopt(kind, stamped_files(folder, *names))

    def check(self, overwrite: bool, without: Sequence[str] = ()) -> None:
        self.manifest.check_set(self.kind, [name for name in self.names if name not in without], overwrite)

    def save(self, sheets: Mapping[str, Image.Image]) -> None:
        with self.manifest.writing_set(self.kind, self.names) as partial:
            for name, sheet in sheets.items():
                sheet.save(partial / name, "PNG")
