"""The offline gallery of `xtra parts`."""

import base64
import html
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._progress import progress
from .pages import FOLDER, figure, link, write_page
from .results import Result

PAGE = "index.html"
LEGEND_PICTURES = 50


def _figure(result: Result, folder: Path) -> str:
    details = result.details()
    assert details is not None
    tree = json.dumps({key: details.facts[key] for key in ("level", "parents", "colours")}, separators=(",", ":"))
    labels = base64.b64encode(details.sketch.tobytes()).decode()
    canvases = f"<canvas></canvas><canvas data-tree='{tree}' data-labels=\"data:image/png;base64,{labels}\"></canvas>"
    return figure(link(result.overlay_path, folder), result.name, canvases)


def _buttons(sample: Sequence[dict[str, Any]], named: bool) -> str:
    """A fine part's colour follows its parent, which differs between kinds of object. A button has the commonest."""
    first, navs = sample[0], []
    counts = [len(colours) // 6 for colours in first["colours"]]
    if len(counts) > 1:
        levels = (f'<button data-level="{level}">{count} factors</button>' for level, count in enumerate(counts))
        navs.append(f'<nav aria-label="Level">{"".join(levels)}</nav>')
    for level, count in enumerate(counts):
        buttons = [f'<button data-factor="-1">All {"parts" if named else "factors"}</button>']
        for k in range(count):
            colour = Counter(facts["colours"][level][6 * k : 6 * k + 6] for facts in sample).most_common(1)[0][0]
            name = html.escape(first["names"][k]) if named else f"Factor {k}"
            buttons.append(f'<button data-factor="{k}"><i style="background:#{colour}"></i>{name}</button>')
        hidden = "" if level == first["level"] else " hidden"
        navs.append(f'<nav aria-label="Factor to show" data-level="{level}"{hidden}>{"".join(buttons)}</nav>')
    return "\n  ".join(navs)


def write_gallery(folder: Path, results: Sequence[Result], title: str, named: bool) -> Path:
    sample = [result.details() for result in results[:: len(results) // LEGEND_PICTURES + 1]]
    header = _buttons([details.facts for details in sample if details], named)
    figures = (_figure(result, folder) for result in progress(results, "Gallery"))
    return write_page(folder / PAGE, title, figures, header, (FOLDER / "gallery.js").read_text(encoding="utf-8"))
