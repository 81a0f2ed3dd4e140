"""The gallery, the search page and the explanations, in a real browser."""

import io
import shutil

import numpy as np
import pytest
from helpers import PHOTOS, SMALL, drawn, figure, save, tiny
from PIL import Image
from playwright.sync_api import expect

from xtra_timm import PartPredictor
from xtra_timm.cli import main
from xtra_timm.export import save_model
from xtra_timm.parts.colours import PALETTE

NAMES = ['"><img src=x onerror=alert(1)>.png', "100% #1 & $figures?.png", "鳥.png"]


@pytest.fixture
def visit(browser):
    problems, requests = [], []

    def load(path, **options):
        page = browser.new_page(**options)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_function("[...document.querySelectorAll('figure img')].every(image => image.naturalWidth > 0)")
        return page

    yield load
    assert not problems and all(url.startswith(("file:", "data:")) for url in requests)


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    """The gallery of a person, a cat and a broken file; and the person's picture, which it must not need."""
    root = tmp_path_factory.mktemp("gallery")
    for name in ("astronaut", "cat"):
        save(Image.open(PHOTOS / f"{name}.jpg").resize((256, 256)), root / "in" / f"{name}.png")
    (root / "in" / "broken.jpg").write_bytes(b"no picture")
    assert main(["parts", str(root / "in"), "-o", str(root / "out"), "--model", SMALL, "--size", "224"]) == 1
    shutil.move(root / "in", root / "elsewhere")
    return shutil.move(root / "out", root / "moved") / "index.html", root / "elsewhere" / "astronaut.png"


def first_tile(page, state):
    return drawn(page.wait_for_selector(f'figure:first-child canvas[data-drawn="{state}"]'))


def captions(page):
    return page.locator("figcaption").all_inner_texts()


def test_every_factor_has_its_own_colour():
    assert len(np.unique(PALETTE, axis=0)) == 256
    assert np.linalg.norm(PALETTE[:32, None].astype(int) - PALETTE[:32], axis=2)[np.triu_indices(32, 1)].min() > 40


def test_each_view_is_drawn_in_its_legends_colours(moved, small, visit):
    page = visit(moved[0])
    parts = PartPredictor(small, 224, names=True)(moved[1])
    assert (first_tile(page, "named ") == parts.legend.colours[parts.legend.to_indices(parts.labels)]).mean() > 0.99
    for count in (8, 32):
        labels = PartPredictor(small, 224, factors=count)(moved[1]).labels
        page.get_by_label("View").select_option(f"{count} factors")
        assert np.array_equal(first_tile(page, f"{count} "), PALETTE[labels])
        largest = np.bincount(labels.ravel())[1:].argmax() + 1
        button = page.get_by_role("button", name=f"factor {largest} ")
        expect(button.locator("i")).to_have_css("background-color", "rgb({}, {}, {})".format(*PALETTE[largest]))
        button.click()
        assert np.array_equal(first_tile(page, f"{count} factor {largest}").any(axis=2), labels == largest)
    assert "0 is the background" in page.inner_text("#help") and "broken.jpg" in page.text_content(".warning")


def test_filters_are_kept_in_the_address(moved, visit):
    page = visit(moved[0])
    page.get_by_label("Kind").select_option("mammal")
    page.reload()
    assert captions(page) == ["cat.png"]
    page.get_by_label("Kind").select_option("")
    page.get_by_label("File").fill("ASTRO")
    assert captions(page) == ["astronaut.png"]
    page.get_by_label("File").fill("")
    page.get_by_role("button", name="torso").click()
    assert captions(page) == ["astronaut.png"]
    page.get_by_role("button", name="All").click()
    page.get_by_label("Order").select_option("unsure")
    assert captions(page) == [name for _, name in sorted(page.evaluate("items.map(item => [item.sure, item.name])"))]


def test_a_picture_opens_large_and_tells_its_parts(moved, visit):
    page = visit(moved[0])
    page.locator("figure button").first.press("Enter")
    expect(page.locator("#pointed")).to_have_text("Point at a part.")
    box = page.locator(".sheet").bounding_box()
    page.mouse.move(box["x"] + 0.44 * box["width"], box["y"] + 0.24 * box["height"])
    told = page.inner_text("#pointed")
    assert ", person · head (111) · factor " in told and told.startswith("Object ") and told.endswith(" of 8")
    page.get_by_label("Tint").fill("0")
    shot = Image.open(io.BytesIO(page.locator(".sheet").screenshot())).convert("RGB").resize((256, 256))
    assert np.abs(np.asarray(shot, int) - np.asarray(Image.open(moved[1]))).mean() < 6
    page.get_by_label("Zoom in").click()
    assert page.locator(".sheet").bounding_box()["width"] == pytest.approx(1.5 * box["width"], abs=1)
    page.keyboard.press("ArrowRight")
    page.reload()
    expect(page.locator("#name")).to_have_text("cat.png")
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()


def test_on_a_phone_the_header_leaves_room(moved, visit):
    page = visit(moved[0], viewport={"width": 360, "height": 740}, has_touch=True)
    assert page.locator("header").bounding_box()["height"] < 0.3 * 740
    page.get_by_text("Legend and filters").tap()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("[...document.querySelectorAll('header, nav')].every(e => e.scrollHeight <= e.clientHeight)")


def test_names_stay_text_in_the_gallery_and_in_a_search(xtra, lively_name, visit, tmp_path):
    files = [save(figure(i)[0], tmp_path / "in" / name) for i, name in enumerate(NAMES)]
    name = "</script><b>x</b>"
    xtra("name", lively_name, "-o", tmp_path / "m", f"{name}=1,2,3", "rest=4,5,6,7")
    xtra("parts", tmp_path / "in", "-o", tmp_path / "out", "--model", tmp_path / "m", "--size", 48)
    page, mask = visit(tmp_path / "out" / "index.html"), PartPredictor(tmp_path / "m", 48)(files[0]).mask(name)
    assert captions(page) == NAMES and page.locator("nav button").all_inner_texts()[1].startswith(f"{name} ")
    xtra("search", files[0], "--in", tmp_path / "out", "--part", name)
    page = visit(tmp_path / "out" / "search.html")
    assert page.inner_text("h1") == f"Most like {NAMES[0]}, by {name}"
    assert captions(page)[:2] == [f"{NAMES[0]}\nThe query", f"{NAMES[0]}\nSimilarity 1.000"]
    assert np.array_equal(first_tile(page, f"3 {name}").any(axis=2), mask) and not mask.all()
    page.locator("figure button").first.click()
    expect(page.locator("dialog")).to_be_visible()


def test_explanations_name_the_class_and_sum_to_its_logit(xtra, refused, tiny_name, visit, tmp_path):
    model = tiny(num_classes=2, global_pool="parts", specialists=2, img_size=48)
    model.head.bias.data[1] = 3
    model.pretrained_cfg["label_names"] = ["cat", "<i>dog</i>"]
    save_model(model, tmp_path / "trained")
    xtra("export", tmp_path / "trained", "-o", tmp_path / "m")
    path = save(figure(0)[0], tmp_path / NAMES[0])
    xtra("explain", path, "--model", tmp_path / "m", "-o", tmp_path / "out")
    page = visit(tmp_path / "out" / "explain.html")
    assert page.inner_text("figcaption").startswith(f"{NAMES[0]}\n<i>dog</i>, 9")
    *shares, total = map(float, page.locator("td:nth-child(2)").all_inner_texts())
    logit = model(PartPredictor(model, 48).encoder.preprocess.centre(figure(0)[0], 0.875)[None])[0, 1].item()
    assert total == pytest.approx(logit, abs=0.01) and sum(shares) == pytest.approx(logit, abs=0.05)
    assert "--gp parts" in refused("explain", path, "--model", tiny_name, "-o", tmp_path / "out")
