"""`xtra label`: its page in a real browser, its files, and whom its server answers."""

import http.client
import io
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import numpy as np
import pytest
import torch
from helpers import SMALL, drawn, figure, oriented, save, write_pictures
from PIL import Image
from playwright.sync_api import expect

from xtra_timm import PartPredictor, XtraError
from xtra_timm.annotations.labels import read_labels
from xtra_timm.app.opening import open_session
from xtra_timm.app.project import Project
from xtra_timm.app.server import MAX_BYTES, serving
from xtra_timm.io.discovery import find_pictures
from xtra_timm.parts import fit_labels
from xtra_timm.parts.colours import PALETTE

SIZE = (128, 96)
HEAD = "<img src=x onerror=alert(1)>"


def request(address, path="", change=None, **headers):
    parts = urlsplit(address)
    connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    body = change if isinstance(change, bytes | None) else json.dumps(change)
    connection.request("GET" if change is None else "POST", parts.path + path, body, headers)
    with connection.getresponse() as response:
        return response.status, response.read()


def middle(seed, part):
    left, top, right, bottom = figure(seed, SIZE)[2][part]
    return [(left + right) / 2 / SIZE[0], (top + bottom) / 2 / SIZE[1]]


def iou(found, true):
    return (found & true).sum() / (found | true).sum()


@pytest.fixture
def folder(tmp_path):
    write_pictures(tmp_path / "in", 3, SIZE)
    (tmp_path / "in" / "broken.jpg").write_bytes(b"no picture")
    return tmp_path / "in"


@pytest.fixture
def project(folder, tmp_path):
    made = Project(tmp_path / "project", find_pictures([folder]))
    made.name_part("head")
    return made


@pytest.fixture
def address(folder, lively_name, tmp_path):
    with serving(open_session(folder, tmp_path / "project", model=lively_name, size=48, device="cpu"), 0) as served:
        yield served


def test_from_clicks_to_a_model(browser, folder, tmp_path):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with serving(open_session(folder, tmp_path / "project", model=SMALL, size=128, device="cpu"), 0) as address:
        page, problems = browser.new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda sent: sent.url.startswith((address, "data:")) or problems.append(sent.url))
        page.set_default_timeout(60_000)
        page.goto(address)

        def settled(action):
            shown = page.wait_for_selector("#labels:not([data-revision=''])", state="attached").get_attribute(
                "data-revision"
            )
            action()
            return drawn(page.wait_for_selector(f"#labels:not([data-revision='{shown}']):not([data-revision=''])"))

        def click(x, y):
            box = page.locator(".sheet").bounding_box()
            return settled(lambda: page.mouse.click(box["x"] + x * box["width"], box["y"] + y * box["height"]))

        def press(name):
            return settled(page.get_by_role("button", name=name, exact=True).click)

        page.wait_for_selector("#labels[data-revision='1']")
        for part, name in enumerate((HEAD, "body")):
            page.get_by_label("A part's name").fill(name)
            press("Add")
            expect(page.get_by_role("button", name=name)).to_have_attribute("aria-pressed", "true")
            click(*middle(0, part))
        page.keyboard.press("0")
        colours, truth = click(0.05, 0.9), np.asarray(figure(0, SIZE)[1])
        assert all(iou((colours == PALETTE[part]).all(axis=2), truth == part) > 0.7 for part in (1, 2))

        page.get_by_role("button", name="Eraser").click()
        assert not (click(*middle(0, 1)) == PALETTE[2]).all(axis=2).any()
        assert np.array_equal(press("Undo"), colours)
        assert (press("Accept") == colours).mean() > 0.99

        revision = page.get_attribute("#labels", "data-revision")
        other = drawn(page.wait_for_selector(f"figure[data-revision='{revision}']:has([alt='01.png']) canvas.labels"))
        assert iou((other == PALETTE[1]).all(axis=2), np.asarray(figure(1, SIZE)[1]) == 1) > 0.6
        page.get_by_role("button", name="Correct next").click()
        assert page.input_value("#picture") in ("01.png", "02.png")
        page.get_by_label("Picture", exact=True).select_option(index=3)
        page.wait_for_selector("#status:has-text('broken.jpg')")

        page.get_by_role("button", name="Save the model").click()
        assert page.wait_for_selector("#command").inner_text().startswith(f"xtra parts {folder} -o ")
        assert not problems
    saved = PartPredictor(tmp_path / "project" / "model")
    assert iou(saved(folder / "02.png").mask(HEAD), np.asarray(figure(2, SIZE)[1]) == 1) > 0.7
    again = fit_labels(folder, tmp_path / "project", SMALL, size=128, advise=False).model
    assert torch.allclose(again.naming.coefficients, saved.model.naming.coefficients, atol=1e-3)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_only_its_own_page_is_answered(address):
    root, port = address[: address.index("/", 8)], urlsplit(address).port
    assert address.startswith("http://127.0.0.1:") and request(address)[0] == 200
    assert request(address, "photo/0", Origin=root)[0] == request(address, Host=f"localhost:{port}")[0] == 200
    assert request(f"{root}/guess/", "photo/0")[0] == 403 and request(f"{root}/")[0] == 404
    assert request(address, Host=f"example.test:{port}")[0] == 403
    assert request(address, "change", {"action": "name", "name": "x"}, Origin="http://example.test")[0] == 403
    assert request(address, "photo/4")[0] == request(address, "photo/..%2Fproject.json")[0] == 404
    assert request(address, "change", b"", **{"Content-Length": str(MAX_BYTES + 1)})[0] == 413
    for bad in (b"{", {"action": "mark", "name": "none"}, {"action": "mark", "name": "background", "places": [[2, 0]]}):
        assert request(address, "change", bad)[0] == 400
    assert [part["name"] for part in json.loads(request(address, "overview")[1])["parts"]] == ["background"]


def test_two_tabs_lose_nothing_and_accept_only_what_they_saw(address):
    request(address, "change", {"action": "name", "name": "head"})
    marks = [{"action": "mark", "name": "head", "places": [[i / 20, 0.5]]} for i in range(20)]
    with ThreadPoolExecutor(4) as tabs:
        assert {status for status, _ in tabs.map(lambda mark: request(address, "change", mark), marks)} == {200}
    assert len(json.loads(request(address, "marks/0")[1])["marks"]) == 20
    seen = json.loads(request(address, "parts/0")[1])["revision"]
    request(address, "change", marks[0])
    assert b"changed meanwhile" in request(address, "change", {"action": "accept", "revision": seen})[1]


def test_a_kill_loses_no_mark(folder, lively_name, tmp_path):
    command = [sys.executable, "-m", "xtra_timm", "label", folder, "-o", tmp_path / "p", "--model", lively_name]
    with subprocess.Popen([*command, "--no-browser"], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            request(address, "change", {"action": "name", "name": "head"})
            request(address, "change", {"action": "mark", "picture": 1, "name": "head", "places": [[0.5, 0.25]]})
        finally:
            server.send_signal(signal.SIGKILL)
    project = Project(tmp_path / "p", find_pictures([folder]))
    assert project.names == ["background", "head"] and project.marked == {1}
    assert project.content(1)["shapes"][0]["points"] == [[64, 24]]


def test_marks_belong_to_their_own_upright_picture(tmp_path):
    for name in ("a.jpg", "a.png", "day 2/a.jpg"):
        save(figure(0)[0], tmp_path / "in" / name, exif=oriented(6))
    pictures = find_pictures([tmp_path / "in"])
    project = Project(tmp_path / "in" / "project", pictures)
    for index in range(3):
        project.add_mark(index, project.name_part(f"part {index}"), [[0.25, 0.75]])
    masks = {sample.path: sample.load_mask() for sample in read_labels(project.folder, pictures).samples}
    assert [masks[found.path][48, 12] for found in pictures] == [1, 2, 3]


def test_changes_keep_what_labelme_drew_and_can_be_undone(project):
    project.add_mark(0, "head", [[0.1, 0.1], [0.9, 0.1]])
    content = project.content(0) | {"note": "mine"}
    content["shapes"].append({"label": "tail", "points": [[1, 1], [90, 1], [90, 40]], "shape_type": "polygon"})
    project.path(0).write_text(json.dumps(content))
    project = Project(project.folder, project.pictures)
    assert project.names == ["background", "head", "tail"]
    project.accept(0, [("head", np.array([[0, 0], [0.5, 0], [0, 0.5]]))])
    assert project.state(0) == "accepted"
    project.erase(0, [[0.5, 0.0], [0.5, 0.3]], 0.02)
    assert project.content(0)["shapes"] == content["shapes"][1:]
    project.set_empty(0)
    assert project.state(0) == "empty" and project.record(0).complete
    project.name_part("skull", "head")
    for _ in range(3):
        project.undo(0)
    content["shapes"][0]["label"] = "skull"
    assert project.content(0) == content and not project.can_undo(0)


@pytest.mark.parametrize("name", ["HEAD", " ", "bg", "void", "x" * 101])
def test_bad_names(project, name):
    with pytest.raises(XtraError):
        project.name_part(name)


def test_another_folder_is_not_taken_for_a_project(refused, folder, lively_name):
    assert "no project" in refused("label", folder, "-o", folder, "--model", lively_name)


def test_marks_follow_a_moved_folder_and_not_another_with_the_same_names(project, folder, tmp_path):
    project.add_mark(0, "head", [[0.5, 0.5]])
    moved = folder.rename(tmp_path / "moved")
    assert Project(project.folder, find_pictures([moved])).marked == {0}
    assert read_labels(project.folder, find_pictures([moved])).samples[0].path == moved / "00.png"
    save(figure(9, SIZE)[0], moved / "00.png")
    with pytest.raises(XtraError, match="not the picture"):
        Project(project.folder, find_pictures([moved]))


def test_the_page_asks_before_it_takes_away_and_says_what_failed(browser, project, folder, lively_name):
    session = open_session(folder, project.folder, model=lively_name, size=48, device="cpu")
    project, page, problems = session.project, browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    for name in ("body", "tail"):
        project.name_part(name)
    for place, name in enumerate(project.names[1:], start=1):
        project.add_mark(0, name, [[place / 4, 0.5]])

    def press(*names):
        for name in names:
            page.get_by_role("button", name=name, exact=True).click()

    def offers(*names):
        expect(page.locator("#tools button")).to_have_text(["background", *names, "Eraser"])

    with serving(session, 0) as address:
        page.goto(address)
        press("head", "Rename")
        page.keyboard.type("body\n")
        expect(page.locator("#refusal")).to_contain_text("use Merge")
        page.get_by_label("New name").fill("nose")
        page.keyboard.press("Enter")
        offers("nose", "body", "tail")
        press("tail", "Merge")
        page.get_by_label("Merge into", exact=True).select_option("body")
        press("Merge the parts")
        offers("nose", "body")
        press("nose", "Delete", "Cancel", "Shows nothing", "Cancel")
        assert [shape["label"] for shape in project.content(0)["shapes"]] == ["nose", "body", "body"]
        press("Delete", "Delete the part")
        offers("body")

        page.wait_for_selector(f"#labels[data-revision='{project.revision}']")
        page.get_by_role("button", name="Accept").dblclick()
        expect(page.locator("#status")).to_have_text("Accepted.")
        assert request(address, "change", {"action": "accept", "revision": 0})[0] == 200
        other = browser.new_page()
        other.goto(address)
        expect(other.locator("#status")).to_have_text("Accepted.")
        expect(other.locator("#undo")).to_be_disabled()
        other.close()
        page.reload()
        press("Undo")
        expect(page.locator("#status")).to_have_text("Marks saved.")

        project.path(1).write_text("{}")
        page.focus("#picture")
        for key in ("1", "ArrowRight"):
            page.keyboard.press(key)
        expect(page.locator("#tools [aria-pressed=true]")).to_have_text("body")
        expect(page.locator("#status.failure")).to_contain_text("01.png.json is not as LabelMe saves it")
        expect(page.locator("#left-out")).to_be_visible()
        (project.folder / "model").write_text("in the way")
        press("Save the model")
        expect(page.get_by_role("alert")).to_contain_text("The model was not saved.")

        page.keyboard.press("ArrowRight")
        page.wait_for_selector("#labels:not([data-revision=''])")
    page.locator("#stage").click()
    expect(page.locator("#status.failure")).to_contain_text("That mark was not saved.")
    expect(page.locator("#marks path")).to_have_count(0)
    assert not problems


def test_seams_on_black_show_with_and_without_a_tint(browser, lively_name, tmp_path):
    stripes = np.tile(np.repeat(np.array([10, 30], np.uint8), 16), (96, 4))
    save(Image.fromarray(stripes), tmp_path / "in" / "beetle.png")
    session = open_session(tmp_path / "in", tmp_path / "project", model=lively_name, size=48, device="cpu")
    session.project.accept(0, [(session.project.name_part("head"), np.array([[0, 0], [1, 0], [1, 0.5], [0, 0.5]]))])
    with serving(session, 0) as address:
        page = browser.new_page()
        page.goto(address)
        page.wait_for_selector("#labels:not([data-revision=''])[data-revision]")
        page.evaluate("$('pieces').hidden = true")
        shot = Image.open(io.BytesIO(page.locator(".sheet").screenshot())).convert("RGB").resize((128, 96))
    tinted, plain = np.asarray(shot, int)[[24, 72]][:, [8, 24]]
    assert tinted[0, 0] > tinted[0, 2] + 80 and (tinted[1] - tinted[0]).min() >= 17
    assert np.abs(plain - [[10], [30]]).max() <= 2
