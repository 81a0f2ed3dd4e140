"""The files of release 0.2.0 open, with the numbers that it gave. `make_fixtures.py` wrote them."""

import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import probes
import pytest
from earlier_runs import goes_on_in_a_new_run
import timm
import torch
from helpers import correct_labels, figure, save
from PIL import Image

from xtra_timm import PartPredictor
from xtra_timm.models.loading import open_model

RELEASE = Path(__file__).parent / "9482157"
OUTPUTS = json.loads((RELEASE / "outputs.json").read_bytes())
SAME = ("picture", "object", "part", "label", "unit", "area", "centre_x", "centre_y", "red", "pieces")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of the release's files, as the working directory."""
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "stored"))


def assert_same(outputs, name, tolerance=2e-4):
    for key, values in OUTPUTS[name].items():
        assert outputs[key] == pytest.approx(values, abs=tolerance), key


def rows(folder):
    with open(Path(folder, "objects.csv"), encoding="utf-8-sig") as file:
        return [[row[key] for key in SAME] for row in csv.DictReader(file) if row["area"] != "0"]


def pictures_files(folder):
    files = (path for path in Path(folder).rglob("*") if path.suffix in (".png", ".jpg", ".npz", ".txt", ".js"))
    return {path.relative_to(folder): path.read_bytes() for path in files if ".xtra-" not in str(path)}


@pytest.mark.parametrize("tag", [name for name in OUTPUTS if name.startswith("xtra_vit")])
def test_a_tag_keeps_its_numbers(tag):
    x = timm.data.create_transform(112, crop_pct=1.0)(Image.open(RELEASE / "photos" / "cat.png"))[None]
    assert_same(probes.xtra_outputs(timm.create_model(tag, pretrained=True), x), tag, 2e-3)


@pytest.mark.parametrize("folder", ["fitted", "taught", "merged"])
def test_a_model_folder(stored, xtra, folder):
    assert_same(probes.xtra_outputs(timm.create_model(f"local-dir:{folder}", pretrained=True)), folder)
    xtra("export", folder, "-o", folder, "--overwrite")
    assert_same(probes.xtra_outputs(open_model(folder).model), folder)


def test_a_state_dict_and_whole_pickled_models():
    model = timm.create_model("xtra_vit_small_patch16", num_classes=3, global_pool="parts", **probes.TINY)
    model.load_state_dict(torch.load(RELEASE / "state_dict.pt"))
    for name, each in [("one-way", model), *torch.load(RELEASE / "modules.pt", weights_only=False).items()]:
        assert_same(probes.xtra_outputs(each), name)
        assert PartPredictor(each, 32)(RELEASE / "photos" / "cat.png").labels.shape == (64, 96)


def test_a_run_starts_a_new_one(stored, xtra, refused, pictures):
    goes_on_in_a_new_run(xtra, refused, pictures)


@pytest.mark.parametrize("folder", ["results", "given", "named"])
def test_an_upgrade_redoes_nothing(stored, xtra, folder):
    done = xtra("parts", "photos" if folder == "results" else "photos/cat.png", "-o", folder)
    assert f"{4 if folder == 'results' else 1} already done" in done.err and "Kept" not in done.err
    assert pictures_files(folder) == pictures_files(RELEASE / folder) and rows(folder) == rows(RELEASE / folder)


def test_results_outlive_their_pictures(stored, xtra):
    shutil.rmtree("photos")
    assert "4 result(s) have lost" in xtra("parts", save(figure(9)[0], Path("new.png")), "-o", "results").err
    assert [row for row in rows("results") if row[0] != "new.png"] == rows(RELEASE / "results")
    assert pictures_files(RELEASE / "results").items() <= pictures_files("results").items()


def test_given_objects_and_the_scale_stay_with_their_picture(stored, xtra):
    os.rename("photos/cat.png", "photos/renamed.png")
    xtra("parts", "photos/renamed.png", "-o", "given", "--size", 32)
    assert np.array_equal(Image.open("given/renamed.objects.png"), Image.open(RELEASE / "given" / "cat.objects.png"))
    assert {(row[0], row[4]) for row in rows("given")} == {("renamed.png", "mm")}


def test_a_label_file_that_is_written_again_loses_its_features(stored, xtra):
    assert "hold their photos' features" in xtra("parts", "photos", "-o", "results").err
    os.remove("results/cat.labels.png")
    xtra("parts", "photos", "-o", "results")
    labels = Image.open("results/cat.labels.png")
    assert np.array_equal(labels, Image.open(RELEASE / "results" / "cat.labels.png")) and not labels.private_chunks


def test_corrections_are_kept(stored, xtra):
    edited = {"results/cat.labels.png": correct_labels(Path("results/cat.labels.png"))}
    Path("results/yolo/labels/twin.jpg.txt").write_bytes(edited.setdefault("results/yolo/labels/twin.jpg.txt", b""))
    xtra("parts", "photos", "-o", "results")
    assert {name: Path(name).read_bytes() for name in edited} == edited
    assert {row[4] for row in rows("results") if row[0] == "cat.png"} == {"mm"}


def test_results_are_searched_as_they_are(stored, xtra):
    lines = xtra("search", "photos/cat.png", "--in", "results").out.splitlines()
    assert lines[0] == f"1.000\t{Path('photos/cat.png').resolve()}" and len(lines) == 4
    assert not list(Path("results").glob("*~new*"))


def test_sheets_and_explanations_are_replaced(stored, xtra):
    xtra("vct", "show", "shapes", "-o", "sheets", "--count", 1, "--overwrite")
    xtra("explain", "photos/twin.jpg", "-o", "explained", "--model", "classifier", "--size", 32)
    assert os.listdir("explained/explained") == ["0-twin.explained.jpg"]
