import errno
import json
import shutil
import tempfile

import pytest
import timm
import torch
from helpers import PHOTOS, save, tiny
from PIL import Image

from xtra_timm import PartPredictor, XtraError, XtraVisionTransformer
from xtra_timm.models.fingerprint import backbone_state
from xtra_timm.parts import FitSettings, fit
from xtra_timm.training import fit as pipeline

QUICK = {"size": 64, "steps": 2}


def test_an_object_that_fills_the_frame_is_not_cut_in_half(small, tmp_path):
    cat = Image.open(PHOTOS / "cat.jpg")
    for i in range(16):
        save(cat.crop((110 + 3 * i, 50 + 2 * i, 330 + 2 * i, 260 + i)), tmp_path / f"{i}.png")
    settings = FitSettings(size=96)
    parts = PartPredictor(fit(tmp_path, small, settings), 96)(tmp_path / "8.png")
    assert (parts.labels > 0).mean() > 0.9 and len(parts.present) >= 6


def test_one_level_is_fitted_without_stages(pictures):
    model = fit(pictures, tiny(), FitSettings(**QUICK, model_args={"num_stages": 0}))
    assert [maps.shape[1] for maps in model.forward_levels(torch.randn(1, 3, 32, 32))] == [8]
    with pytest.raises(XtraError, match="takes no specialists"):
        fit(pictures, tiny(), FitSettings(**QUICK, model_args={"specialists": 0}))
    with pytest.raises(XtraError, match="takes no readout"):
        fit(pictures, tiny(), FitSettings(**QUICK, model_args={"readout": "stream"}))


def test_a_fit_has_no_file_that_a_kill_could_leave(pictures, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(pipeline, "say", lambda _: seen.append([p for p in tmp_path.rglob("*") if p.is_file()]))
    fit(pictures, tiny(), FitSettings(**QUICK))
    assert seen == [[]]


def test_mistakes_are_refused_before_the_work(refused, xtra, config, pictures, tiny_name, tmp_path):
    command = ("fit", pictures, "-o", tmp_path / "m", "--model", tiny_name)
    assert "typo" in refused(*command[:2], tmp_path / "typo", *command[2:])
    assert "cache would lie" in refused(*command, "--cache", tmp_path / "m" / "cache")
    assert "blocks.3" in refused(*command, "--config", config(model_args={"depth": 6}))
    assert not (tmp_path / "m").exists()
    xtra(*command, "--factors", 3, "--config", config(**QUICK, model_args={"num_factors": 5}))
    assert timm.create_model(f"local-dir:{tmp_path / 'm'}").level_sizes == [12, 6, 3]


def test_a_seed_fixes_the_result_and_the_source_is_untouched(pictures, tmp_path):
    source = tiny()
    first, second = (fit(pictures, source, FitSettings(**QUICK), cache=tmp_path) for _ in range(2))
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(backbone_state(first), backbone_state(source), atol=0, rtol=0)
    torch.testing.assert_close(source.state_dict(), tiny().state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("plain", [False, True])
def test_the_command_writes_a_timm_folder(xtra, config, pictures, tiny_name, tmp_path, plain):
    if plain:
        timm.models.save_for_hf(timm.create_model("test_vit"), tmp_path / "vit", safe_serialization=True)
    folder = shutil.copytree(pictures, tmp_path / "in")
    (folder / "bad.jpg").write_text("not a picture")
    source = f"local-dir:{tmp_path / 'vit'}" if plain else tiny_name
    done = xtra("fit", folder, "-o", tmp_path / "m", "--model", source, "--factors", 5, "--config", config(**QUICK))
    assert "bad.jpg" in done.err and "Skipped" in done.err
    model = timm.create_model(f"local-dir:{tmp_path / 'm'}", pretrained=True).eval()
    x = torch.randn(1, 3, 160, 160)
    assert model.factor_schedule == [20, 10, 5]
    torch.testing.assert_close(model(x), timm.create_model(source, pretrained=True).eval()(x))
    assert json.loads((tmp_path / "m" / "config.json").read_text())["xtra_timm"]["format"] == 4
    xtra("parts", folder / "00.png", "-o", tmp_path / "out", "--model", f"local-dir:{tmp_path / 'm'}", "--size", 32)


def test_nothing_is_lost(xtra, refused, config, pictures, tiny_name, tmp_path, monkeypatch):
    out = tmp_path / "models" / "m"
    command = ("fit", pictures, "-o", out, "--model", tiny_name, "--config", config(**QUICK))
    assert "Too few pictures to fit: 1" in refused("fit", pictures / "00.png", *command[2:])
    assert "holds other files" in refused(*command, "-o", pictures, "--overwrite")
    xtra(*command)
    (out / "notes.txt").write_text("mine")
    weights = (out / "model.safetensors").read_bytes()
    assert "--overwrite" in refused(*command)

    def full_disk(*args, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(timm.models._hub, "save_config_for_hf", full_disk)
        assert "No space left" in xtra(*command, "--overwrite", "--seed", 1, code=1).err
    assert (out / "model.safetensors").read_bytes() == weights and list(out.parent.iterdir()) == [out]
    xtra(*command, "--overwrite", "--seed", 1)
    assert (out / "model.safetensors").read_bytes() != weights and (out / "notes.txt").read_text() == "mine"


def test_a_second_fit_with_a_cache_never_runs_the_blocks(pictures, lively_name, tmp_path, monkeypatch):
    fit(pictures, lively_name, FitSettings(**QUICK), cache=tmp_path)
    monkeypatch.setattr(XtraVisionTransformer, "_run_blocks", None)
    assert fit(pictures, lively_name, FitSettings(**QUICK, factors=5), cache=tmp_path).level_sizes == [20, 10, 5]
