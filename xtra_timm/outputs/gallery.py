"""The offline gallery of `xtra parts`."""

import base64
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..io.progress import progress
from ..parts.legend import Legend
from .label_file import Details, Result
from .pages import link, write_page

PAGE = "index.html"
LEGEND_PICTURES = 50


def _figure(result: Result, folder: Path) -> dict[str, str]:
    details = result.details()
    tree = {key: details.facts[key] for key in ("level", "colours")}
    return {
        "name": result.name,
        "overlay": link(result.overlay, folder),
        "tree": json.dumps(tree, separators=(",", ":")),
        "sketches": " ".join(base64.b64encode(sketch).decode() for sketch in details.sketches),
    }


def _swatches(sample: Sequence[Details], level: int) -> list[str]:
    """A fine part's colour follows its parent, which differs between kinds of object. A button has the commonest."""
    palettes = [details.facts["colours"][level] for details in sample]
    starts = range(0, len(palettes[0]), 6)
    return [Counter(palette[start : start + 6] for palette in palettes).most_common(1)[0][0] for start in starts]


def write_gallery(path: Path, results: Sequence[Result], folder: Path, title: str) -> None:
    sample = [result.details() for result in results[:: len(results) // LEGEND_PICTURES + 1]]
    header: dict[str, Any] = {}
    if sample:
        legend, facts = sample[0].legend, sample[0].facts
        header["names"] = None if legend == Legend.unnamed(len(legend.names)) else legend.names
        header["levels"] = [_swatches(sample, level) for level in range(len(facts["colours"]))]
        header["shown"] = facts["level"]
    figures = (_figure(result, folder) for result in progress(results, "Gallery"))
    write_page(path, "gallery.html", title=title, figures=figures, **header)
