"""A project of `xtra label` from release 9482157 opens whole. `make_project.py` wrote it."""

import shutil
from pathlib import Path

import pytest

from xtra_timm import PartPredictor
from xtra_timm.app.opening import open_session

RELEASE = Path(__file__).parent / "9482157" / "project"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of the release's files, as the working directory."""
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "stored"))


def opened(model):
    return open_session(Path("photos"), Path("own"), model=model, size=32, device="cpu")


def marks_files(root):
    return {path.relative_to(root): path.read_bytes() for path in Path(root).rglob("labels/**/*.json")}


def test_its_names_and_marks_are_all_there(stored, tiny_name):
    session = opened(tiny_name)
    assert session.project.names == ["background", "head", "Flügel", "body"]
    assert [session.marks(index)["state"] for index in range(4)] == ["marked", "accepted", "empty", "marked"]
    assert [mark["name"] for mark in session.marks(0)["marks"]] == ["head", "body", "background"]
    assert session.marks(0)["marks"][0]["places"] == [[0.5, 0.25]]
    assert len(marks_files(RELEASE)) == 4 and marks_files(".") == marks_files(RELEASE)


def test_its_model_is_saved_again_with_the_same_values(stored, tiny_name):
    before = PartPredictor("own/model").legend
    session = opened(tiny_name)
    session.save()
    assert session.overview()["saving"]["state"] == "saved"
    assert PartPredictor("own/model").legend == before and before.names == ("background", "body", "head")


def test_its_page_has_the_colours_of_its_model_and_knows_that_there_is_one(stored, tiny_name):
    legend, overview = PartPredictor("own/model").legend, opened(tiny_name).overview()
    shown = {part["name"]: part["colour"] for part in overview["parts"]}
    assert [shown[name] for name in legend.names] == [rgb.tobytes().hex() for rgb in legend.colours]
    assert len(set(shown.values())) == 4
    assert (overview["saving"]["state"], overview["saving"]["current"]) == ("saved", None)


def test_its_marks_follow_a_renamed_picture_and_a_click_takes_back_its_acceptance(stored, tiny_name):
    Path("photos/b.png").rename("photos/bird.png")
    project = opened(tiny_name).project
    assert project.state(1) == "accepted" and project.path(1).name == "bird.png.json"
    project.add_mark(1, "Flügel", [[0.5, 0.5]])
    assert [shape["label"] for shape in project.content(1)["shapes"]] == ["Flügel"]
