"""These download DINOv2-small."""

import hashlib
import json
import shutil
from pathlib import Path

import huggingface_hub.constants
import pytest
import safetensors.torch
import timm
import torch
import torch.nn.functional as F
import transformers
from helpers import PHOTOS, ROOT, SMALL
from PIL import ImageOps

from xtra_timm import PartPredictor, XtraError
from xtra_timm.evaluation import evaluate_factors
from xtra_timm.io.pictures import load_picture
from xtra_timm.io.preprocess import Preprocess
from xtra_timm.models import dinov2, pretrained
from xtra_timm.models.finder import FINDERS, VOCABULARIES
from xtra_timm.models.loading import open_model
from xtra_timm.models.xtra_vit import is_factor_key
from xtra_timm.vct.synthetic import draw_shapes

REPO = "facebook/dinov2-small"
FILES = sorted(PHOTOS.glob("*.jpg"))
RELEASED = json.loads((Path(__file__).parent / "released_outputs.json").read_text())


def crops(model, size):
    return torch.stack([Preprocess.for_model(model, size).centre(load_picture(file)) for file in FILES])


@torch.no_grad()
def test_features_are_dinov2s(small):
    theirs = transformers.AutoModel.from_pretrained(REPO, revision=dinov2.REVISIONS[REPO])
    patch14 = timm.create_model("xtra_vit_small_patch14", pretrained=True).eval()
    x = crops(patch14, 196)
    expected = theirs(x).last_hidden_state
    torch.testing.assert_close(patch14.forward_features(x), expected, atol=2e-3, rtol=0)
    assert F.cosine_similarity(small(crops(small, 224)), expected[:, 0]).mean() > 0.98


@pytest.mark.parametrize(
    "args",
    [
        {"hidden_size": 48, "use_swiglu_ffn": True, "num_register_tokens": 0},
        {"hidden_size": 32, "num_register_tokens": 4},
    ],
)
@torch.no_grad()
def test_any_dinov2_repository_loads(args, tmp_path):
    kind = "Dinov2WithRegisters" if args["num_register_tokens"] else "Dinov2"
    config = getattr(transformers, f"{kind}Config")(num_hidden_layers=3, num_attention_heads=2, image_size=70, **args)
    config.patch_size = 14
    theirs = getattr(transformers, f"{kind}Model")(config).eval()
    for parameter in theirs.parameters():
        parameter.add_(0.05 * torch.randn_like(parameter))
    theirs.save_pretrained(tmp_path / "repo")
    x = torch.randn(2, 3, 42, 56)
    torch.testing.assert_close(open_model(str(tmp_path / "repo")).model(x), theirs(x).pooler_output, atol=1e-4, rtol=0)


def test_every_shipped_file_is_whole():
    entries = json.loads((ROOT / "weights" / "manifest.json").read_text())["files"]
    names = {name for entry in entries.values() for name in entry["models"]}
    helpers = *FINDERS.values(), *VOCABULARIES.values()
    assert names == {*timm.list_pretrained(["xtra*", "vct_*"]), *helpers}
    for filename, entry in entries.items():
        content = (ROOT / "weights" / filename).read_bytes()
        assert hashlib.sha256(content).hexdigest() == entry["sha256"] and len(content) < 25e6
        for name in entry["models"] if "specialists" in entry or "fit_flags" in entry else ():
            model = timm.create_model(name, device="meta")
            assert model.pretrained_cfg["hf_hub_id"] == entry["backbone"]
            expected = {key: value.shape for key, value in model.state_dict().items() if is_factor_key(key)}
            stored = pretrained.load_factor_file(name)
            assert {key: value.shape for key, value in stored.items() if is_factor_key(key)} == expected


@pytest.mark.parametrize("tag", ["dinov2_v1", "dinov2_v2"])
def test_released_weights_give_their_stored_outputs(tag):
    stored = RELEASED[f"{SMALL}.{tag}"]
    parts = PartPredictor(f"{SMALL}.{tag}", 224, "cpu")(PHOTOS / "astronaut.jpg")
    assert parts.maps.mean(axis=(1, 2)) == pytest.approx(stored["mean_maps"], abs=3e-3)
    assert parts.factors[0, :8] == pytest.approx(stored["first_factor"], abs=3e-3)


@pytest.mark.parametrize(("factor", "token"), [(0, 6), (1, 9), (2, 7)], ids=["floor", "wall", "object"])
@pytest.mark.parametrize("name", ["vct_tiny.shapes_v1", "vct_tiny.shapes_v2"])
@torch.no_grad()
def test_released_concepts_swap_one_colour(name, factor, token):
    model = timm.create_model(name, pretrained=True).eval()
    factors = torch.tensor([[0, 3, 6, 7, 0, 2], [5, 8, 1, 7, 0, 2], [0, 3, 6, 7, 0, 2]])
    factors[2, factor] = factors[1, factor]
    source, target, expected = (2 * draw_shapes(factors, 32) - 1).split(1)
    stored = RELEASED[name]["concept_means"]
    assert model.encode(source)[0].mean(dim=1).tolist() == pytest.approx(stored, abs=1e-3)
    assert F.l1_loss(model.swap(source, target, token), expected) < 0.3 * F.l1_loss(source, expected)


def test_a_part_keeps_its_factor_in_another_view(small):
    photo, predict = load_picture(PHOTOS / "astronaut.jpg"), PartPredictor(small, 224, "cpu")
    whole, nearer = predict(photo).labels, predict(ImageOps.mirror(photo.crop((40, 0, 400, 400)))).labels[:, ::-1]
    face, suit, wall = whole[120, 225], whole[330, 130], whole[30, 480]
    assert wall == 0 and len({face, suit, wall}) == 3 and (nearer[120, 185], nearer[330, 90]) == (face, suit)


def test_with_the_first_tag_a_head_is_one_factor_in_a_person_and_a_cat():
    astronaut, cat = PartPredictor(f"{SMALL}.dinov2_v1", 224, "cpu")([PHOTOS / "astronaut.jpg", PHOTOS / "cat.jpg"])
    face, suit, wall = astronaut.labels[120, 225], astronaut.labels[330, 130], astronaut.labels[30, 480]
    assert wall == 0 and len({face, suit, wall}) == 3
    assert cat.labels[130, 240] == face


def test_shipped_tokens_belong_to_their_maps(small):
    scores = evaluate_factors(small, FILES, device="cpu")
    assert scores["token_match"] > 5 * 100 / 8  # five times what chance gives


def test_pooled_tokens_are_orthogonal_too():
    scores = evaluate_factors(f"{SMALL}.dinov2_v3", FILES, device="cpu")
    assert scores["orthogonality"] <= 0.4 and scores["residual_ratio"] <= 0.9 and scores["token_match"] > 80


def test_heads_channels_and_features_adapt(small):
    model = timm.create_model(SMALL, pretrained=True, in_chans=1, num_classes=5, global_pool="avg")
    assert model(torch.randn(1, 1, 32, 32)).shape == (1, 5)
    for key, value in small.state_dict().items():
        assert key == "patch_embed.proj.weight" or torch.equal(model.state_dict()[key], value)
    features = timm.create_model(SMALL, pretrained=True, features_only=True)
    assert [f.shape for f in features(torch.randn(1, 3, 32, 48))] == [(1, 384, 2, 3)] * 3


def test_no_tensor_stays_random_in_silence(tmp_path):
    safetensors.torch.save_file({"cls_token": torch.zeros(1, 1, 384)}, tmp_path / "junk.safetensors")
    with pytest.raises(XtraError, match="lacks"):
        overlay = {"file": str(tmp_path / "junk.safetensors")}
        timm.create_model(SMALL, pretrained=True, num_classes=3, pretrained_cfg_overlay=overlay)
    with pytest.raises(XtraError, match="xtra fit"):
        timm.create_model(SMALL, pretrained=True, num_classes=3, num_factors=12)


def test_a_damaged_factor_file_is_refused(tmp_path, monkeypatch):
    shutil.copy(ROOT / "weights" / "manifest.json", tmp_path)
    (tmp_path / "xtra_vit_small.dinov2_v1.safetensors").write_bytes(b"damaged")
    monkeypatch.setattr(pretrained, "weights_folder", lambda: tmp_path)
    with pytest.raises(XtraError, match="damaged"):
        pretrained.load_factor_file(f"{SMALL}.dinov2_v1")


def test_offline_the_message_says_what_to_do_and_that_works(small, tmp_path, monkeypatch):
    download = dinov2.fetch(REPO, dinov2.FILENAME)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(XtraError, match=f"Download https://huggingface.co/{REPO}/resolve/") as caught:
        timm.create_model(SMALL, pretrained=True, cache_dir=tmp_path)
    place = Path(str(caught.value).split("save it as ")[1])
    place.parent.mkdir(parents=True)
    place.write_bytes(b"half a download")
    with pytest.raises(XtraError, match="damaged"):
        timm.create_model(SMALL, pretrained=True, cache_dir=tmp_path)
    shutil.copyfile(download, place)
    assert torch.equal(timm.create_model(SMALL, pretrained=True, cache_dir=tmp_path).pos_embed, small.pos_embed)
