import runpy
import sys

import pytest
from helpers import PHOTOS, ROOT, SMALL, figure, micro_vct, save
from PIL import Image

from xtra_timm.export import save_model


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *args):
        monkeypatch.setattr(sys, "argv", [name, *map(str, args)])
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
        return capsys.readouterr().out.splitlines()

    return run


def test_every_example_has_a_test_and_a_mention():
    docs = "".join(path.read_text() for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")])
    for path in (ROOT / "examples").glob("*.py"):
        assert f"test_{path.stem}" in globals() and f"examples/{path.name}" in docs, path.name


def test_find_parts(example, tmp_path):
    lines = example("find_parts", PHOTOS / "cat.jpg", tmp_path / "out.jpg", "--model", SMALL)
    assert len(lines) > 2 and sum(float(line.split()[2][:-1]) for line in lines) == pytest.approx(100, abs=0.5)
    assert Image.open(tmp_path / "out.jpg").size == Image.open(PHOTOS / "cat.jpg").size


def test_fit_parts(example, pictures, tiny_name, tmp_path):
    lines = example("fit_parts", pictures, tmp_path / "out", "--model", tiny_name, "--size", 64, "--factors", 3)
    assert lines == ["3 factors"]


def test_train_step(example):
    losses = [float(line.split()[1]) for line in example("train_step")]
    assert losses[-1] < losses[0] - 0.2


def test_vct_scenes(example, pictures, tmp_path):
    save_model(micro_vct(mask_decoder=True), tmp_path / "model")
    example("vct_scenes", tmp_path / "model", pictures / "00.png", pictures / "01.png", tmp_path / "out.png")
    assert Image.open(tmp_path / "out.png").size == (5 * 16, 16)


def test_named_parts(example, pictures, tiny_name, tmp_path):
    for i in range(3):
        save(figure(i)[1], tmp_path / "masks" / f"{i:02}.png")
    (tmp_path / "masks" / "classes.txt").write_text("background\nhead\nbody")
    example(
        "named_parts", pictures, tmp_path / "masks", "head", tmp_path / "t.csv", "--model", tiny_name, "--size", 128
    )
    areas = [int(line.split(",")[-1]) for line in (tmp_path / "t.csv").read_text().splitlines()[1:]]
    assert areas == pytest.approx([33 * 19] * 16, rel=0.3)
