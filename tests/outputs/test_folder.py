"""A run changes only what it was asked to, and whatever happens to a folder of results, nothing in it is lost."""

import csv
import json
import os
import random
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from helpers import figure, killed, save, write_pictures
from PIL import Image, PngImagePlugin

from xtra_timm.outputs.catalogue import PictureRecord
from xtra_timm.outputs.stems import give_names

FLAGS = ("--csv", "--coco", "--crops", "--arrays", "--labelme", "--yolo", "--workers", 1)
NAMES = [f"{folder}/{name}" for folder in ("day1", "day1/sub", "day2") for name in ("a.png", "a.jpg", "b.png")]


@pytest.fixture
def bare(xtra, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words, out="out", code=0: xtra("parts", "-o", out, *words, code=code)


@pytest.fixture
def parts(bare, lively_name):
    return lambda *words, **options: bare("--model", lively_name, "--size", 32, *words, **options)


def files_in(folder, hidden=False):
    found = (path for path in Path(folder).rglob("*") if path.is_file() and (hidden or ".xtra-" not in str(path)))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def rows(table="out/objects.csv"):
    with open(table, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def listed(folder="out"):
    return sorted({row["picture"] for row in rows(f"{folder}/parts.csv")})


def scales(table="out/objects.csv"):
    """Of each picture, by the pixels that its first object has."""
    first = [row for row in rows(table) if row["object"] == "1" and not row["part"]]
    pixels = {}
    for row in rows(table.replace("objects", "parts")):
        pixels[row["picture"]] = pixels.get(row["picture"], 0) + int(row["area"]) * (row["object"] == "1")
    return {row["picture"]: round((pixels[row["picture"]] / float(row["area"])) ** 0.5, 2) for row in first}


@pytest.mark.parametrize("seed", range(12))
def test_any_history_keeps_every_result_and_edit_and_ends_as_a_fresh_folder(parts, seed):
    rng, edits, done = random.Random(seed), {}, set()

    def draw(name):
        save(figure(rng.randrange(10**6), (40, 32))[0], Path(name))

    def pictures_with_labels():
        files = [path for path in Path("out").rglob("*.labels.png") if path.read_bytes() not in edits.values()]
        return {json.loads(Image.open(path).info["xtra"])["source_sha256"] for path in files}

    for name in ("day1/stays.png", "day2/stays too.png", *rng.sample(NAMES, 3)):
        draw(name)
    for _ in range(9):
        present = [name for name in NAMES if os.path.exists(name)]
        for action in rng.sample(["draw", "rename", "delete", "edit", "edit"], 2):
            if action == "draw":  # a new picture, or another in an old one's place
                draw(rng.choice(NAMES))
            elif action == "rename" and present:
                os.renames(present.pop(rng.randrange(len(present))), rng.choice(NAMES))
            elif action == "delete" and present:
                os.remove(present.pop(rng.randrange(len(present))))
            elif action == "edit" and (ours := sorted(set(files_in("out")) - {"yolo/data.yaml"})):
                before, name = pictures_with_labels(), rng.choice(ours)
                edits[name] = rng.choice([b"", Path("out", name).read_bytes() + b"corrected"])
                Path("out", name).write_bytes(edits[name])
                done -= before - pictures_with_labels()
        inputs = rng.choice([["day1"], ["day2"], ["day2", "day1"], present[:1] or ["day1"]])
        is_killed = rng.random() < 0.4
        with killed(Path("out"), after=rng.randrange(60)) if is_killed else nullcontext():
            parts(*inputs, "--size", rng.choice([32, 32, 48]), *rng.choice([FLAGS, FLAGS[-2:]]))
        assert done <= (done := pictures_with_labels())

    for out in ("out", "fresh"):
        parts("day1", "day2", "--prune", *FLAGS, out=out)
    assert {name: Path("out", name).read_bytes() for name in edits} == edits
    for name in edits:
        os.remove(Path("out", name))
    parts("day1", "day2", *FLAGS)

    def without_names(folder):
        return sorted(
            files_in(folder).get(name) for name in files_in(folder) if name.endswith((".png", ".jpg", ".txt"))
        )

    assert without_names("out") == without_names("fresh") and len(files_in("out")) == len(files_in("fresh"))
    assert len(rows()) == len(rows("fresh/objects.csv"))


def test_a_run_leaves_the_pictures_that_it_does_not_name(parts):
    write_pictures(Path("old"), 3)
    parts("old", "--scale", 10, *FLAGS)
    before = {name: content for name, content in files_in("out").items() if "0" in Path(name).name}
    assert "4 picture(s)." in parts(save(figure(7)[0], Path("new/n.png")), "--size", 48, "--scale", 20).err
    assert before.items() <= files_in("out").items()
    assert scales() == {"00.png": 10, "01.png": 10, "02.png": 10, "n.png": 20}


def test_a_flag_that_is_left_out_keeps_what_is_recorded(parts, bare):
    write_pictures(Path("in"), 2)
    parts("in", "--factors", 16, "--scale", 10)
    before = files_in("out")
    assert "2 already done" in bare("in").err and bare("in", "--redo") and files_in("out") == before
    assert "no --scale" in bare(save(figure(7)[0], Path("in/n.png"))).err
    parts("in/n.png", "--factors", 16, out="alone")
    assert files_in("out")["n.labels.png"] == files_in("alone")["n.labels.png"]


@pytest.mark.parametrize("change", ["model", "level"])
def test_parts_of_two_meanings_are_refused(parts, tiny_name, change):
    files, flags = write_pictures(Path("in"), 3), ("--model", tiny_name) if change == "model" else ("--factors", 16)
    parts("in", *FLAGS)
    before = files_in("out", hidden=True)
    for named in (files[0], save(figure(7)[0], Path("n.png"))):
        report = parts(named, *flags, code=1).err
        assert f"have another {change}" in report and "01.png" in report and files_in("out", hidden=True) == before
    files[2].unlink()
    assert "--prune" in parts("in", *flags, code=1).err
    assert "2 picture(s)." in parts("in", *flags, "--prune").err


def test_a_model_that_changed_in_place_is_not_taken_unasked(bare, lively_name, tiny_name):
    files = write_pictures(Path("in"), 2)
    bare(files[0], "--model", shutil.copytree(lively_name, "model"), "--size", 32)
    shutil.copytree(tiny_name.removeprefix("local-dir:"), "model", dirs_exist_ok=True)
    assert "has changed since" in bare("in", code=1).err


def test_corrected_yolo_lines_keep_their_classes_and_objects(parts):
    write_pictures(Path("in"), 1)
    parts("in", "--yolo")
    Path("out/yolo/labels/00.txt").write_text("1 .1 .1 .5 .1 .5 .5\n")
    before = files_in("out/yolo")
    assert "class numbers" in parts("in", "--factors", 16, code=1).err
    parts("in", "--size", 64)
    assert before.items() <= files_in("out/yolo").items()
    assert set(files_in("out/yolo")) - set(before) == {"labels/00~new.txt", "objects/00~new.csv"}


@pytest.mark.parametrize("left", ["nothing", "an idle mount point", "a dead link"])
def test_pictures_out_of_reach_keep_their_results(parts, left):
    write_pictures(Path("drive/sub"), 2)
    save(figure(7)[0], Path("here/n.png"))
    parts("drive", "here", *FLAGS)
    before = files_in("out")
    if left == "a dead link":
        os.rename("drive/sub", "unplugged")
        os.symlink("nowhere", "drive/sub")
    else:
        os.rename("drive", "unplugged")
        Path("drive" if left == "an idle mount point" else "other").mkdir()
    assert "2 result(s) have lost their picture" in parts("here").err and files_in("out") == before
    parts("here", "--prune")
    assert listed() == ["n.png"] and not list(Path("out").rglob("0[01].*"))


def test_a_second_card_in_the_same_place_takes_nothing_from_the_first(parts):
    save(figure(0)[0], Path("card/a.png"))
    parts("card", "--scale", 10)
    first = Path("out/a.labels.png").read_bytes()
    os.rename("card", "first")
    save(figure(1)[0], Path("card/a.png"))
    parts("card", "--scale", 20)
    assert scales() == {"a~old.png": 10, "a.png": 20} and Path("out/a~old.labels.png").read_bytes() == first
    shutil.copy("first/a.png", "card")
    assert "1 already done" in parts("card").err and scales() == {"a.png": 10, "a~old2.png": 20}


@pytest.mark.parametrize("change", ["renamed", "swapped", "metadata"])
def test_a_picture_takes_its_record_along(parts, change):
    files = write_pictures(Path("in"), 2)
    for file, scale in zip(files, (10, 20)):
        parts(file, "--scale", scale, *FLAGS)
    count = len(files_in("out"))
    if change == "metadata":
        (text := PngImagePlugin.PngInfo()).add_text("Author", "me")
        Image.open(files[0]).copy().save(files[0], pnginfo=text)
    else:
        files[0].rename("in/x.png")
    if change == "swapped":
        files[1].rename(files[0])
        os.rename("in/x.png", files[1])
    assert "lost" not in parts("in").err and len(files_in("out")) == count
    expected = {"renamed": {"x.png": 10, "01.png": 20}, "swapped": {"01.png": 10, "00.png": 20}}
    assert scales() == expected.get(change, {"00.png": 10, "01.png": 20})


@pytest.mark.parametrize("after", range(0, 45, 4))
def test_an_interrupted_run_never_mixes_two_scales(parts, bare, after):
    write_pictures(Path("in"), 3)
    parts("in", "--scale", 10)
    with killed(Path("out"), after=after):
        parts("in", "--scale", 20, "--size", 48, "--workers", 1)
    bare("in")
    (scale,) = set(scales().values())
    parts("in", "--scale", scale, "--size", {10: 32, 20: 48}[scale], out="fresh")
    assert files_in("out") == files_in("fresh")


def test_a_damaged_result_costs_no_row(parts):
    files = write_pictures(Path("in"), 2)
    parts("in", "--csv")
    before = Path("out/parts.csv").read_bytes()
    shutil.rmtree("out/.xtra-results")
    assert "not in the tables until you name them again: 01.png" in parts(files[0]).err
    assert Path("out/parts.csv").read_bytes() == before
    parts("in")
    assert Path("out/parts.csv").read_bytes() == before and not list(Path("out").glob("*~*"))


def test_the_note_on_an_unreadable_picture_lasts_as_long_as_it_does(parts):
    write_pictures(Path("in"), 1)
    Path("bad.jpg").write_text("text")
    parts("bad.jpg", code=1)
    parts("in")
    assert "bad.jpg cannot be read" in Path("out/index.html").read_text()
    os.remove("bad.jpg")
    parts("in")
    assert "bad.jpg" not in Path("out/index.html").read_text()


@pytest.mark.parametrize("moved", ["results", "pictures", "both"])
def test_a_moved_folder_is_not_done_again(parts, tmp_path, moved):
    write_pictures(Path("a/in"), 3)
    parts(tmp_path / "a/in", "--csv", out="a/out")
    pictures, out = ("a/in" if moved == "results" else "b/c/in"), ("a/out" if moved == "pictures" else "b/c/out")
    os.renames("a/in", pictures)
    os.renames("a/out", out)
    assert "3 picture(s), 3 already done" in parts(pictures, out=out).err and len(listed(out)) == 3


def test_a_label_file_holds_only_its_labels(parts):
    parts(*write_pictures(Path("in"), 1))
    labels = Image.open("out/00.labels.png")
    labels.load()
    assert not labels.private_chunks and list(labels.info) == ["xtra"] and len(labels.info["xtra"]) < 200


def test_no_file_holds_an_absolute_path(xtra, config, lively_name, pictures, tmp_path):
    model, out = shutil.copytree(lively_name, tmp_path / "source"), tmp_path / "written"
    xtra("fit", pictures, "-o", out / "m", "--model", model, "--config", config(size=64, steps=1))
    xtra("name", out / "m", "-o", out / "named", "head=1")
    xtra("parts", pictures / "00.png", "-o", out / "parts", "--model", out / "named", "--size", 32, *FLAGS)
    xtra("search", pictures / "00.png", "--in", out / "parts")
    contents = [path.read_bytes() for path in out.rglob("*") if path.is_file()]
    (packed,) = (out / "parts" / ".xtra-results").iterdir()
    for content in [*contents, np.load(packed)["facts"].item()]:
        assert os.fsencode(tmp_path.parent) not in content


@pytest.mark.parametrize("seed", range(20))
def test_names_are_distinct_in_any_order(seed):
    rng = random.Random(seed)
    paths = {
        tuple(rng.choices(["x", "X", "y"], k=3)) + (rng.choice(["a.jpg", "A.jpg", "a.png", "a.jpg.png"]),)
        for _ in range(12)
    }
    sources = [
        PictureRecord("/" + "/".join(path[: (cut := rng.randint(1, 3))]), "/".join(path[cut:]))
        for path in sorted(paths)
    ]
    give_names(sources, {})
    first = {source.path: (source.name, source.stem) for source in sources}
    give_names(rng.sample(sources, len(sources)), {})
    assert first == {source.path: (source.name, source.stem) for source in sources}
    assert len({source.stem.casefold() for source in sources}) == len({source.name for source in sources}) == len(paths)
