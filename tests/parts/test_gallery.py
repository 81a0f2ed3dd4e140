import os
import shutil

import numpy as np
import pytest
from helpers import figure, save
from playwright.sync_api import sync_playwright

from xtra_timm.data.discovery import find_pictures
from xtra_timm.parts.colours import PALETTE
from xtra_timm.parts.gallery import write_gallery
from xtra_timm.parts.predictor import Parts
from xtra_timm.parts.results import plan_results

BROWSER = os.environ.get("XTRA_BROWSER") or shutil.which("chromium") or shutil.which("google-chrome")
NAMES = ['"><img src=x onerror=alert(1)>.png', "100% #1 & $figures?.png", "鳥.png"]


def test_every_factor_has_its_own_colour():
    assert len(np.unique(PALETTE, axis=0)) == 256


@pytest.mark.skipif(not BROWSER and not os.environ.get("CI"), reason="needs Chromium on PATH, or XTRA_BROWSER")
def test_in_a_browser(tmp_path):
    picture, mask, _ = figure(0)
    results = plan_results(find_pictures([save(picture, tmp_path / name) for name in NAMES]), tmp_path / "out")
    for result in results:
        result.save(picture, Parts(np.array(mask), None, None), result.record(""), with_arrays=False)
    index = write_gallery(tmp_path / "out", results, 3, "<b>title</b>")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page()
        problems, requests = [], []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(index.as_uri())
        assert page.locator("figcaption").all_inner_texts() == NAMES and page.inner_text("h1") == "<b>title</b>"
        page.wait_for_function("[...document.images].every(image => image.naturalWidth == 64)")
        for button, factor in (("Factor 2", 2), ("All factors", -1)):
            page.get_by_role("button", name=button).click()
            page.wait_for_function(f"document.querySelectorAll('canvas[data-shown=\"{factor}\"]').length == 3")
            pixels = page.locator("canvas").last.evaluate(
                "c => [...c.getContext('2d').getImageData(0, 0, 64, 48).data]"
            )
            clear = np.reshape(pixels, (48, 64, 4))[..., 3] == 0
            assert np.array_equal(clear, (np.array(mask) == factor) | (factor < 0))
    assert not problems and all(url.startswith(("file:", "data:")) for url in requests)
