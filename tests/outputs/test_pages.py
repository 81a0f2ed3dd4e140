"""The gallery, the search page and the explanations, in a real browser."""

import io
import itertools
import re
import shutil

import numpy as np
import pytest
from helpers import PHOTOS, SMALL, drawn, figure, save, tiny
from PIL import Image
from playwright.sync_api import expect
from skimage.color import rgb2lab

from xtra_timm import PartPredictor
from xtra_timm.cli import main
from xtra_timm.export import save_model
from xtra_timm.layers.vocabulary import Word
from xtra_timm.models.finder import vocabulary_for
from xtra_timm.outputs import explain, gallery
from xtra_timm.parts import Parts
from xtra_timm.parts.colours import PALETTE, overlay
from xtra_timm.parts.legend import Legend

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


def hues(rgb):
    return rgb2lab(np.asarray(rgb, np.uint8))[..., 1:]


def nearest_parts(shown, count):
    """For each colour, the part among the first so many whose tint has the nearest hue."""
    tints = hues(PALETTE[1 : count + 1] // 2 + 64)
    return (1 + np.linalg.norm(hues(shown)[:, None] - tints, axis=2).argmin(axis=1)).tolist()


def made_up(path, colour, extras, **options):
    """A gallery of plain photos, with seven parts as stripes."""
    labels, maps = np.arange(1, 8, dtype=np.uint8).repeat(8)[None].repeat(56, axis=0), np.ones((8, 1, 1))
    save(Image.new("RGB", (56, 56), colour), path.with_name("photo.png"))
    parts = Parts(labels, maps, np.zeros((8, 1)), sketches=[labels])
    items = [gallery.inline_item(name, parts) | {"photo": "photo.png"} | more for name, more in extras]
    gallery.write_page(path, "Made up", [Legend.unnamed(8)], items, **options)
    return path, labels


@pytest.mark.parametrize("bird", [(220, 20, 30), (20, 60, 230), (250, 220, 20)])
def test_a_birds_own_colour_does_not_change_the_tints(bird, visit, tmp_path):
    path, labels = made_up(tmp_path / "index.html", bird, [("a", {})])
    page = visit(path)
    first_tile(page, "8 ")
    tile = Image.open(io.BytesIO(page.locator("figure button").screenshot())).convert("RGB")
    left = (tile.width - tile.height) // 2
    tile = tile.crop((left, 0, left + tile.height, tile.height)).resize((56, 56))
    for shown in (tile, overlay(tmp_path / "photo.png", labels)):
        assert nearest_parts(np.asarray(shown)[28, 4::8], 7) == [1, 2, 3, 4, 5, 6, 7]


def test_the_parts_of_one_kind_have_unlike_colours_also_if_they_are_new(small):
    new = [Word("snail", part, 200 + i) for i, part in enumerate(["shell", "foot", "horn", "head", "lip", "whorl"])]
    legend = Legend.named([*vocabulary_for(small).words(), *new], 8)
    tints = hues(legend.colours // 2 + 64)
    for a, b in itertools.combinations(np.flatnonzero(legend.kinds), 2):
        assert (legend.parts[a] == legend.parts[b]) == np.array_equal(tints[a], tints[b])
        assert legend.kinds[a] != legend.kinds[b] or np.linalg.norm(tints[a] - tints[b]) > 20, legend.names[b]


def test_reasons_to_check_are_on_the_card_and_in_the_large_view(visit, tmp_path):
    reasons = ["the <b>head</b> is too large", "it has no tail"]
    page = visit(made_up(tmp_path / "index.html", "red", [("b", {"check": reasons}), ("a", {})])[0])
    assert page.inner_text("#order option:checked") == "To check first" and captions(page) == ["b", "a"]
    assert [card.locator("li").all_inner_texts() for card in page.locator("figure").all()] == [reasons, []]
    page.locator("figure button").first.click()
    expect(page.locator("dialog li")).to_have_text(reasons)
    page.keyboard.press("ArrowRight")
    expect(page.locator("dialog li")).to_have_count(0)
    page.get_by_role("button", name="Close").click()
    expect(page).not_to_have_url(re.compile("open="))
    page.get_by_label("Order").select_option("By name")
    assert captions(page) == ["a", "b"]
    page = visit(made_up(tmp_path / "index.html", "red", [("a", {})])[0])
    assert page.inner_text("#order option:checked") == "By name"


def test_chips_an_empty_list_and_the_keys_after_the_slider(visit, tmp_path):
    page = visit(made_up(tmp_path / "index.html", "red", [("a", {}), ("b", {})])[0])
    assert page.locator("nav button").last.inner_text() == "factor 7 (2 pictures)"
    expect(page.get_by_text("No picture matches")).to_be_hidden()
    page.get_by_label("File").fill("c")
    expect(page.get_by_text("No picture matches")).to_be_visible()
    page.get_by_role("button", name="Clear the filters").click()
    page.locator("figure button").first.click()
    assert page.locator(".group:has(#zoom-in)").inner_text().split() == ["Zoom", "−", "+"]
    page.get_by_label("Tint").click()
    tint = page.input_value("#tint")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#name")).to_have_text("b")
    assert page.input_value("#tint") == tint


def test_on_a_phone_a_long_name_is_whole(visit, tmp_path):
    path, _ = made_up(tmp_path / "index.html", "red", [("specimen_" * 12, {})])
    page = visit(path, viewport={"width": 360, "height": 740})
    page.locator("figure button").click()
    assert page.locator("#name").evaluate("e => e.scrollWidth <= e.clientWidth && e.scrollHeight <= e.clientHeight")
    expect(page.get_by_role("button", name="Close")).to_be_in_viewport(ratio=1)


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
    expect(page.locator("figure").first).to_be_in_viewport(ratio=1)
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
    page.keyboard.press("ArrowRight")
    expect(page.locator("dialog")).to_contain_text("Similarity 1.000")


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


def test_explanations_are_sorted_by_what_they_show_and_hide_nothing(xtra, visit, tmp_path):
    model = tiny(num_classes=3, global_pool="parts", specialists=2, img_size=48)
    model.head.weight.data *= 100
    save_model(model, tmp_path / "m")
    for colour in ("red", "blue", "white", "black", "green"):
        save(Image.blend(figure(0)[0], Image.new("RGB", (64, 48), colour), 0.7), tmp_path / "in" / f"{colour}.png")
    (tmp_path / "in" / "broken.jpg").write_bytes(b"no picture")
    xtra("explain", tmp_path / "in", "--model", tmp_path / "m", "-o", tmp_path / "out", code=1)
    page = visit(tmp_path / "out" / "explain.html")
    assert page.inner_text("#count") == "5 of 5 pictures, and 1 more without a result"
    assert "broken.jpg" in page.text_content(".warning")
    page.get_by_label("Order").select_option("unsure")
    shown = [int(caption.split()[-1].rstrip("%")) for caption in captions(page)]
    assert shown == sorted(shown) and len(set(shown)) > 3
    rows = page.locator("figure td:first-child").all_inner_texts()
    assert "background" in rows and "factor 0" not in rows
    page.locator("figure button").first.click()
    expect(page.locator("dialog")).to_contain_text(captions(page)[0].split("\n")[1])
    assert page.inner_text("dialog table") == page.inner_text("figure table")


def test_an_explanation_names_a_factor_by_the_object_under_it():
    """A person fills most of the picture, and a cat the rest."""
    picture = Image.new("RGB", (448, 448), "white")
    picture.paste(Image.open(PHOTOS / "astronaut.jpg").resize((448, 448)).crop((30, 0, 330, 448)), (0, 0))
    picture.paste(Image.open(PHOTOS / "cat.jpg").resize((195, 130)).crop((20, 0, 160, 130)), (308, 300))
    factors = np.zeros((448, 448), np.uint8)
    factors[90:140, 145:190], factors[330:400, 345:420], factors[20:200, 350:430] = 1, 2, 3
    words = explain.words_under(PartPredictor(SMALL, 224, names=True), picture, factors)
    assert {factor: word.split()[0] for factor, word in words.items()} == {1: "person", 2: "mammal"}
