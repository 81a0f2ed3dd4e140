"""Cut-outs: `crops/PART/<relative stem>.crop.png`, with all but the part transparent."""

import json
import os
import re
import zlib
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from .._files import atomic_file
from ..data.pictures import load_picture
from ..errors import XtraError
from .legend import Legend
from .results import DAMAGE, Result

FOLDER = "crops"
SUFFIX = ".crop.png"
UNSAFE = re.compile(r"[^\w .()+,=@-]|^[. ]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$)).", re.IGNORECASE)
MAX_NAME_BYTES = 120


def folder_names(legend: Legend) -> list[str]:
    """One plain folder name for each part. What a file system would read as more than text is percent-encoded."""

    def plain(name: str) -> str:
        encoded = UNSAFE.sub(lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode(errors="replace")), name)
        return encoded.encode()[:MAX_NAME_BYTES].decode(errors="ignore")

    names = [plain(name) for name in legend.names]
    repeats = Counter(name.casefold() for name in names)
    return [name if repeats[name.casefold()] == 1 else f"{name}~{value}" for name, value in zip(names, legend.values)]


def _stamp(result: Result, folder: Path) -> dict[str, object]:
    """Names the result that a cut-out was made from."""
    record = zlib.crc32(json.dumps(result.stored_record()).encode())
    return {"format": 1, "stem": result.stem.relative_to(folder).as_posix(), "record": record}


def _stored_stamp(path: Path) -> tuple[dict[str, object] | None, bool]:
    """None if the file is not a cut-out of ours; and whether it is whole."""
    stamp = None
    with suppress(*DAMAGE), PngImagePlugin.PngImageFile(path) as crop:
        stamp = dict(json.loads(crop.info["xtra"]))
        crop.verify()
        return stamp, True
    return stamp, False


def write_crops(result: Result, folder: Path) -> None:
    """Write those of a result's cut-outs that are missing, stale or damaged."""
    details, stamp, wanted = result.details(), _stamp(result, folder), {}
    assert details is not None
    names = folder_names(details.legend)
    for index in details.facts["present"]:
        path = folder / FOLDER / names[index] / f"{stamp['stem']}{SUFFIX}"
        stored, whole = _stored_stamp(path)
        if stored is None and os.path.lexists(path) and path.stat().st_size:
            raise XtraError(f"{path} is not as we write it, and would be lost. Move it, or choose another folder.")
        if stored != stamp or not whole:
            wanted[index] = path
    if not wanted:
        return
    indices, picture, info = result.read()[0], load_picture(result.source), PngImagePlugin.PngInfo()
    info.add_text("xtra", json.dumps(stamp))
    for index, path in wanted.items():
        mask = Image.fromarray((indices == index).view(np.uint8) * 255)
        crop = picture.crop(mask.getbbox())
        crop.putalpha(mask.crop(mask.getbbox()))
        with atomic_file(path) as partial:
            crop.save(partial, "PNG", pnginfo=info, compress_level=3)


def remove_stale_crops(folder: Path) -> None:
    """Remove our cut-outs whose result has changed or gone."""
    for path in (folder / FOLDER).rglob("*" + SUFFIX):
        stored = _stored_stamp(path)[0]
        if stored is not None and stored != _stamp(Result(path, folder / str(stored.get("stem")), ""), folder):
            path.unlink()
    for part in (folder / FOLDER).glob("*/"):
        with suppress(OSError):
            part.rmdir()
