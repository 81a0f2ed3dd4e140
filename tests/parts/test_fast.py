"""This downloads DINOv2-base."""

import numpy as np
import timm
from helpers import PHOTOS

from xtra_timm import PartPredictor
from xtra_timm.defaults import DEFAULT_MODEL
from xtra_timm.parts.encode import Encoder
from xtra_timm.teach.merging import with_naming


def test_fast_gives_the_base_models_parts():
    base = timm.create_model(DEFAULT_MODEL, pretrained=True).eval()
    expected, found = (
        np.concatenate([parts.labels.ravel() for parts in PartPredictor(base, 280, "cpu", fast=fast)(PHOTOS)])
        for fast in (False, True)
    )
    assert (found == expected).mean() > 0.8 and (found == expected)[expected > 0].mean() > 0.7


def test_a_taught_model_keeps_its_size(small):
    taught = with_naming(small, part_names=["background", "a"], exemplars=4, taught_size=320)
    assert Encoder(taught, 320, True, "fp32").preprocess.size == 320
