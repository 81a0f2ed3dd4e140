"""Output folders: the lock, and whose files may be replaced."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import timm
from helpers import ROOT, killed, tiny

from xtra_timm import XtraError
from xtra_timm.export import save_model
from xtra_timm.io.files import locked


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def test_a_second_run_is_refused_by_any_name_of_the_folder(tmp_path):
    folder = tmp_path / "new" / "model"
    (tmp_path / "link").symlink_to(folder)
    with locked(folder), ThreadPoolExecutor(1) as other:
        with locked(folder):  # leaving the inner block must not free it
            pass
        for name in (folder, tmp_path / "link"):
            with pytest.raises(XtraError, match="Another run"):
                other.submit(save_model, tiny(), name).result()
    assert os.listdir(tmp_path) == ["link"]
    with locked(folder):
        save_model(tiny(), folder)
    assert os.listdir(folder.parent) == ["model"]


def test_a_link_loop_is_no_output(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    for folder in (tmp_path / "loop", tmp_path / "loop" / "inner"):
        with pytest.raises(XtraError, match="leads back to itself"):
            save_model(tiny(), folder)


def test_another_programs_model_and_an_edited_card_are_not_replaced(tmp_path):
    timm.models.save_for_hf(tiny(), tmp_path / "foreign", safe_serialization=True)
    save_model(tiny(), tmp_path / "edited")
    with (tmp_path / "edited" / "README.md").open("a") as card:
        card.write("My notes.")
    for folder, name in ((tmp_path / "foreign", "model.safetensors"), (tmp_path / "edited", "README.md")):
        before = contents(folder)
        with pytest.raises(XtraError, match=f"{name} would be replaced"):
            save_model(tiny(seed=1), folder, overwrite=True)
        assert contents(folder) == before


def test_overwriting_keeps_the_users_graph_and_replaces_a_released_model(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "released" / "20682cf" / "exported", tmp_path / "model")
    (folder / "model.onnx").write_text("mine")
    save_model(tiny(), folder, overwrite=True)
    save_model(tiny(num_classes=3), folder, overwrite=True)
    assert (folder / "model.onnx").read_text() == "mine"
    assert json.loads((folder / "config.json").read_text())["num_classes"] == 3


def test_an_interrupted_overwrite_leaves_the_old_model(tmp_path, monkeypatch):
    folder, rename = tmp_path / "model", Path.replace
    save_model(tiny(), folder)
    before = contents(folder)

    def interrupt_once(source, target):
        if target == folder / "README.md":
            monkeypatch.setattr(Path, "replace", rename)
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        save_model(tiny(seed=1), folder, overwrite=True)
    assert contents(folder) == before


@pytest.mark.parametrize("moves", range(7))
def test_a_killed_overwrite_never_mixes_two_models_nor_blocks_the_rerun(tmp_path, moves):
    folder = tmp_path / "model"
    save_model(tiny(), folder)
    before = contents(folder)
    with killed(folder, after=moves):
        save_model(tiny(seed=1, num_classes=3), folder, overwrite=True)
    left = contents(folder)
    save_model(tiny(seed=1, num_classes=3), folder, overwrite=True)
    assert "config.json" not in left or left in (before, contents(folder))
    assert sorted(os.listdir(folder)) == [".xtra-manifest", "README.md", "config.json", "model.safetensors"]
