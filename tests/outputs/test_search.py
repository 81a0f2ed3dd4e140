import os
import shutil
from pathlib import Path

import pytest
from helpers import SMALL, figure, save, tiny, write_pictures
from PIL import Image

from xtra_timm import PartPredictor
from xtra_timm.models.fingerprint import fingerprint
from xtra_timm.models.loading import open_model
from xtra_timm.outputs import predictors


@pytest.fixture
def files(lively_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(lively_name, "model")
    return write_pictures(tmp_path / "in", 6)


@pytest.fixture
def parts(xtra):
    return lambda *flags: xtra("parts", "in", "-o", "out", "--model", "model", "--size", 48, *flags)


def hits(done):
    return {Path(path): float(score) for score, path in (line.split("\t") for line in done.out.splitlines())}


@pytest.mark.parametrize("written_at", [8, 32])
def test_it_ranks_by_the_part_of_any_level_and_skips_pictures_without_it(xtra, refused, parts, files, written_at):
    assert "no results" in refused("search", files[0], "--in", ".")
    parts("--factors", written_at)
    predictor = PartPredictor("model", 48, factors=32)
    found = {path: predictor.predict(Image.open(path)) for path in files}
    query = found[files[0]]
    having = {name: [path for path in files if name in found[path].present] for name in query.present}
    part = min(having, key=lambda name: abs(3 - len(having[name])))
    row = query.names.index(part)
    expected = {path: found[path].vectors[0][row] @ query.vectors[0][row] for path in having[part]}
    done = xtra("search", files[0], "--in", "out", "--part", row, "--factors", 32)
    assert list(hits(done)) == sorted(expected, key=expected.get, reverse=True) and 1 < len(expected) < 6
    assert hits(done) == pytest.approx(expected, abs=2e-3) and f"by factor {row} of 32" in done.err
    absent = next(k for k in range(1, 32) if f"factor {k}" not in having)
    assert "shows no factor" in refused("search", files[0], "--in", "out", "--part", absent, "--factors", 32)
    assert "have no names" in refused("search", files[0], "--in", "out", "--part", "head")


def test_it_follows_the_pictures(xtra, parts, files):
    parts("--int8")
    assert hits(xtra("search", files[0], "--in", "out", "--top", 1)) == {files[0]: 1.0}
    for index in Path("out/.xtra-search").iterdir():
        index.write_text("damaged")
    files[1].unlink()
    save(figure(8)[0], files[2])
    new = save(figure(9)[0], files[0].with_name("new.png"))
    lost = {Path("out/01.overlay.jpg"), Path("out/02.overlay.jpg")}
    assert set(hits(xtra("search", new, "--in", "out"))) == {files[0], *lost, *files[3:]}
    parts("--prune")
    assert Path("out/search.html").exists()
    assert set(hits(xtra("search", new, "--in", "out"))) == {files[0], *files[2:], new}


def test_a_moved_or_read_only_folder_is_searched(xtra, parts, files, monkeypatch):
    parts()
    os.renames("out", "far/away/out")
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda *_: False)
        assert set(hits(xtra("search", files[0], "--in", "far/away/out"))) == set(files)
    assert not Path("far/away/out/search.html").exists()
    os.rename("in", "unplugged")
    listed = hits(xtra("search", "unplugged/00.png", "--in", "far/away/out"))
    assert len(listed) == 6 and all(path.exists() for path in listed)


def test_a_model_is_known_by_what_it_computes(xtra, refused, parts, files, tiny_name):
    parts()
    model = open_model("model").model
    before = fingerprint(model)
    model.mixing.__class__ = type("Renamed", (type(model.mixing),), {})
    assert fingerprint(model) == before and fingerprint(tiny(act_layer="quick_gelu")) != fingerprint(tiny())
    os.rename("model", "moved")
    assert "--model" in refused("search", files[0], "--in", "out")
    assert len(hits(xtra("search", files[0], "--in", "out", "--model", "moved"))) == 6
    assert "--model" in refused("search", files[0], "--in", "out", "--model", tiny_name)


def test_a_tag_is_one_model_however_a_machine_rounds_it(xtra, files, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(predictors, "fingerprint", lambda model: "as another machine has it")
        xtra("parts", files[0], "-o", "out", "--model", SMALL, "--size", 32)
    assert "1 already done" in xtra("parts", *files[:2], "-o", "out").err
    assert len(hits(xtra("search", files[0], "--in", "out"))) == 2
