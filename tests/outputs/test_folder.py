"""Whatever happens to a folder of results, nothing in it is lost and nothing is stale."""

import io
import os
import random
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from helpers import figure, killed, save, write_pictures
from PIL import Image

from xtra_timm.outputs.sources import Source, give_names

FLAGS = ("--csv", "--coco", "--crops", "--arrays", "--labelme", "--yolo", "--workers", 1)
NAMES = [f"{folder}/{name}" for folder in ("day1", "day1/sub", "day2") for name in ("a.png", "a.jpg", "b.png")]


@pytest.fixture
def parts(xtra, lively_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words, out="out": xtra("parts", "--model", lively_name, "--size", 32, "-o", out, *words)


def files_in(folder):
    found = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".xtra-manifest")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def listed(folder="out"):
    return sorted({line.split(",")[0] for line in Path(folder, "parts.csv").read_text().splitlines()[1:]})


@pytest.mark.parametrize("seed", range(12))
def test_any_history_ends_as_a_fresh_folder_with_every_edit_in_it(parts, seed):
    rng, edits, settings = random.Random(seed), {}, ()

    def draw(name):
        save(figure(rng.randrange(10**6), (40, 32))[0], Path(name))

    for name in ("day1/stays.png", "day2/stays too.png", *rng.sample(NAMES, 3)):
        draw(name)
    for _ in range(9):
        present = [name for name in NAMES if os.path.exists(name)]
        for action in rng.sample(["draw", "rename", "delete", "edit", "edit", "settings"], 2):
            if action == "draw":  # a new picture, or a changed one
                draw(rng.choice(NAMES))
            elif action == "rename" and present:
                os.renames(present.pop(rng.randrange(len(present))), rng.choice(NAMES))
            elif action == "delete" and present:
                os.remove(present.pop(rng.randrange(len(present))))
            elif action == "edit" and (ours := sorted(name for name in files_in("out") if name[0] != ".")):
                name = rng.choice(ours)
                edits[name] = Path("out", name).read_bytes() + b"corrected"
                Path("out", name).write_bytes(edits[name])
            elif action == "settings":
                settings = rng.choice([(), ("--size", 48), ("--factors", 16)])
        inputs = rng.choice([["day1"], ["day2"], ["day2", "day1"], present[:1] or ["day1"]])
        with killed(Path("out"), after=rng.randrange(60)) if rng.random() < 0.4 else nullcontext():
            parts(*inputs, *settings, *rng.choice([FLAGS, FLAGS[-2:]]))

    for out in ("out", "fresh"):
        parts("day1", "day2", *settings, *FLAGS, out=out)
    assert {name: Path("out", name).read_bytes() for name in edits} == edits
    gallery = next(text for name, text in files_in("out").items() if name.endswith(".html") and name not in edits)
    assert gallery.count(b'"sure":') == len(list(Path("fresh").rglob("*.labels.png")))
    plain = {name: content for name, content in files_in("fresh").items() if name != "index.html"}
    ours = [content for name, content in files_in("out").items() if name not in edits and not name.endswith(".html")]
    assert sorted(ours) == sorted(plain.values())
    for name in edits:  # with the edits out of the way, the names are the same too
        os.remove(Path("out", name))
    parts("day1", "day2", *settings, *FLAGS)
    assert files_in("out") == files_in("fresh")


def test_added_pictures_join_the_others_under_one_set_of_settings(parts):
    write_pictures(Path("old"), 3)
    parts("old", "--csv")
    assert "4 picture(s)." in parts(save(figure(7)[0], Path("new/n.png"))).err.replace(", 3 already done", "")
    assert listed() == ["00.png", "01.png", "02.png", "n.png"]
    assert "3 other picture(s) in out will be done again, as the size differed" in parts("new", "--size", 48).err
    parts("old", "new", "--size", 48, "--csv", out="fresh")
    assert files_in("out") == files_in("fresh")


@pytest.mark.parametrize("left", ["nothing", "an idle mount point", "a dead link"])
def test_pictures_out_of_reach_are_not_gone(parts, left):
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
    assert "2 picture(s) in" in parts("here").err and files_in("out") == before
    assert "left out of the tables" in parts("here", "--factors", 16).err and listed() == ["n.png"]
    os.remove("out/sub/00.labels.png")
    parts("here")
    assert listed() == ["n.png", "sub/01.png"] and not list(Path("out").rglob("00.*"))


@pytest.mark.parametrize("moved", ["results", "pictures", "both"])
def test_a_moved_folder_is_not_done_again(parts, tmp_path, moved):
    write_pictures(Path("a/in"), 3)
    parts(tmp_path / "a/in", "--csv", out="a/out")
    pictures, out = ("a/in" if moved == "results" else "b/c/in"), ("a/out" if moved == "pictures" else "b/c/out")
    os.renames("a/in", pictures)
    os.renames("a/out", out)
    os.remove(f"{pictures}/02.png")
    assert "2 picture(s), 2 already done" in parts(pictures, out=out).err and listed(out) == ["00.png", "01.png"]


def test_no_file_holds_an_absolute_path(xtra, config, lively_name, pictures, tmp_path):
    model, out = shutil.copytree(lively_name, tmp_path / "source"), tmp_path / "written"
    xtra("fit", pictures, "-o", out / "m", "--model", model, "--config", config(size=64, steps=1))
    xtra("name", out / "m", "-o", out / "named", "head=1")
    xtra("parts", pictures / "00.png", "-o", out / "parts", "--model", out / "named", "--size", 32, *FLAGS)
    xtra("search", pictures / "00.png", "--in", out / "parts")
    contents = [path.read_bytes() for path in out.rglob("*") if path.is_file()]
    packed = Image.open(out / "parts" / "00.labels.png").private_chunks[0][1]
    for content in [*contents, np.load(io.BytesIO(packed))["facts"].item()]:
        assert os.fsencode(tmp_path.parent) not in content


@pytest.mark.parametrize("seed", range(20))
def test_names_are_distinct_in_any_order(seed):
    rng = random.Random(seed)
    paths = {
        tuple(rng.choices(["x", "X", "y"], k=3)) + (rng.choice(["a.jpg", "A.jpg", "a.png", "a.jpg.png"]),)
        for _ in range(12)
    }
    sources = [
        Source("/" + "/".join(path[: (cut := rng.randint(1, 3))]), "/".join(path[cut:])) for path in sorted(paths)
    ]
    give_names(sources, {})
    first = {source.path: (source.name, source.stem) for source in sources}
    give_names(rng.sample(sources, len(sources)), {})
    assert first == {source.path: (source.name, source.stem) for source in sources}
    assert len({source.stem.casefold() for source in sources}) == len({source.name for source in sources}) == len(paths)
