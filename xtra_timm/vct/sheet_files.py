"""The folder that `xtra vct show` writes."""

from contextlib import suppress
from pathlib import Path

from PIL import Image, PngImagePlugin

from .._files import atomic_folder, check_destination, check_replaceable
from .sheets import MARGIN

SHEETS = ("interpolations.png", "masks.png", "scenes.png", "variances.png", "swaps.png")
SOFTWARE = "xtra vct show"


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
    stamp = PngImagePlugin.PngInfo()
    stamp.add_text("Software", SOFTWARE)
    with atomic_folder(folder, SHEETS, own_sheets(folder)) as partial:
        for name, sheet in sheets.items():
            sheet.save(partial / name, pnginfo=stamp)
