"""Sheets on disk. Each is stamped with its command, which replaces no picture without that stamp."""

from contextlib import suppress
from pathlib import Path

from PIL import Image, PngImagePlugin

from .._files import atomic_file, atomic_folder, check_destination, check_replaceable
from .sheets import MARGIN

SHEETS = ("interpolations.png", "masks.png", "scenes.png", "variances.png", "swaps.png")
SOFTWARE = "xtra vct show"


def is_stamped(path: Path, software: str) -> bool:
    with suppress(OSError, Image.DecompressionBombError), Image.open(path) as image:
        return image.info.get("Software") == software
    return False


def save_sheet(sheet: Image.Image, path: Path, software: str) -> None:
    stamp = PngImagePlugin.PngInfo()
    stamp.add_text("Software", software)
    with atomic_file(path) as partial:
        sheet.save(partial, "PNG", pnginfo=stamp)


def _is_sheet(path: Path) -> bool:
    with suppress(OSError, Image.DecompressionBombError), Image.open(path) as image:
        if image.info:
            return image.info.get("Software") == SOFTWARE
        # The first release stamped nothing, but its sheets have black labels on a white margin.
        margin = image.convert("L").crop((0, 0, MARGIN - 1, image.height))
        return margin.crop((0, 0, 4, image.height)).getextrema() == (255, 255) and margin.getextrema() != (255, 255)
    return False


def own_sheets(folder: Path) -> list[str]:
    """The sheets that an earlier run left."""
    return [name for name in SHEETS if _is_sheet(folder / name)]


def check_sheet_folder(folder: Path, overwrite: bool, with_masks: bool) -> None:
    check_destination(folder, overwrite, SHEETS[-1])
    names = [name for name in SHEETS if with_masks or name not in ("masks.png", "scenes.png")]
    check_replaceable(folder, names, own_sheets(folder))


def save_sheets(sheets: dict[str, Image.Image], folder: Path) -> None:
    with atomic_folder(folder, SHEETS, own_sheets(folder)) as partial:
        for name, sheet in sheets.items():
            save_sheet(sheet, partial / name, SOFTWARE)
