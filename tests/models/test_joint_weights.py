"""These download DINOv2-small."""

import copy

import pytest
import timm
import torch
import torch.nn.functional as F
from helpers import PHOTOS, SMALL, tiny

from xtra_timm import PartPredictor, XtraError
from xtra_timm.export import save_model
from xtra_timm.io.pictures import load_picture
from xtra_timm.io.preprocess import Preprocess
from xtra_timm.parts import FitSettings, fit

NAME = f"{SMALL}_joint"


@pytest.fixture(scope="module")
def joint():
    return timm.create_model(NAME, pretrained=True).eval()


@pytest.fixture(scope="module")
def pixels(joint):
    preprocess = Preprocess.for_model(joint, 224)
    return torch.stack([preprocess.centre(load_picture(PHOTOS / name)) for name in ("astronaut.jpg", "cat.jpg")])


@torch.no_grad()
def test_features_and_parts_stay_near_the_one_way_models(joint, small, pixels):
    ours, theirs = joint.forward_factors(pixels), small.forward_factors(pixels)
    assert 0.95 < F.cosine_similarity(ours.patches, theirs.patches, dim=2).mean() < 0.9999
    assert F.cosine_similarity(ours.cls, theirs.cls).min() > 0.95
    labels = [PartPredictor(model, 224, "cpu")(PHOTOS / "astronaut.jpg").labels for model in (joint, small)]
    assert (labels[0] == labels[1]).mean() > 0.9


@torch.no_grad()
@pytest.mark.parametrize(("tag", "least", "most"), [("dinov2_v2", 0.02, 1), ("dinov2_v3", 1e-4, 0.02)])
def test_the_patches_read_what_the_factors_saw_as_the_model_card_says(pixels, tag, least, most):
    """Those of dinov2_v3 hardly do."""
    joint = timm.create_model(f"{NAME}.{tag}", pretrained=True).eval()

    def exchange(block, args, kwargs):
        kwargs["beside"].tokens[0] = kwargs["beside"].tokens[0].flip(0)

    own = joint.forward_factors(pixels).patches
    with joint.blocks[-1].register_forward_pre_hook(exchange, with_kwargs=True):
        other = joint.forward_factors(pixels).patches
    assert least < ((other - own).norm(dim=2) / own.norm(dim=2)).mean() < most


@torch.no_grad()
def test_the_bare_name_takes_the_head_and_read_out_of_either_checkpoint(joint, pixels):
    released = timm.create_model(f"{NAME}.dinov2_v2", pretrained=True).eval()
    for source, target in ((released, timm.create_model(NAME).eval()), (joint, copy.deepcopy(released))):
        target.load_state_dict(source.state_dict())
        torch.testing.assert_close(target.forward_factors(pixels[:1]), source.forward_factors(pixels[:1]))


def test_a_read_out_that_was_asked_for_stays():
    model = tiny(True, readout="stream")
    model.load_state_dict(tiny(True, specialists=2).state_dict())
    assert model.hierarchical and not model.readout.pooled


def test_arguments_that_the_weights_cannot_serve_are_refused():
    with pytest.raises(XtraError, match="stage_blocks"):
        timm.create_model(NAME, pretrained=True, stage_blocks=(4, 8))
    with pytest.raises(XtraError, match="stream_tokens=5"):
        tiny(stream_tokens=5)


@torch.no_grad()
def test_a_fit_changes_the_parts_and_not_the_features(pictures, tmp_path, capsys):
    source, x = tiny(True, init_values=1.0), torch.randn(2, 3, 32, 48)
    fitted = fit(pictures, source, FitSettings(size=64, steps=2))
    save_model(fitted, tmp_path / "m")
    loaded = timm.create_model(f"local-dir:{tmp_path / 'm'}", pretrained=True).eval()
    assert loaded.joint and [maps.shape[1] for maps in loaded.forward_levels(x)] == [32, 16, 8]
    torch.testing.assert_close(loaded.forward_features(x), source.forward_features(x))
    assert not torch.allclose(loaded.forward_factors(x).maps, source.forward_factors(x).maps)
    other = fit(pictures, source, FitSettings(factors=5, size=64, steps=2))
    assert other.level_sizes == [20, 10, 5] and "features will change" in capsys.readouterr().err


@torch.no_grad()
def test_they_export_and_find_parts_from_the_folder(xtra, joint, pixels, tmp_path):
    xtra("export", NAME, "-o", tmp_path / "m")
    loaded = timm.create_model(f"local-dir:{tmp_path / 'm'}", pretrained=True).eval()
    torch.testing.assert_close(loaded.forward_factors(pixels[:1]), joint.forward_factors(pixels[:1]))
    xtra("parts", PHOTOS / "cat.jpg", "-o", tmp_path / "out", "--model", tmp_path / "m", "--size", 64)
