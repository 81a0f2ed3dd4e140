"""The shipped object finders and vocabularies, which go with the shipped models and those made from them."""

import json

import torch
import torch.nn.functional as F

from ..layers.finder import ObjectFinder
from ..layers.vocabulary import Vocabulary
from .pretrained import load_factor_file, shipped_facts
from .stored import NON_COMMERCIAL
from .xtra_vit import XtraVisionTransformer

FINDERS = {384: "finder_small.dinov2_v1", 768: "finder_base.dinov2_v1"}  # by the backbone's width
VOCABULARIES = {384: "names_small.dinov2_v1", 768: "names_base.dinov2_v1"}
SAME_BACKBONE = 0.9  # the cosine between class tokens. Fine-tuning leaves it far higher


def has_shipped_terms(model: XtraVisionTransformer) -> bool:
    """Whether it was made from our weights. No other model may be given any, as they would bring their terms along."""
    return getattr(model, "pretrained_cfg", {}).get("license") == NON_COMMERCIAL


def finder_for(model: XtraVisionTransformer) -> ObjectFinder | None:
    """On the CPU. None unless the model is a shipped one, or was made from one."""
    if not has_shipped_terms(model) or model.embed_dim not in FINDERS or len(model.blocks) != 12:
        return None
    if model.cls_token is None:
        return None
    with torch.random.fork_rng(devices=[]):
        finder = ObjectFinder(model.embed_dim)
    finder.load_state_dict(load_factor_file(FINDERS[model.embed_dim]))
    finder.eval().requires_grad_(False)
    likeness = F.cosine_similarity(finder.class_token, model.cls_token.flatten().float().cpu(), dim=0)
    return finder if likeness > SAME_BACKBONE else None


def vocabulary_for(model: XtraVisionTransformer) -> Vocabulary | None:
    """Its own, or else the shipped one. None if its parts are a user's, or if it has no finder."""
    if model.vocabulary is not None or model.part_names is not None or finder_for(model) is None:
        return model.vocabulary
    name = VOCABULARIES[model.embed_dim]
    vocabulary = Vocabulary(model.embed_dim, **json.loads(shipped_facts(name)["vocabulary"]))
    vocabulary.load_state_dict(load_factor_file(name))
    return vocabulary
