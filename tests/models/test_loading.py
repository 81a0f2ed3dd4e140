import shutil

import pytest
import timm
import torch
from helpers import PHOTOS, tiny

from xtra_timm import PartPredictor, XtraError
from xtra_timm.export import save_model
from xtra_timm.models.checkpoints import read_checkpoint
from xtra_timm.models.loading import Family, open_model

FORMS = ["run", "local-dir:run", "run/last.pth.tar", "folder", "./folder", "local-dir:folder", "a:b/folder"]


@pytest.fixture
def weights(xtra, recipe, pictures, tmp_path, monkeypatch):
    """One trained model, as a run and as a folder."""
    monkeypatch.chdir(tmp_path)
    xtra("pretrain", pictures, "-o", "run", "--config", recipe(model="xtra_vit_tiny_patch16", epochs=1))
    xtra("export", "run", "-o", "folder")
    shutil.copytree("folder", "a:b/folder")
    return read_checkpoint(tmp_path / "run" / "last.pth.tar")["state_dict"]


def test_every_form_opens_the_same_model(weights, tmp_path):
    for source in [*FORMS, tmp_path / "run", tmp_path / "folder"]:
        torch.testing.assert_close(PartPredictor(source, 32).model.state_dict(), weights, atol=0, rtol=0)


@pytest.mark.parametrize("source", ["run", "run/last.pth.tar", "folder"])
def test_every_command_takes_every_form(weights, xtra, recipe, config, pictures, source):
    xtra("parts", PHOTOS / "cat.jpg", "-o", "parts", "--size", 32, "--model", source)
    xtra("eval", "sepin", pictures, "--size", 32, "--model", source)
    xtra("fit", pictures, "-o", "fitted", "--model", source, "--config", config(size=64, steps=1))
    settings = recipe(model=source, model_args={}, epochs=1, lr=1e-9)
    xtra("pretrain", pictures, "-o", "more", "--teacher", source, "--config", settings)
    for result in ("fitted", "more"):
        torch.testing.assert_close(open_model(result).model.pos_embed, weights["pos_embed"])


def test_families(tmp_path):
    timm.models.save_for_hf(timm.create_model("test_vit"), tmp_path, safe_serialization=True)
    sources = (tiny(), "vct_tiny", tmp_path, "facebook/dinov2-small", "hf-hub:facebook/dinov2-small")
    assert [open_model(source).family for source in sources] == [Family.XTRA, Family.VCT, *[Family.BACKBONE] * 3]
    with pytest.raises(XtraError, match="has concept tokens"):
        open_model("vct_tiny").as_xtra()
    with pytest.raises(XtraError, match="has no factor tokens"):
        open_model("facebook/dinov2-small").as_xtra()


def test_a_folder_does_not_shadow_a_registered_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(tiny(), "vct_tiny")
    assert open_model("vct_tiny").family is Family.VCT and open_model("./vct_tiny").family is Family.XTRA


def test_a_folder_from_a_later_release_is_refused(tmp_path):
    save_model(tiny(), tmp_path)
    (tmp_path / "config.json").write_text((tmp_path / "config.json").read_text().replace('"format": ', '"format": 9'))
    with pytest.raises(XtraError, match="newer xtra-timm"):
        open_model(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_as_an_editor_saved_it(tmp_path, encoding):
    model, config = tiny(num_classes=3), tmp_path / "config.json"
    save_model(model, tmp_path)
    config.write_text(config.read_text(), encoding=encoding)
    torch.testing.assert_close(open_model(tmp_path).model.state_dict(), model.state_dict())
    for content in (b"[]", b'{"a": "\xff"}'):
        config.write_bytes(content)
        with pytest.raises(XtraError, match="config.json.*damaged"):
            open_model(tmp_path)
