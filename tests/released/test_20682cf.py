"""The files of the first release open, with the numbers that it gave."""

import json
import shutil
from pathlib import Path

import numpy as np
import probes
import pytest
from earlier_runs import goes_on_in_a_new_run
import timm
import torch
from helpers import TIMM_REPO, correct_labels, needs_timm_scripts, python, write_image_folder
from PIL import Image

from xtra_timm import PartPredictor
from xtra_timm.downstream import load_run

RELEASE = Path(__file__).parent / "20682cf"
OUTPUTS = json.loads((RELEASE / "outputs.json").read_bytes())
NAME = "xtra_vit_small_patch16"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of the release's files, as the working directory."""
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "stored"))


def assert_same(outputs, name, tolerance=2e-4):
    assert outputs.keys() == OUTPUTS[name].keys()
    for key, values in outputs.items():
        assert values == pytest.approx(OUTPUTS[name][key], abs=tolerance), key


def test_model_names():
    assert set(OUTPUTS["models"]) <= set(timm.list_models(["xtra_*", "vct_*"], include_tags=True))


def test_json_results_keep_their_fields(stored, xtra, tmp_path):
    for name, words in probes.evaluations(tmp_path).items():
        assert set(OUTPUTS["json"][name]) <= set(probes.shape_of(json.loads(xtra(*words, "--json").out))), name


@pytest.mark.parametrize("tag", [name for name in OUTPUTS if name.startswith("xtra_vit")])
def test_a_tag_keeps_its_numbers(tag):
    x = timm.data.create_transform(112, crop_pct=1.0)(Image.open(RELEASE / "cat.png"))[None]
    assert_same(probes.xtra_outputs(timm.create_model(tag, pretrained=True), x), tag, 2e-3)


def test_vcts_tag_keeps_its_numbers():
    assert_same(probes.vct_outputs(timm.create_model("vct_tiny.shapes_v1", pretrained=True)), "vct_tiny.shapes_v1")


@pytest.mark.parametrize("folder", ["fitted", "exported"])
def test_a_model_folder(stored, xtra, folder):
    assert_same(probes.xtra_outputs(timm.create_model(f"local-dir:{folder}", pretrained=True)), folder)
    xtra("export", folder, "-o", "again")
    assert_same(probes.xtra_outputs(timm.create_model("local-dir:again", pretrained=True)), folder)


def test_a_state_dict_loads_into_the_bare_name():
    model = timm.create_model(NAME, num_classes=3, global_pool="factor", **probes.TINY)
    model.load_state_dict(torch.load(RELEASE / "state_dict.pt"))
    assert_same(probes.xtra_outputs(model), "one-way")


def test_whole_pickled_models():
    models = torch.load(RELEASE / "modules.pt", weights_only=False)
    assert_same(probes.vct_outputs(models.pop("vct")), "vct")
    for name, model in models.items():
        assert_same(probes.xtra_outputs(model), name)
        assert PartPredictor(model, 32)(RELEASE / "cat.png").labels.shape == (64, 96)
        model.load_state_dict(model.state_dict())
        model.train()(probes.pixels(32, 32)).sum().backward()


def test_a_vct_run_resumes_as_it_would_have(stored, xtra):
    done = xtra("vct", "train", "shapes", "-o", "vct", "--config", "vct.yaml", "--resume", "--steps", 9)
    assert "Resuming after epoch 1" in done.err
    assert probes.losses(Path("vct")) == pytest.approx(OUTPUTS["vct losses"], rel=2e-3)


def test_a_run_starts_a_new_one(stored, xtra, refused, pictures):
    goes_on_in_a_new_run(xtra, refused, pictures)


def test_a_run_exports_as_it_did(stored, xtra):
    xtra("export", "pretrain", "-o", "again")
    assert_same(probes.xtra_outputs(timm.create_model("local-dir:again", pretrained=True)), "exported")


def test_a_segmentation_run():
    logits = load_run(RELEASE / "segment")(probes.pixels(32, 32))
    assert logits.mean(dim=(0, 2, 3)).tolist() == pytest.approx(OUTPUTS["segment logits"], abs=1e-4)


def test_a_checkpoint_of_train_py(stored, xtra):
    model = timm.create_model(NAME, num_classes=2, checkpoint_path="train_py.pth.tar", **probes.TINY)
    assert_same(probes.xtra_outputs(model), "train.py")
    xtra("export", "train_py.pth.tar", "-o", "again")
    assert_same(probes.xtra_outputs(timm.create_model("local-dir:again", pretrained=True)), "train.py")


@needs_timm_scripts
def test_train_py_resumes_with_its_optimizer(stored):
    flags = f"--model {NAME} --num-classes 2 --img-size 32 -b 4 -j 1 --epochs 2 --opt adamw --layer-decay 0.7"
    flags += " --device cpu --output . --experiment more --resume train_py.pth.tar --device-modules xtra_timm"
    pairs = [f"{key}={value}" for key, value in probes.TINY.items()]
    data = write_image_folder(Path("classes"), 4)
    python(TIMM_REPO / "train.py", *flags.split(), "--data-dir", data, "--model-kwargs", *pairs)
    before, after = (torch.load(file, weights_only=False) for file in ("train_py.pth.tar", "more/last.pth.tar"))
    assert after["epoch"] == 1 and after["optimizer"]["state"][0]["step"] == 2 * before["optimizer"]["state"][0]["step"]
    assert torch.equal(after["state_dict"]["mixing.prototypes"], before["state_dict"]["mixing.prototypes"])


def test_results_of_xtra_parts(stored, xtra, pictures):
    """They stay as they are until their picture is named. The model still gives their arrays."""
    flags = ("-o", "parts", "--model", "local-dir:fitted", "--size", 32, "--arrays")
    assert "name them again: cat.png" in xtra("parts", pictures / "00.png", *flags).err
    assert all(Path("parts", each.name).read_bytes() == each.read_bytes() for each in RELEASE.glob("parts/cat.*"))
    assert "Kept" not in xtra("parts", "cat.png", *flags).err
    predictor, arrays = PartPredictor("local-dir:fitted", 32), np.load(RELEASE / "parts" / "cat.npz")
    assert np.array_equal(Image.open("parts/cat.labels.png"), predictor("cat.png").labels)
    out = predictor.model.forward_factors(predictor.encoder.pixels(Image.open("cat.png"))[None])
    assert arrays["maps"] == pytest.approx(out.maps[0].detach().numpy(), abs=1e-4)
    assert arrays["factors"] == pytest.approx(out.factors[0].detach().numpy(), abs=1e-4)


def test_a_corrected_label_file_is_kept(stored, xtra):
    corrected = correct_labels(Path("parts/cat.labels.png"))
    assert "Kept your" in xtra("parts", "cat.png", "-o", "parts", "--model", "fitted", "--size", 32).err
    assert Path("parts/cat.labels.png").read_bytes() == corrected and Path("parts/cat~new.labels.png").exists()
