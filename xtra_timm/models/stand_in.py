"""The small dinov2_v4 numbers its parts as the base one does, so `--fast` runs it in that one's place."""

import hashlib

import timm
import torch

from .pretrained import shipped_facts
from .xtra_vit import XtraVisionTransformer

SMALL, BASE = "xtra_vit_small_patch16.dinov2_v4", "xtra_vit_base_patch16.dinov2_v4"


def vectors_digest(model: XtraVisionTransformer) -> str:
    """Of the biases and gains, in half precision. Any training changes those, and they are quick to read."""
    vectors = [value for key, value in model.state_dict().items() if value.dim() == 1 and not key.startswith("head.")]
    return hashlib.sha256(torch.cat(vectors).half().cpu().numpy().tobytes()).hexdigest()


def stand_in_for(model: XtraVisionTransformer) -> XtraVisionTransformer | None:
    """None unless it is the shipped one-way base model, as it came."""
    taught = model.naming, model.vocabulary, model.landmarks
    if model.joint or model.in_chans != 3 or any(each is not None for each in taught):
        return None
    if vectors_digest(model) != shipped_facts(BASE).get("vectors_sha256"):
        return None
    return timm.create_model(SMALL, pretrained=True, weight_init="skip").eval()
