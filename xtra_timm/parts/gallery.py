"""The offline gallery of `xtra parts`."""

import base64
import html
import io
import os
from collections.abc import Iterable
from pathlib import Path
from string import Template
from urllib.parse import quote

import numpy as np
from PIL import Image

from .._files import atomic_file
from .colours import PALETTE, shrunk_size
from .results import Result

VEIL_SIDE = 256
MARK = b'<meta name="generator" content="xtra-timm">'


def _figure(result: Result, folder: Path) -> str:
    with result.open_labels() as labels:
        small = labels.resize(shrunk_size(labels.size, VEIL_SIDE), Image.Resampling.NEAREST)
    encoded = io.BytesIO()
    Image.fromarray(np.asarray(small)).save(encoded, "PNG")  # grey, so that a pixel's red value is its label
    link = quote(os.fsencode(result.overlay_path.relative_to(folder).as_posix()))
    name = html.escape(result.name)
    return (
        f'<figure><a href="{link}"><img loading="lazy" src="{link}" alt="{name}">'
        f'<canvas data-labels="data:image/png;base64,{base64.b64encode(encoded.getvalue()).decode()}"></canvas></a>'
        f"<figcaption>{name}</figcaption></figure>\n"
    )


def write_gallery(folder: Path, results: Iterable[Result], num_factors: int, title: str) -> Path:
    """Write `index.html`, one picture at a time."""
    head, tail = Path(__file__).with_suffix(".html").read_text(encoding="utf-8").split("$figures")
    buttons = "\n    ".join(
        f'<button data-factor="{k}" aria-pressed="false"><i style="background:#{PALETTE[k].tobytes().hex()}"></i>'
        f"Factor {k}</button>"
        for k in range(num_factors)
    )
    page = folder / "index.html"
    with atomic_file(page) as partial, partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(Template(head).substitute(title=html.escape(title), buttons=buttons))
        file.writelines(_figure(result, folder) for result in results)
        file.write(tail)
    return page
