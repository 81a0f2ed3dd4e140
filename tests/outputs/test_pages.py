"""The gallery, the search page and the explanations, in a real browser."""

import io
import os
import shutil

import numpy as np
import pytest
from helpers import PHOTOS, SMALL, figure, save, tiny
from PIL import Image
from playwright.sync_api import sync_playwright

from xtra_timm import PartPredictor
from xtra_timm.export import save_model
from xtra_timm.parts.colours import PALETTE, level_colours

BROWSER = os.environ.get("XTRA_BROWSER") or shutil.which("chromium") or shutil.which("google-chrome")
NAMES = ['"><img src=x onerror=alert(1)>.png', "100% #1 & $figures?.png", "鳥.png"]


@pytest.fixture(scope="module")
def browser():
    if not BROWSER and not os.environ.get("CI"):
        pytest.skip("needs Chromium on PATH, or XTRA_BROWSER")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def visit(browser):
    page, problems, requests = browser.new_page(), [], []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: requests.append(request.url))

    def load(path):
        page.goto(path.as_uri())
        page.wait_for_function("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    yield load
    assert not problems and all(url.startswith(("file:", "data:")) for url in requests)


def veiled(page, button, factor, level):
    page.get_by_role("button", name=button, exact=True).click()
    page.wait_for_selector(f'figure:last-child canvas[data-shown="{factor}"][data-level="{level}"]')
    script = "c => [c.height, [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]]"
    height, pixels = page.locator("canvas").last.evaluate(script)
    return np.reshape(pixels, (height, -1, 4))[..., 3] > 0


def test_every_factor_has_its_own_colour():
    assert len(np.unique(PALETTE, axis=0)) == 256


def test_a_parts_children_have_shades_of_its_colour():
    parents = [[0, 1, 1, 2, 3, 3, 4], [0, 2, 2, 1, 1]]
    fine, middle, coarse = level_colours(3, parents)
    assert len(np.unique(fine, axis=0)) == 7 and not fine[0].any() and np.array_equal(coarse, PALETTE[:3])
    assert fine[1:].argmax(axis=1).tolist() == [2, 2, 2, 0, 0, 0]  # blue under factor 2, and red under factor 1
    assert middle[1:].argmax(axis=1).tolist() == [2, 2, 0, 0]


def test_the_gallery_switches_between_levels(xtra, small, visit, tmp_path):
    path = save(Image.open(PHOTOS / "astronaut.jpg").resize((128, 96)), tmp_path / "a.png")
    xtra("parts", path, "-o", tmp_path / "out", "--model", SMALL, "--size", 160)
    page = visit(tmp_path / "out" / "index.html")
    page.add_style_tag(content="figure a { width: 128px }")
    overlays = {count: PartPredictor(small, 160, factors=count)(path) for count in (32, 16, 8)}
    for level, (count, parts) in enumerate(overlays.items()):
        assert not veiled(page, f"{count} factors", -1, level).any()
        shot = np.asarray(Image.open(io.BytesIO(page.locator("figure a").screenshot())).convert("RGB"))[:96, :128]
        errors = {k: np.abs(shot - np.asarray(other.overlay(), int)).mean() for k, other in overlays.items()}
        assert min(errors, key=errors.get) == count and errors[count] < 8
        largest = int(np.bincount(parts.labels.ravel())[1:].argmax()) + 1
        assert np.array_equal(veiled(page, f"Factor {largest}", largest, level), parts.labels != largest)


def test_names_stay_text_in_the_gallery_and_in_a_search(xtra, lively_name, visit, tmp_path):
    files = [save(figure(i)[0], tmp_path / "in" / name) for i, name in enumerate(NAMES)]
    xtra("name", lively_name, "-o", tmp_path / "m", "<b>x</b>=1,2,3,4,5,6,7")
    xtra("parts", tmp_path / "in", "-o", tmp_path / "out", "--model", tmp_path / "m", "--size", 48)
    page = visit(tmp_path / "out" / "index.html")
    assert page.locator("figcaption").all_inner_texts() == NAMES
    assert page.locator("button").all_inner_texts() == ["All parts", "background", "<b>x</b>"]
    assert np.array_equal(veiled(page, "<b>x</b>", 1, 0), ~PartPredictor(tmp_path / "m", 48)(files[2]).mask("<b>x</b>"))
    xtra("search", files[0], "--in", tmp_path / "out", "--part", "<b>x</b>")
    page = visit(tmp_path / "out" / "search.html")
    assert page.inner_text("h1") == f"Most like {NAMES[0]}, by <b>x</b>"
    assert page.locator("figcaption").all_inner_texts()[1] == f"1.000 {NAMES[0]}"


def test_explanations_name_the_class_and_sum_to_its_logit(xtra, refused, tiny_name, visit, tmp_path):
    model = tiny(num_classes=2, global_pool="parts", specialists=2, img_size=48)
    model.head.bias.data[1] = 3
    model.pretrained_cfg["label_names"] = ["cat", "<i>dog</i>"]
    save_model(model, tmp_path / "trained")
    xtra("export", tmp_path / "trained", "-o", tmp_path / "m")
    path = save(figure(0)[0], tmp_path / NAMES[0])
    xtra("explain", path, "--model", tmp_path / "m", "-o", tmp_path / "out")
    page = visit(tmp_path / "out" / "explain.html")
    assert page.inner_text("figcaption").startswith(f"{NAMES[0]}: <i>dog</i>, 9")
    *shares, total = map(float, page.locator("td:nth-child(2)").all_inner_texts())
    logit = model(PartPredictor(model, 48).encoder.preprocess.centre(figure(0)[0], 0.875)[None])[0, 1].item()
    assert total == pytest.approx(logit, abs=0.01) and sum(shares) == pytest.approx(logit, abs=0.05)
    assert "--gp parts" in refused("explain", path, "--model", tiny_name, "-o", tmp_path / "out")
