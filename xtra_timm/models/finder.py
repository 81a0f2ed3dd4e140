"""The shipped object finders and vocabularies, and the point in the backbone that a finder reads.

Two blocks before its end, DINOv2 still tells twins apart. Its last blocks make them alike.
"""

import json

import torch
import torch.nn.functional as F
from torch import Tensor

from ..layers.objects import ObjectFinder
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
    """None unless the model is a shipped one, or was made from one."""
    if not has_shipped_terms(model) or model.embed_dim not in FINDERS or len(model.blocks) != 12:
        return None
    if model.cls_token is None:
        return None
    with torch.random.fork_rng(devices=[]):
        finder = ObjectFinder(model.embed_dim)
    finder.load_state_dict(load_factor_file(FINDERS[model.embed_dim]))
    finder.to(model.cls_token.device).eval().requires_grad_(False)
    likeness = F.cosine_similarity(finder.class_token, model.cls_token.flatten().float(), dim=0)
    return finder if likeness > SAME_BACKBONE else None


def vocabulary_for(model: XtraVisionTransformer) -> Vocabulary | None:
    """Its own, or else the shipped one. None if its parts are a user's, or if it has no finder."""
    if model.vocabulary is not None or model.part_names is not None or finder_for(model) is None:
        return model.vocabulary
    name = VOCABULARIES[model.embed_dim]
    vocabulary = Vocabulary(model.embed_dim, **json.loads(shipped_facts(name)["vocabulary"]))
    vocabulary.load_state_dict(load_factor_file(name))
    return vocabulary.to(model.factor_token.device)


def tap_block(model: XtraVisionTransformer) -> int:
    return max(1, len(model.blocks) - 2)


def forward_tapped(model: XtraVisionTransformer, pixels: Tensor) -> list[Tensor]:
    """What `forward_backbone` gives, and then the sequence `[B, lead + N, D]` that enters `tap_block`."""
    grid = model._patchify(pixels)
    taps, depth = [tap_block(model) - 1], len(model.blocks)
    tokens, stream, _, (hidden,) = model._run_blocks(model._embed(grid, True), True, taps, depth)
    tokens = model.norm(tokens)
    return [model._summary(tokens), model._patch_grid(tokens, grid), stream, hidden]


def resume_tapped(model: XtraVisionTransformer, hidden: Tensor) -> list[Tensor]:
    """What `forward_backbone` gives, from some of that sequence's tokens. The patches come as one row."""
    tokens, stream, _, _ = model._run_blocks(hidden, True, [-1], len(model.blocks), tap_block(model))
    tokens = model.norm(tokens)
    return [model._summary(tokens), tokens[:, None, model.num_lead_tokens :], stream]
