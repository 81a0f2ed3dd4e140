"""The files of release 0.1.0 open, with the numbers that it gave. `make_fixtures.py` wrote them."""

import csv
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import probes
import pytest
from earlier_runs import goes_on_in_a_new_run
import timm
import torch
from helpers import SMALL, correct_labels, figure, save
from PIL import Image

from xtra_timm import PartPredictor
from xtra_timm.models.loading import open_model

RELEASE = Path(__file__).parent / "a399a7e"
OUTPUTS = json.loads((RELEASE / "outputs.json").read_bytes())
RERUN = ("-o", "results", "--model", "fitted", "--size", 48)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of the release's files, as the working directory."""
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "stored"))


def assert_same(outputs, name, tolerance=2e-4):
    for key, values in OUTPUTS[name].items():
        assert outputs[key] == pytest.approx(values, abs=tolerance), key


def areas(table, picture):
    """Of each label."""
    found = Counter()
    with open(table, encoding="utf-8-sig") as file:
        for row in (row for row in csv.DictReader(file) if row["picture"] == picture):
            found[int(row["label"])] += int(row["area"])
    return found


def visible(folder):
    return sorted(path.relative_to(folder) for path in Path(folder).rglob("*.*") if ".xtra-" not in str(path))


@pytest.mark.parametrize("tag", [name for name in OUTPUTS if name.startswith("xtra_vit")])
def test_a_tag_keeps_its_numbers(tag):
    x = timm.data.create_transform(112, crop_pct=1.0)(Image.open(RELEASE / "photos" / "cat.png"))[None]
    assert_same(probes.xtra_outputs(timm.create_model(tag, pretrained=True), x), tag, 2e-3)


def test_vcts_tag_keeps_its_numbers():
    assert_same(probes.vct_outputs(timm.create_model("vct_tiny.shapes_v2", pretrained=True)), "vct_tiny.shapes_v2")


@pytest.mark.parametrize("folder", ["fitted", "taught", "merged"])
def test_a_model_folder(stored, xtra, folder):
    assert_same(probes.xtra_outputs(timm.create_model(f"local-dir:{folder}", pretrained=True)), folder)
    xtra("export", folder, "-o", folder, "--overwrite")
    assert_same(probes.xtra_outputs(open_model(folder).model), folder)
    assert "license_name: non-commercial-research" in Path(folder, "README.md").read_text()


def test_a_taught_model_knows_its_size_and_its_results_keep_their_labels(stored, xtra):
    assert PartPredictor("taught").size == 48
    xtra("parts", "photos/twin.png", "-o", "named", "--csv", "--model", "taught")
    assert Path("named/cat.labels.png").read_bytes() == (RELEASE / "named" / "cat.labels.png").read_bytes()
    labels = np.array(Image.open("named/cat.labels.png"))
    assert areas("named/parts.csv", "cat.png") == {value: (labels == value).sum() for value in np.setdiff1d(labels, [0])}


def test_a_state_dict_and_whole_pickled_models():
    model = timm.create_model("xtra_vit_small_patch16", num_classes=3, global_pool="parts", **probes.TINY)
    model.load_state_dict(torch.load(RELEASE / "state_dict.pt"))
    for name, each in [("one-way", model), *torch.load(RELEASE / "modules.pt", weights_only=False).items()]:
        assert_same(probes.xtra_outputs(each), name)
        assert PartPredictor(each, 32)(RELEASE / "photos" / "cat.png").labels.shape == (64, 96)


def test_a_run_starts_a_new_one_and_can_be_replaced(stored, xtra, refused, pictures):
    goes_on_in_a_new_run(xtra, refused, pictures)
    command = ("pretrain", pictures, "-o", "pretrain", "--config", "pretrain.yaml")
    xtra(*command, "--overwrite")
    assert visible("pretrain") == visible(RELEASE / "pretrain")


def test_sheets_and_explanations_are_replaced(stored, xtra):
    xtra("vct", "show", "shapes", "-o", "sheets", "--count", 1, "--overwrite")
    xtra("explain", "photos/twin.jpg", "-o", "explained", "--model", "classifier", "--size", 32)
    assert visible("explained") == [Path("explain.html"), Path("explained/0-twin.explained.jpg")]


def test_results_are_searched_as_they_are(stored, xtra):
    lines = xtra("search", "photos/cat.png", "--in", "results", "--model", "fitted").out.splitlines()
    assert lines[0] == f"1.000\t{Path('photos/cat.png').resolve()}" and len(lines) == 4
    assert not list(Path("results").glob("*~new*"))


def test_results_are_adopted_whole(stored, xtra):
    assert "Kept" not in xtra("parts", save(figure(9)[0], Path("new/new.png")), *RERUN).err
    for name in visible(RELEASE / "results"):
        if name.suffix in (".png", ".jpg", ".npz"):
            assert Path("results", name).read_bytes() == (RELEASE / "results" / name).read_bytes()
    for picture in ("cat.png", "more/turned.jpg", "twin.jpg", "twin.png"):
        assert areas("results/parts.csv", picture) == areas(RELEASE / "results" / "parts.csv", picture) != {}


def test_a_picture_that_is_named_gains_its_objects(stored, xtra):
    assert "Kept" not in xtra("parts", "photos", *RERUN).err
    for stem in ("cat", "more/turned", "twin.jpg", "twin.png"):  # the cut-outs follow the new labels
        cut_out = {k for k in range(1, 8) if Path(f"results/crops/factor {k}/{stem}.crop.png").exists()}
        assert cut_out == set(np.unique(Image.open(f"results/{stem}.labels.png")).tolist()) - {0}
    assert np.array_equal(Image.open("results/cat.objects.png"), PartPredictor("fitted", 48)("photos/cat.png").object_labels)


def test_corrections_in_them_are_kept(stored, xtra):
    table, crop = Path("results/parts.csv"), next(Path("results/crops").rglob("cat.crop.png"))
    table.write_bytes(table.read_bytes().replace(b"factor 2", b"factor 9"))
    Image.open(crop).rotate(180).save(crop)
    Image.open("results/twin.jpg.labels.png").rotate(180).save("results/twin.jpg.labels.png")  # without its text
    edited = {path: path.read_bytes() for path in (table, crop, Path("results/twin.jpg.labels.png"))}
    edited[Path("results/cat.labels.png")] = correct_labels(Path("results/cat.labels.png"))
    assert "name them again" in xtra("parts", save(figure(9)[0], Path("new/new.png")), *RERUN).err
    xtra("parts", "photos", *RERUN)
    assert all(path.read_bytes() == content for path, content in edited.items())
    listed = {line.split(",")[0] for line in Path("results/parts~new.csv").read_text().splitlines()[1:]}
    assert listed == {"cat.png", "more/turned.jpg", "twin.jpg", "twin.png", "new.png"}


