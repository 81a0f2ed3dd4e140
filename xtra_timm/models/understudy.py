"""DINOv2-small, with an adapter that predicts what the base model's blocks would give.

Every head on the frozen base model reads those features, so one adapter serves shipped, fitted and named models alike,
and their parts keep their numbers.
"""

import hashlib
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .finder import has_shipped_terms
from .fingerprint import backbone_state
from .pretrained import load_factor_file, shipped_facts
from .xtra_vit import XtraVisionTransformer

NAME = "understudy.dinov2_v1"
SMALL, BASE = "xtra_vit_small_patch16.dinov2_v2", "xtra_vit_base_patch16.dinov2_v2"


class Adapter(nn.Module):
    """From one model's CLS, patches and factor tokens to a wider model's."""

    def __init__(self, narrow: int = 384, wide: int = 768, hidden: int = 1024, tokens: int = 32) -> None:
        super().__init__()
        self.linear = nn.Linear(narrow, wide)
        self.fc1, self.context = nn.Linear(narrow, hidden), nn.Linear(narrow, hidden, bias=False)
        self.fc2 = nn.Linear(hidden, wide)
        self.cls, self.stream = nn.Linear(3 * narrow, wide), nn.Linear(3 * narrow, wide, bias=False)
        self.tokens = nn.Parameter(torch.zeros(tokens, wide))

    @staticmethod
    def summary(cls: Tensor, patches: Tensor, stream: Tensor) -> Tensor:
        """`[B, 3 * D]`."""
        return torch.cat([cls, patches.mean(dim=(1, 2)), F.layer_norm(stream, stream.shape[2:]).mean(dim=1)], dim=1)

    def patches(self, cls: Tensor, patches: Tensor) -> Tensor:
        """`[B, h, w, wide]`, from CLS `[B, narrow]` and the patches `[B, h, w, narrow]`."""
        return self.linear(patches) + self.fc2(F.gelu(self.fc1(patches) + self.context(cls)[:, None, None]))

    def factor_tokens(self, summary: Tensor) -> Tensor:
        """The router reads only the tokens' mean, so all the tokens move by one vector."""
        return self.tokens + self.stream(summary)[:, None]

    def forward(self, cls: Tensor, patches: Tensor, stream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        summary = self.summary(cls, patches, stream)
        return self.cls(summary), self.patches(cls, patches), self.factor_tokens(summary)


class Understudy:
    """Stands in for one model's blocks."""

    def __init__(self, model: XtraVisionTransformer) -> None:
        device = model.factor_token.device
        self.vit: Any = timm.create_model(SMALL, pretrained=True, weight_init="skip").to(device).eval()
        self.adapter = Adapter().to(device).eval()
        self.adapter.load_state_dict(load_factor_file(NAME))
        self.tokens = model.factor_token.shape[1] if model.hierarchical else model.factor_schedule[-1]
        self.routes = has_router(model)

    def translate(self, cls: Tensor, patches: Tensor, stream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The model's `forward_backbone`, as predicted from that of `vit`."""
        cls, patches, stream = self.adapter(cls, patches, stream)
        return cls, patches, stream if self.routes else stream.new_zeros(len(stream), self.tokens, stream.shape[2])


def has_router(model: XtraVisionTransformer) -> bool:
    """Whether what the factor tokens read can change the maps."""
    return model.hierarchical and len(model.mixing.prototypes) > 1


def blocks_digest(model: XtraVisionTransformer) -> str:
    """Of the backbone's weights, but for the patch kernel, whose resizing rounds differently on each machine."""
    digest = hashlib.sha256()
    for name, tensor in backbone_state(model).items():
        if name != "patch_embed.proj.weight":
            digest.update(tensor.detach().cpu().float().contiguous().numpy().data)
    return digest.hexdigest()


def understudy_for(model: XtraVisionTransformer) -> Understudy | None:
    """None unless the model is one-way, has stored tokens, pools its factors, and has the frozen base backbone."""
    facts = shipped_facts(NAME)
    if (
        not has_shipped_terms(model)
        or model.joint
        or model.unmixing
        or not model.readout.pooled
        or model.embed_dim != facts["width"]
        or model.in_chans != 3
    ):
        return None
    if has_router(model) and not torch.equal(model.factor_token.cpu(), load_factor_file(BASE)["factor_token"]):
        return None
    return Understudy(model) if blocks_digest(model) == facts["blocks_sha256"] else None
