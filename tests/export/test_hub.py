"""Pushing to and downloading from a stand-in for the Hub."""

import threading
import time

import pytest
import timm
from helpers import TINY, tiny
from huggingface_hub import ModelCard, constants
from stand_in_hub import Hub

from xtra_timm import XtraError
from xtra_timm.export import save_model
from xtra_timm.models.loading import open_model


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = Hub()
    settings = {"ENDPOINT": server.url, "HF_HUB_CACHE": str(tmp_path / "hf"), "HF_HUB_OFFLINE": False}
    settings |= {"HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}"}
    for name, value in (settings | {"HF_HUB_DISABLE_XET": True}).items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_push_is_never_more_public_than_was_asked(xtra, refused, hub, tiny_name, tmp_path):
    hub.private["org/old"], hub.private_by_default = False, False
    assert "is public" in refused("export", tiny_name, "-o", tmp_path / "out", "--push", "org/old", "--private")
    assert not hub.files and not (tmp_path / "out").exists()
    xtra("export", tiny_name, "-o", tmp_path / "out", "--push", "org/new")
    xtra("export", tiny_name, "-o", tmp_path / "open", "--push", "org/open", "--public")
    assert hub.private["org/new"] and not hub.private["org/open"]


def test_a_push_removes_the_old_graph_and_leaves_other_files(xtra, hub, tiny_name, tmp_path):
    hub.private["me/model"], hub.files = True, {"model.onnx": b"old", "notes.txt": b"mine"}
    save_model(tiny(), tmp_path / "out")
    (tmp_path / "out" / "model.onnx").write_text("not ours, so not for the Hub")
    xtra("export", tiny_name, "-o", tmp_path / "out", "--overwrite", "--push", "me/model", "--private")
    assert set(hub.files) == {"README.md", "config.json", "model.safetensors", "notes.txt"}


@pytest.mark.parametrize(
    ("origin", "base"),
    [("xtra_vit_small_patch16", "facebook/dinov2-small"), ("hf-hub:me/model@v1", "me/model"), ("local-dir:a/b", None)],
)
def test_the_card_names_the_licence_and_the_base_model(tmp_path, origin, base):
    save_model(tiny(), tmp_path, provenance={"backbone": origin})
    card = ModelCard.load(tmp_path / "README.md").data
    assert (card.license, card.base_model) == ("apache-2.0", base)


@pytest.mark.parametrize(
    ("status", "code", "words"),
    [
        (403, "GatedRepo", "is gated"),
        (401, "RepoNotFound", "not authorised to see"),
        (403, "", "not authorised to download"),
        (404, "RevisionNotFound", "no revision 'v2'"),
        (404, "EntryNotFound", "lacks config.json"),
    ],
)
def test_the_hubs_refusals_are_told_apart(hub, status, code, words):
    hub.refusal = status, code
    with pytest.raises(XtraError, match=words):
        open_model("hf-hub:me/model@v2")


@pytest.mark.parametrize("refusal", [(401, "RepoNotFound"), (401, ""), (403, ""), (404, "EntryNotFound")])
def test_a_missing_folder_is_not_blamed_on_the_hub(hub, refusal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hub.refusal = refusal
    with pytest.raises(XtraError, match=r"^No such file or folder: runs/missing\. If .* hf-hub:runs/missing\.$"):
        open_model("runs/missing")
    (tmp_path / "out").mkdir()
    for path in ("out/missing", "runs/a/b", "./runs", "my runs/a", "~/model", "runs/model.safetensors"):
        with pytest.raises(XtraError, match=rf"^No such file or folder: {path}\.$"):
            open_model(path)


def test_a_repository_needs_no_prefix(xtra, hub, tiny_name, tmp_path):
    xtra("export", tiny_name, "-o", tmp_path / "out", "--push", "me/model")
    assert open_model("me/model").provenance == {"copy_of": "hf-hub:me/model"}
    hub.refusal = 403, "GatedRepo"
    with pytest.raises(XtraError, match="is gated"):
        open_model("me/other")


def test_a_cut_download(hub, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # between the client's retries
    hub.files["config.json"], hub.cuts_downloads = b"{}", True
    with pytest.raises(XtraError, match="cut short"):
        open_model("hf-hub:me/model")


def test_a_card_says_that_the_shipped_factors_are_for_research(tmp_path):
    for i, name in enumerate(["xtra_vit_small_patch16", "xtra_vit_small_patch16.dinov2_v1"]):
        save_model(timm.create_model(name, **TINY), tmp_path / str(i))
        card = ModelCard.load(tmp_path / str(i) / "README.md").data
        assert (card.license, card.license_name) == ("other", "non-commercial-research")


def test_a_licence_that_the_hub_does_not_list_goes_by_name(tmp_path):
    save_model(tiny(pretrained_cfg_overlay={"license": "nvidia-open-model-license"}), tmp_path)
    card = ModelCard.load(tmp_path / "README.md").data
    assert (card.license, card.license_name) == ("other", "nvidia-open-model-license")
