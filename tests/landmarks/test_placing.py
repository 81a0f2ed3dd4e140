"""One model is taught on one drawing, and then used in every way."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import sleap_io
import timm
from creatures import GROUND, NAMES, scene, write_video
from helpers import save
from ktch.io import read_tps
from PIL import Image, ImageDraw, ImageOps
from pycocotools.coco import COCO

from xtra_timm import PartPredictor
from xtra_timm.annotations.landmarks import read_landmarks
from xtra_timm.annotations.records import LabelOptions
from xtra_timm.app.opening import open_session
from xtra_timm.app.server import serving
from xtra_timm.cli import main
from xtra_timm.io.discovery import find_pictures
from xtra_timm.landmarks import solving
from xtra_timm.outputs.predictors import Predictors

ONE, TWO = [(120 + 100j, 10)], [(75 + 100j, 70), (215 + 100j, 200)]


def points_of(landmarks):
    return np.array([complex(at.x, at.y) for at in landmarks.values()])


def rows(path):
    with open(path, encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    folder = tmp_path_factory.mktemp("taught")
    picture, (points,) = scene(ONE)
    save(picture, folder / "in" / "a.png")
    cells = [f"{name}_{axis}" for name in NAMES for axis in "xy"], [f"{at.real},{at.imag}" for at in points]
    (folder / "points.csv").write_text(f"file,{','.join(cells[0])}\na.png,{','.join(cells[1])}")
    flags = "--landmarks", folder / "points.csv", "--y-from", "top", "--sheet", folder / "sheet.png"
    assert main(list(map(str, ["fit", folder / "in", "-o", folder / "model", *flags]))) == 0
    return folder / "model"


@pytest.fixture(scope="module")
def predictor(taught):
    return PartPredictor(timm.create_model(f"local-dir:{taught}", pretrained=True), 160)


def test_the_sheet_shows_the_points_and_is_not_in_the_model(taught):
    (snout, *_), sheet = scene(ONE)[1][0], Image.open(taught.parent / "sheet.png")
    assert sheet.getpixel((int(snout.real), int(snout.imag))) == (235, 60, 50)
    assert {path.name for path in taught.glob("[!.]*")} == {"README.md", "config.json", "model.safetensors"}


def test_a_mirrored_specimen_keeps_its_left_and_right(predictor):
    picture, (points,) = scene([(110 + 95j, 130)], scale=1.2)
    (found,) = predictor(ImageOps.mirror(picture)).objects
    assert list(found.landmarks) == NAMES and found.mask.sum() > 2000
    assert abs(points_of(found.landmarks) - (240 - points.conj())[[0, 2, 1, 3]]).max() < 6


def test_what_is_not_there_is_doubtful(predictor):
    (nothing,) = predictor(Image.new("RGB", (240, 200), GROUND)).landmarks.values()
    assert all(at.is_doubtful for at in nothing.values())
    picture = scene([(120 + 100j, 0)])[0]
    ImageDraw.Draw(picture).rectangle((0, 0, 100, 200), GROUND)
    found = predictor(picture, box=(60, 70, 175, 130)).landmarks[1]
    assert found["tail"].is_doubtful and not found["snout"].is_doubtful


def test_every_file_is_read_by_its_library_and_by_us(xtra, taught, tmp_path, browser, monkeypatch):
    picture, true = scene(TWO, (300, 200))
    save(picture, tmp_path / "in" / "=a.png")
    out = tmp_path / "out"
    words = "parts", tmp_path / "in", "--model", taught, "-o", out, "--size", 160, "--tps", "--dlc", "--coco"
    xtra(*words, "--distance", "snout:tail", "--scale", 10)
    table = rows(out / "landmarks.csv")
    assert list(table[0]) == ["picture", "object", "landmark", "x", "y", "confidence"]
    assert table[0]["picture"] == "'=a.png"
    ours = np.array([[row["x"], row["y"]] for row in table], float).reshape(2, 4, 2)
    assert abs(ours @ [1, 1j] - true).max() < 5
    lengths = [float(row["snout:tail"]) for row in rows(out / "objects.csv") if not row["part"]]
    assert lengths == pytest.approx(np.linalg.norm(ours[:, 0] - ours[:, 3], axis=1) / 10, abs=0.01)

    assert np.allclose(
        [each.landmarks * (1, -1) + (0, 200) for each in read_tps(out / "landmarks.tps")], ours, atol=0.011
    )
    (frame,) = sleap_io.load_dlc(out / "landmarks.dlc.csv")
    assert np.allclose([[each[name]["xy"] for name in NAMES] for each in frame.instances], ours)
    coco = COCO(out / "coco.json")
    keypoints = [each["keypoints"] for each in coco.loadAnns(coco.getAnnIds(catIds=coco.getCatIds(["specimen"])))]
    assert np.allclose(np.reshape(keypoints, (2, 4, 3))[..., :2], ours)
    for name in ("landmarks.csv", "landmarks.tps", "landmarks.dlc.csv", "coco.json"):
        (found,) = read_landmarks(out / name, find_pictures([tmp_path / "in"]), LabelOptions()).pictures.values()
        assert np.allclose(found, ours, atol=0.011), name

    page = browser.new_page()
    page.goto((out / "index.html").as_uri())
    assert page.locator("figure svg path").count() == 2 * 8
    monkeypatch.setattr(Predictors, "model", None)  # a run with nothing to do needs none
    xtra(*words)
    assert "snout:tail" in rows(out / "objects.csv")[0]


def test_flags_that_cannot_be_met_change_nothing(refused, taught, tiny_name, tmp_path):
    start = "parts", taught.parent / "in", "-o", tmp_path / "out", "--model"
    assert "snout, left ear" in refused(*start, taught, "--distance", "snout:toe")
    assert "needs a model with landmarks" in refused(*start, tiny_name, "--tps")
    assert "needs --landmarks" in refused("fit", taught.parent / "in", "-o", tmp_path / "out", "--y-from", "top")
    assert not (tmp_path / "out").exists()


def test_landmarks_are_followed_through_a_video(xtra, taught, tmp_path):
    poses = [[(70 + 6 * i + 70j, 5 * i), (230 - 6 * i + 190j, 180)][: 1 if i in (5, 6) else 2] for i in range(10)]
    scenes = [scene(each, (300, 260)) for each in poses]
    write_video(tmp_path / "a.mp4", [picture for picture, _ in scenes])
    xtra("track", tmp_path / "a.mp4", "-o", tmp_path / "out", "--model", taught, "--count", 2)
    values = np.genfromtxt(tmp_path / "out" / "a.landmarks.csv", delimiter=",", skip_header=4)
    assert values[:, 0].tolist() == list(range(10))
    for found, (_, true) in zip(values[:, 1:].reshape(10, 2, 4, 3), scenes):
        assert abs(found[: len(true), :, :2] @ [1, 1j] - true).max() < 6 and np.isnan(found[len(true) :]).all()
    labels = sleap_io.load_dlc(tmp_path / "out" / "a.landmarks.csv")
    assert len(labels.tracks) == 2 and set(labels.skeleton.node_names) == set(NAMES)
    last = [float(row["heading"]) for row in rows(tmp_path / "out" / "a.objects.csv") if row["heading"]][-2:]
    assert last == pytest.approx([45, 180], abs=6)


def test_from_clicks_to_a_model(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(solving, "FINDING_VIEWS", 12)
    monkeypatch.setattr(solving, "PLACING_VIEWS", 8)
    scenes = [scene(ONE), scene([(110 + 105j, 25)])]
    for name, (picture, _) in zip("ab", scenes):
        save(picture, tmp_path / "in" / f"{name}.png")
    names, project = ["<b>snout", *NAMES[1:]], tmp_path / "project"

    def saved(name):
        shapes = json.loads(Path(project, "labels", f"{name}.png.json").read_bytes())["shapes"]
        return {shape["label"]: complex(*shape["points"][0]) for shape in shapes}

    with serving(
        open_session(tmp_path / "in", project, model=None, size=0, device="cpu", landmarks=True), 0
    ) as address:
        page, problems = browser.new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.set_default_timeout(60_000)
        page.goto(address)

        def at(point):
            box = page.locator(".sheet").bounding_box()
            return box["x"] + point.real / 240 * box["width"], box["y"] + point.imag / 200 * box["height"]

        def change(action):
            with page.expect_response("**/overview"):
                action()

        page.get_by_text("Add a point's name.").wait_for()
        for name in names:
            page.get_by_label("A point's name").fill(name)
            change(lambda: page.keyboard.press("Enter"))
        page.get_by_role("button", name="tail").wait_for()
        for point in scenes[0][1][0]:
            change(lambda point=point: page.mouse.click(*at(point)))
        assert abs([saved("a")[name] for name in names] - scenes[0][1][0]).max() < 0.5

        page.get_by_role("button", name="Correct next").click()
        page.get_by_text("Drag what is wrong, or accept.", exact=True).wait_for()
        assert not (project / "labels" / "b.png.json").exists()
        page.get_by_label("Zoom in").click()
        start = page.locator("#captions span", has_text="tail").bounding_box()
        page.mouse.move(start["x"] - 9, start["y"] + 8)
        page.mouse.down()
        page.mouse.move(*at(70 + 140j), steps=3)
        change(page.mouse.up)
        assert abs(saved("b")["tail"] - (70 + 140j)) < 1 and abs(saved("b")[names[0]] - scenes[1][1][0, 0]) < 5
        change(page.get_by_role("button", name="Point is hidden").click)
        assert "tail" not in saved("b")
        for _ in range(2):
            change(page.get_by_role("button", name="Undo").click)
        assert saved("b") == {}

        page.get_by_role("button", name="Save the model").click()
        page.get_by_text("The model is saved.").wait_for()
    assert (
        not problems and timm.create_model(f"local-dir:{project / 'model'}", pretrained=True).landmarks.names == names
    )
    assert read_landmarks(project, find_pictures([tmp_path / "in"]), LabelOptions()).names == names
