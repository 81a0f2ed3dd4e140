"""These download DINOv2-small and DINOv2-base."""

import copy

import pytest
import timm
import torch
from helpers import PHOTOS
from PIL import Image

from xtra_timm import PartPredictor
from xtra_timm.models.loading import DEFAULT_MODEL
from xtra_timm.models.understudy import understudy_for
from xtra_timm.parts.encode import Encoder
from xtra_timm.parts.named.merging import name_factors, with_naming

PHOTO = Image.open(PHOTOS / "astronaut.jpg")


@pytest.fixture(scope="module")
def base():
    return timm.create_model(DEFAULT_MODEL, pretrained=True).eval()


def test_fast_gives_the_base_models_parts_without_running_its_blocks(base):
    expected, _, _ = parts = PartPredictor(base, 280, "cpu")(PHOTO)
    person = parts.objects[0].mask
    with base.blocks[0].register_forward_pre_hook(lambda *_: pytest.fail("the base model ran")):
        predictor = PartPredictor(base, 280, "cpu", fast=True)
        found = predictor(PHOTO).labels
    assert predictor.encoder.understudy is not None
    assert (found == expected).mean() > 0.8 and (found == expected)[person].mean() > 0.7

    face = int(expected[120, 225])
    named = PartPredictor(name_factors(base, {"face": [face]}), 280, "cpu", fast=True)
    assert named.encoder.understudy is not None and (named(PHOTO).mask("face") == (found == face)).all()


def test_a_taught_model_keeps_its_backbone_and_its_size(base):
    taught = with_naming(base, part_names=["background", "a"], exemplars=4, taught_size=320)
    encoder = Encoder(taught, 320, True, "fp32")
    assert encoder.understudy is None and encoder.preprocess.size == 320


@pytest.mark.parametrize("changed", ["blocks.11.mlp.fc2.bias", "patch_embed.proj.bias", "factor_token"])
def test_it_stands_in_only_for_the_weights_that_it_learnt_from(base, changed):
    parameter = base.get_parameter(changed)
    other = copy.deepcopy(base, {id(p): p for p in base.parameters() if p is not parameter})
    with torch.no_grad():
        other.get_parameter(changed).add_(1e-3)
    assert understudy_for(other) is None
