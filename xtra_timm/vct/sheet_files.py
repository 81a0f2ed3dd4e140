"""Sheets on disk."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image

from ..io.manifest import Manifest
from ..models.stored import stamped_files

SHEETS = ("interpolations.png", "masks.png", "scenes.png", "variances.png", "swaps.png")


class SheetFolder:
    """A set of pictures that one command writes together, under some of these `names`."""

    def __init__(self, folder: Path, role: str, names: Sequence[str]) -> None:
        self.manifest, self.role, self.names = Manifest(folder), role, names
        if not self.manifest.names(role):
            self.manifest.adopt(role, stamped_files(folder, *names))

    def check(self, overwrite: bool, without: Sequence[str] = ()) -> None:
        self.manifest.check_set(self.role, [name for name in self.names if name not in without], overwrite)

    def save(self, sheets: Mapping[str, Image.Image]) -> None:
        with self.manifest.writing_set(self.role, self.names) as partial:
            for name, sheet in sheets.items():
                sheet.save(partial / name, "PNG")
