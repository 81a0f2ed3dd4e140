"""Draw label.jpg, with Playwright and Chromium: python docs/images/label.py"""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from xtra_timm.app.opening import open_session
from xtra_timm.app.server import serving

DOCS, CAT = Path(__file__).parents[1], 2
CLICKS = {
    "eye": [(0.38, 0.38), (0.335, 0.42), (0.7, 0.45), (0.735, 0.47)],
    "nose": [(0.58, 0.8)],
    "ear": [(0.14, 0.08), (0.83, 0.08)],
    "background": [(0.55, 0.2), (0.55, 0.55), (0.3, 0.7), (0.75, 0.7), (0.52, 0.93)],
}

with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
    options = {"model": "xtra_vit_small_patch16", "size": 448, "device": "cpu"}
    session = open_session(DOCS / "photos", Path(scratch, "project"), **options)
    for name, places in CLICKS.items():
        if name != "background":
            session.project.name_part(name)
        for place in places:
            session.project.add_mark(CAT, name, [place])
    with serving(session, 0) as address:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1000, "height": 680})
        page.goto(f"{address}#{CAT}")
        page.wait_for_function("() => document.querySelectorAll('figure[data-revision]').length == 4", timeout=0)
        page.screenshot(path=DOCS / "images" / "label.jpg", quality=80)
