"""Cut-outs: `crops/PART/<stem>.crop.png` and `objects/<stem>.NUMBER.crop.png`, with all else transparent."""

import re
from collections import Counter

import numpy as np
from PIL import Image

from ..io.pictures import cut
from ..parts.legend import Legend

FOLDER, OBJECTS = "crops", "objects"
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


def cut_out(picture: Image.Image, mask: np.ndarray) -> Image.Image:
    """The pixels under a mask `[H, W]`. All else is black as well as transparent, as many programs drop the alpha."""
    alpha = Image.fromarray(mask.view(np.uint8) * 255)
    box = alpha.getbbox()
    assert box is not None
    piece, alpha = cut(picture, box), cut(alpha, box)
    crop = Image.new("RGBA", piece.size)
    crop.paste(piece, mask=alpha)
    return crop
