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
    metadata: dict[str, Any]  # for the graph


def _run_xtra(model: Any, pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
    # The graph's sides are multiples of the patch. This reshape makes any other an error, and not a silent crop.
    patch_h, patch_w = model.patch_embed.patch_size
    cells = pixels.unflatten(3, (-1, patch_w)).unflatten(2, (-1, patch_h)).transpose(3, 4).contiguous()
    features, out, tree = model.forward_all(cells.transpose(3, 4).flatten(4, 5).flatten(2, 3))
    return features, [out.cls, out.patches, out.factors, out.maps, *tree.maps[:-1]]


def _run_vct(model: Any, pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
    concepts = model.encode(pixels)
    return concepts, [concepts, model.decode(concepts)]


def _class_names(model: Any) -> dict[str, Any]:
    return {"label_names": model.pretrained_cfg.get("label_names") if model.num_classes else None}


def _xtra(model: Any) -> Profile:
    attention = "joint" if model.joint else "one-way"
    patch_h, patch_w = model.patch_embed.patch_size
    return Profile(
        topic="part-discovery",
        summary=f"A vision transformer with {model.num_factors} factor tokens and {attention} attention",
        example='parts = xtra_timm.PartPredictor(model)("photo.jpg")',
        output_names=["cls", "patches", "factors", "maps", *(f"maps_{count}" for count in model.level_sizes[:-1])],
        run=_run_xtra,
        size=(5 * patch_h, 7 * patch_w),
        size_step=(patch_h, patch_w),
        metadata={"part_names": model.part_names, "part_values": model.part_values, **_class_names(model)},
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
        metadata=_class_names(model),
    )


def profile_of(model: Any) -> Profile:
    describe = {Family.XTRA: _xtra, Family.VCT: _vct}.get(family_of(model))
    if describe is None:
        raise XtraError(f"A {type(model).__name__} has neither factor nor concept tokens. See add_factor_tokens.")
    return describe(model)
