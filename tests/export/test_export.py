import argparse
import os
import threading

import onnxruntime
import pytest
import timm
import torch
from helpers import ROOT, TINY, figure, python, tiny, write_image_folder
from stand_in_hub import Hub

from xtra_timm.export import save_model
from xtra_timm.models.checkpoints import read_checkpoint

PUSH_AND_PULL = """
import sys, timm, torch
from xtra_timm.cli import main
from xtra_timm.models.loading import open_model
assert main(["export", sys.argv[1], "-o", sys.argv[2], "--push", "someone/parts", "--private"]) == 0
model = timm.create_model("hf-hub:someone/parts", pretrained=True).eval()
torch.testing.assert_close(open_model("someone/parts").model.state_dict(), model.state_dict())
torch.save(model(torch.linspace(-1, 1, 3072).reshape(1, 3, 32, 32)).detach(), sys.argv[3])
"""


def load(folder):
    return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()


def train_py_checkpoint(path, model, **args):
    """What timm's train.py stores of a run."""
    defaults = {"model": "xtra_vit_tiny_patch16", "model_kwargs": TINY, "num_classes": 3, "gp": "avg", "img_size": 32}
    torch.save({"epoch": 4, "args": argparse.Namespace(**defaults | args), "state_dict": model.state_dict()}, path)
    return path


def test_export_says_which_weights_it_took(xtra, recipe, pictures, tmp_path):
    xtra("pretrain", pictures, "-o", tmp_path / "run", "--config", recipe(ema_decay=0.9))
    checkpoint = read_checkpoint(tmp_path / "run" / "last.pth.tar")
    assert not torch.equal(checkpoint["state_dict"]["cls_token"], checkpoint["state_dict_ema"]["cls_token"])
    for flags, key, words in (
        ([], "state_dict", "raw weights (not the EMA"),
        (["--ema"], "state_dict_ema", "EMA weights"),
    ):
        assert words in xtra("export", tmp_path / "run", "-o", tmp_path / key, *flags).err
        assert words in (tmp_path / key / "README.md").read_text()
        torch.testing.assert_close(load(tmp_path / key).state_dict(), checkpoint[key], atol=0, rtol=0)


def test_local_dir_and_the_hub_give_back_the_trained_model(tmp_path):
    model, hub = tiny(num_classes=3, global_pool="avg"), Hub()
    checkpoint = train_py_checkpoint(tmp_path / "last.pth.tar", model, mean=[0.1, 0.2, 0.3])
    env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_CACHE": str(tmp_path / "hf" / "hub")}
    env |= {"HF_TOKEN": "hf_test", "HF_HUB_DISABLE_XET": "1", "HF_HUB_OFFLINE": "0", "NO_PROXY": "127.0.0.1"}
    threading.Thread(target=hub.serve_forever, daemon=True).start()
    try:
        python("-c", PUSH_AND_PULL, checkpoint, tmp_path / "model", tmp_path / "logits.pt", env=env)
    finally:
        hub.shutdown()
    assert set(hub.files) == {"README.md", "config.json", "model.safetensors"} and "private" in str(hub.created)
    assert b"hf-hub:someone/parts" in hub.files["README.md"]
    x, local = torch.linspace(-1, 1, 3072).reshape(1, 3, 32, 32), load(tmp_path / "model")
    assert torch.equal(local(x), model(x)) and torch.equal(torch.load(tmp_path / "logits.pt"), model(x))
    data = timm.data.resolve_model_data_config(local)
    assert tuple(data["mean"]) == (0.1, 0.2, 0.3) and tuple(data["input_size"]) == (3, 32, 32)


class _Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_bad_checkpoints(refused, tmp_path):
    def fails(path, *flags):
        return refused("export", path, "-o", tmp_path / "out", *flags)

    path, model = tmp_path / "a.pth.tar", tiny(num_classes=3)
    assert "No such checkpoint" in fails(path)
    assert "neither a run nor a model" in fails(tmp_path)
    assert "no EMA weights" in fails(train_py_checkpoint(path, model), "--ema")
    assert "another model" in fails(train_py_checkpoint(path, model, num_classes=7))
    assert "joint attention" in fails(train_py_checkpoint(path, tiny(True, num_classes=3)))
    assert "newer xtra-timm" in fails(train_py_checkpoint(path, model, xtra={"format": 99}))
    path.write_bytes(path.read_bytes()[:5000])
    assert "damaged" in fails(path)
    assert "could run code" in fails(train_py_checkpoint(path, model, payload=_Payload(tmp_path / "ran")))
    assert not (tmp_path / "ran").exists() and not (tmp_path / "out").exists()


@torch.no_grad()
def test_onnx_matches_at_other_sizes(xtra, tmp_path):
    model = tiny(num_classes=3, init_values=1.0, specialists=2)
    save_model(model, tmp_path / "model")
    xtra("export", tmp_path / "model", "-o", tmp_path / "out", "--onnx")
    assert os.fsencode(ROOT) not in (tmp_path / "out" / "model.onnx").read_bytes()
    session = onnxruntime.InferenceSession(tmp_path / "out" / "model.onnx", providers=["CPUExecutionProvider"])
    for shape in ((1, 3, 96, 160), (3, 3, 224, 64)):
        x = torch.randn(shape)
        outputs = session.run(
            ["cls", "patches", "factors", "maps", "logits", "maps_32", "maps_16"], {"pixels": x.numpy()}
        )
        for ours, theirs in zip([*model.forward_factors(x)[:4], model(x), *model.forward_levels(x)], outputs):
            assert theirs == pytest.approx(ours.numpy(), abs=1e-3)
    with pytest.raises(Exception, match="Reshape"):  # and not a silent crop
        session.run(["maps"], {"pixels": torch.randn(1, 3, 96, 110).numpy()})


def test_an_empty_folder_is_filled_in_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(tiny(), ".")
    assert sorted(os.listdir()) == [".xtra-manifest", "README.md", "config.json", "model.safetensors"]


@torch.no_grad()
@pytest.mark.parametrize("classes", [0, 3])
def test_transformers_opens_the_folder(tmp_path, classes):
    import transformers

    model, picture = tiny(num_classes=classes, img_size=32), figure(0)[0]
    save_model(model, tmp_path)
    x = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(picture)[None]
    features = model.forward_head(model.forward_features(x), pre_logits=True)
    torch.testing.assert_close(transformers.AutoModel.from_pretrained(tmp_path)(x).pooler_output, features)
    if classes:
        best = transformers.pipeline("image-classification", str(tmp_path), device="cpu")(picture)[0]
        assert best["score"] == pytest.approx(float(model(x).softmax(dim=1).max()), abs=1e-5)
    else:
        pooled = transformers.pipeline("image-feature-extraction", str(tmp_path), device="cpu")(picture, pool=True)
        torch.testing.assert_close(torch.tensor(pooled), features)


def test_export_keeps_the_class_names_of_a_run(xtra, tmp_path):
    model, data = tiny(num_classes=2, global_pool="avg"), write_image_folder(tmp_path / "data", 1)
    xtra(
        "export",
        train_py_checkpoint(tmp_path / "a.pth.tar", model, num_classes=2, data_dir=str(data)),
        "-o",
        tmp_path / "m",
    )
    assert load(tmp_path / "m").pretrained_cfg["label_names"] == ["negative", "plain"]
