"""A project of `xtra label` loses no mark, and no one picture or file stands in the way of the others."""

import errno
import itertools
import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import PHOTOS, SMALL, figure, save, write_pictures
from PIL import Image

from xtra_timm import PartPredictor, XtraError
from xtra_timm.annotations.labels import read_labels
from xtra_timm.app import files
from xtra_timm.app.opening import open_session
from xtra_timm.app.project import Project
from xtra_timm.io.discovery import find_pictures
from xtra_timm.parts.colours import PALETTE

POLYGON = {"label": "head", "points": [[5, 5], [25, 5], [25, 25]], "shape_type": "polygon"}
OUTLINES = [("head", np.array([[0, 0], [0.5, 0], [0, 0.5]])), ("body", np.array([[1, 1], [0.5, 1], [1, 0.5]]))]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """In "in", three pictures with a head and a body each, and one without marks. Each head has its own place."""
    monkeypatch.chdir(tmp_path)
    write_pictures(Path("in"), 4)
    made = reopened()
    for name, y in (("head", 0.25), ("body", 0.75)):
        made.name_part(name)
        for index in range(3):
            made.add_mark(index, name, [[(2 + index) / 8, y]])
    return made


@pytest.fixture
def start(project, lively_name):
    return lambda: open_session(Path("in"), Path("project"), model=lively_name, size=32, device="cpu")


def reopened(folder="project"):
    return Project(Path(folder), find_pictures(["in"]))


def labels(project, index):
    return [shape["label"] for shape in project.content(index)["shapes"]]


def all_labels(folder="project"):
    return [shape["label"] for file in files.read_marks(Path(folder), {}).values() for shape in file.content["shapes"]]


def heads(project):
    """For each marked picture, the one that its marks were first made on."""
    usable = project.usable().items()
    return {project.pictures[i].relative.as_posix(): f.content["shapes"][0]["points"][0][0] / 8 - 2 for i, f in usable}


def in_labelme(project, index, change):
    content = project.content(index)
    change(content["shapes"])
    project.path(index).write_text(json.dumps(content, indent=2))


def test_parts_are_renamed_merged_and_deleted_also_where_the_picture_is_away(project):
    project.accept(0, OUTLINES)
    project.add_mark(1, project.name_part("tail"), [[0.9, 0.9]])
    Path("in/01.png").rename("away.png")
    project = reopened()
    project.name_part("skull", "head")
    assert project.values == {"skull": 1, "body": 2, "tail": 3} and set(all_labels()) == set(project.names)
    project.merge_part("tail", "body")
    assert all_labels().count("body") == 5 and project.state(0) == "accepted"
    project.delete_part("skull")
    assert all_labels() == ["background", *["body"] * 5] and project.state(0) == "accepted"
    assert project.values == reopened().values == {"body": 2}
    for wrong in (("body", "body"), ("body", "skull"), ("background", "body")):
        with pytest.raises(XtraError):
            project.merge_part(*wrong)


def test_a_rename_that_is_killed_at_any_step_is_whole_or_undone(project):
    copies = []

    def watched(step):
        def call(*args, **options):
            if Path(args[0]).is_relative_to("project") or Path(args[0]).is_relative_to(Path("project").absolute()):
                copies.append(shutil.copytree("project", f"killed {len(copies)}"))
            return step(*args, **options)

        return call

    steps = {name: watched(getattr(Path, name)) for name in ("replace", "rename", "unlink")}
    with mock.patch.multiple(Path, **steps), mock.patch("shutil.move", watched(shutil.move)):
        project.name_part("nose", "head")
    outcomes = set()
    for copy in copies:
        assert not {"head", "nose"} <= set(all_labels(copy))
        names = reopened(copy).names[1:]
        assert all_labels(copy) == names * 3 and not Path(copy, files.STAGE).exists()
        outcomes.add(names[0])
    assert outcomes == {"head", "nose"}


def test_a_rename_that_cannot_be_finished_changes_nothing(project):
    writes, write = itertools.count(), files.write_text

    def filling_up(path, text):
        if next(writes) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, text)

    with mock.patch.object(files, "write_text", filling_up), pytest.raises(OSError):
        project.name_part("nose", "head")
    project.path(3).write_text("{")
    with pytest.raises(XtraError, match="Nothing was changed.*03.png.json"):
        project.delete_part("head")
    assert project.path(3).read_text() == "{"
    project.path(3).unlink()
    assert all_labels() == ["head", "body"] * 3 and project.names[1:] == reopened().names[1:] == ["head", "body"]


def test_undo_takes_back_one_change_of_its_own_tab(project):
    project.add_mark(3, "head", [[0.1, 0.1]], "first")
    project.add_mark(3, "body", [[0.9, 0.9]], "second")
    in_labelme(project, 3, lambda shapes: shapes.append(POLYGON))
    assert not project.can_undo(3, "third")
    for _ in range(2):
        project.undo(3, "first")
        assert labels(project, 3) == ["body", "head"] and project.content(3)["shapes"][1] == POLYGON
    project.set_empty(3, "first")
    project.add_mark(3, "background", [[0.5, 0.5]], "second")
    project.undo(3, "first")
    assert labels(project, 3) == ["body", "head", "background"] and not project.record(3).complete


def test_a_result_that_was_corrected_in_labelme_outlasts_a_click(project):
    for index in (0, 1):
        project.accept(index, OUTLINES)
    in_labelme(project, 0, lambda shapes: shapes[1]["points"].append([3, 9]))
    in_labelme(project, 1, lambda shapes: None)
    for index in (0, 1):
        project.add_mark(index, "head", [[0.1, 0.1]])
    assert [len(labels(project, index)) for index in (0, 1)] == [6, 3]


@pytest.mark.parametrize(
    ("moves", "expected"),
    [
        ([("01.png", "day 2/x.png")], {"00.png": 0, "day 2/x.png": 1, "02.png": 2}),
        ([("00.png", "x"), ("01.png", "00.png"), ("x", "01.png")], {"00.png": 1, "01.png": 0, "02.png": 2}),
        ([("00.png", "../away.png"), ("01.png", "00.png"), ("02.png", "01.png")], {"00.png": 1, "01.png": 2}),
    ],
    ids=["moved", "swapped", "renumbered"],
)
def test_marks_follow_their_picture(project, moves, expected):
    Path("in/day 2").mkdir()
    for old, new in moves:
        Path("in", old).rename(Path("in", new))
    assert heads(reopened()) == expected and len(reopened().left_out()) == 3 - len(expected)
    samples = read_labels("project", find_pictures(["in"])).samples
    assert {sample.path.relative_to("in").as_posix() for sample in samples} == set(expected)
    if Path("away.png").exists():
        Path("away.png").rename("in/back.png")
        assert heads(reopened()) == expected | {"back.png": 0}


def test_a_file_that_labelme_named_is_taken_up(project):
    Path("project/labels/03.json").write_text(json.dumps({"shapes": [POLYGON], "imagePath": "03.png"}))
    assert labels(reopened(), 3) == ["head"]


MISHAPS = {
    "gone": lambda: Path("in/01.png").unlink(),
    "cut off": lambda: Path("in/01.png").write_bytes(Path("in/01.png").read_bytes()[:900]),
    "replaced": lambda: save(figure(9)[0], Path("in/01.png")),
    "marks of {}": lambda: Path("project/labels/01.png.json").write_text("{}"),
    "marks cut off": lambda: Path("project/labels/01.png.json").write_text('{"shapes": ['),
}


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("mishap", MISHAPS)
def test_one_picture_never_blocks_saving(start, mishap, restart, capsys):
    session = start()
    session.parts(1, small=True)
    MISHAPS[mishap]()
    kept = Path("project/labels/01.png.json").read_bytes()
    session = start() if restart else session
    session.parts(0, small=True)
    session.save()
    overview = session.overview()
    assert overview["saving"]["state"] == "saved" and "labels of 2 picture(s)" in capsys.readouterr().err
    assert len(overview["left_out"]) == 1 and "01.png" in overview["left_out"][0]
    if mishap != "gone" or not restart:
        with pytest.raises(XtraError, match="01.png"):
            session.project.add_mark(1, "head", [[0.5, 0.5]])
    assert Path("project/labels/01.png.json").read_bytes() == kept


def test_a_cut_off_picture_takes_no_mark(project):
    path = save(figure(0, (200, 200))[0], Path("in/04.jpg"))
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(XtraError, match="Cannot read.*04.jpg"):
        reopened().add_mark(4, "head", [[0.5, 0.5]])
    assert not Path("project/labels/04.jpg.json").exists()


def test_the_marks_of_a_retouched_picture_are_kept_or_dropped(project):
    for index in (0, 1):
        save(figure(index)[0], project.pictures[index].path, compress_level=0)
    assert project.state(0) == project.state(1) == "changed"
    project.keep_marks(0)
    project.drop_marks(1)
    project.add_mark(1, "body", [[0.5, 0.5]])
    assert [labels(project, index) for index in reopened().usable()] == [["head", "body"], ["body"], ["head", "body"]]


def test_a_part_keeps_its_value_and_colour_in_the_model_and_a_restart_knows_that_model(start):
    session = start()
    for name in ("never marked", "antenna"):
        session.project.name_part(name)
    session.project.add_mark(0, "antenna", [[0.1, 0.1]])
    session.project.delete_part("head")
    shown = {part["name"]: part["colour"] for part in session.overview()["parts"]}
    assert shown["antenna"] == PALETTE[4].tobytes().hex() and session.overview()["saving"] == {}
    session.save()
    parts = PartPredictor("project/model")("in/00.png")
    assert (parts.names, parts.legend.values) == (("background", "body", "antenna"), (0, 2, 4))
    palette = np.array(parts.label_image().getpalette(), np.uint8).reshape(-1, 3)
    for colours in (parts.legend.colours, palette[[0, 2, 4]]):
        assert [rgb.tobytes().hex() for rgb in colours] == [shown[name] for name in parts.names]
    for place in ("project", "project/labels"):
        assert read_labels(place, find_pictures(["in"])).values == [0, 2, 4]
    session = start()
    assert session.overview()["saving"]["current"] is True
    session.project.add_mark(3, "body", [[0.5, 0.5]])
    assert start().overview()["saving"]["current"] is False


def test_a_click_spreads_only_to_its_own_kind(tmp_path):
    cat = Image.open(PHOTOS / "cat.jpg")
    save(cat, tmp_path / "in" / "0.png")
    save(cat.transpose(Image.Transpose.FLIP_LEFT_RIGHT).rotate(10), tmp_path / "in" / "1.png")
    for index, name in enumerate(("coffee", "astronaut"), start=2):
        shutil.copy(PHOTOS / f"{name}.jpg", tmp_path / "in" / f"{index}.jpg")
    session = open_session(tmp_path / "in", tmp_path / "project", model=SMALL, size=224, device="cpu")
    for name, place in (("eye", [0.38, 0.38]), ("nose", [0.58, 0.8]), ("ear", [0.14, 0.08])):
        session.project.add_mark(0, session.project.name_part(name), [place])
    session.parts(0, small=True)
    covered = [(session.lesson.labels(found.path, 240) > 0).mean() for found in session.project.pictures]
    assert min(covered[:2]) > 0.1 and covered[2:] == [0, 0]
