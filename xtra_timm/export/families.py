"""All that export needs to know of a model's family: what its card says, and what its graph gives."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from ..errors import XtraError
from ..models.loading import Family, family_of


class Profile(NamedTuple):
    topic: str
    summary: str
    example: str
    output_names: list[str]
    run: Callable[[Any, Tensor], tuple[Tensor, list[Tensor]]]  # the features for the head, and the named outputs
    size: tuple[int, int]  # of an input that it takes
    size_step: tuple[int, int] | None  # any multiples of these are taken too


def _run_xtra(model: Any, pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
    features, out = model.forward_both(pixels)
    return features, [out.cls, out.patches, out.factors, out.maps]


def _run_vct(model: Any, pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
    concepts = model.encode(pixels)
    return concepts, [concepts, model.decode(concepts)]


def _xtra(model: Any) -> Profile:
    attention = "joint" if model.joint else "one-way"
    patch_h, patch_w = model.patch_embed.patch_size
    return Profile(
        topic="part-discovery",
        summary=f"A vision transformer with {model.num_factors} factor tokens and {attention} attention",
        example='parts = xtra_timm.PartPredictor(model)("photo.jpg")',
        output_names=["cls", "patches", "factors", "maps"],
        run=_run_xtra,
        size=(5 * patch_h, 7 * patch_w),
        size_step=(patch_h, patch_w),
    )


def _vct(model: Any) -> Profile:
    height, width = model.img_size
    return Profile(
        topic="disentanglement",
        summary=f"A VCT model with {model.num_concepts} concept tokens",
        example=f"concepts = model.encode(pixels)  # [B, {model.in_chans}, {height}, {width}]",
        output_names=["concepts", "reconstruction"],
        run=_run_vct,
        size=(height, width),
        size_step=None,
    )


def profile_of(model: Any) -> Profile:
    describe = {Family.XTRA: _xtra, Family.VCT: _vct}.get(family_of(model))
    if describe is None:
        raise XtraError(f"A {type(model).__name__} has neither factor nor concept tokens. See add_factor_tokens.")
    return describe(model)
