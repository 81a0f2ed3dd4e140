"""Fitting a model with specialists: a tree of parts for all the pictures, and then one for each kind among them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...io.progress import progress, say
from ...layers.mixing import MixingHead, smoothed
from ...layers.specialists import OBJECT_GAIN
from ...models.features import ContextCache, FeatureCache
from ...models.heads import set_head
from ...models.xtra_vit import XtraVisionTransformer
from .agreement import agree, coded
from .choices import fit_router, fit_stages
from .foreground import above_gap, above_zero, fit_foreground, fit_sharpness
from .grids import Grids
from .kinds import Kinds, find_kinds
from .parts import between_weight, find_prototypes, object_moments, sample_codes, set_codes, view_covariance
from .settings import FitSettings
from .tree import PartTree, best_order, grow_tree, numbered_like

MIN_CODE_DIM = 32
MAX_TREE_PICTURES = 600  # more change a tree little
MIN_TREE_PICTURES = 40
SPECIALIST_STARTS = 12
SPECIALIST_POINTS = 8000
SPOTS = 100  # of each object are looked at
KEPT_SPOTS = 70
SURELY_OBJECT = 0.15
# Given some pictures: a probe [D + 1] for their objects if those fill the frame, and otherwise None.
FrameCheck = Callable[[Sequence[Path]], Tensor | None]


class Specialist(NamedTuple):
    probe: Tensor  # [D + 1], for the object
    encoder: Tensor  # [C, D + 1], from a patch to its code
    tree: PartTree
    codes: Tensor  # of a sample of its objects' patches

    def tokens(self) -> Tensor:
        """`[M, D + 1]`, as `SpecialistHead` holds them."""
        return torch.cat([OBJECT_GAIN * self.probe[None], self.tree.tokens(self.codes) @ self.encoder])


def _linear(head: MixingHead) -> tuple[Tensor, Tensor]:
    """A head's probe and encoder."""
    weights = torch.cat([head.proj.weight, head.proj.bias[:, None]], dim=1).cpu()
    return weights[0], weights[1:]


def _smoothed_spots(head: MixingHead, grid: Tensor) -> Tensor:
    """`[KEPT_SPOTS, D]`: some of the object's patches, averaged as the maps average them.

    Those with the shortest codes are left out: rims, perches and held things would get parts of their own.
    """
    unit = grid.flatten(0, 1)[None]
    patches = smoothed(unit, unit, head.log_sharpness.exp(), grid.shape[0], grid.shape[1])[0].flatten(1).T
    objectness = patches @ head.proj.weight[0] + head.proj.bias[0]
    inside = patches[(objectness > SURELY_OBJECT) | (objectness == objectness.max())]
    spots = inside[torch.randperm(max(len(inside), SPOTS))[:SPOTS] % len(inside)]
    return spots[head.proj(spots)[:, 1:].norm(dim=1).topk(KEPT_SPOTS).indices]


def _trees_by_kind(
    general: Specialist, linears: Sequence[tuple[Tensor, Tensor]], spots: Tensor, kinds: Kinds, seed: int
) -> list[Specialist]:
    """Coarse parts for each kind, numbered like the general ones; then agreement; then the finer parts under them."""
    coarse, *finer = (len(prototypes) for prototypes in general.tree.prototypes)
    samples, wanted, prototypes = [], [], []
    for kind, (_, encoder) in enumerate(linears):
        own = spots[kinds.members(kind, MIN_TREE_PICTURES)].flatten(0, 1)
        own = own[torch.randperm(len(own))[:SPECIALIST_POINTS]]
        samples.append(coded(own, encoder))
        wanted.append(general.tree.labels(coded(own, general.encoder)))
        unit = F.normalize(samples[-1], dim=1)  # all count alike, as the spots already lack the short codes
        found = find_prototypes(unit, torch.zeros(len(own)), coarse, seed, SPECIALIST_STARTS)
        prototypes.append(found[best_order(wanted[-1][0], (samples[-1] @ found.T).argmax(dim=1), coarse)])
    agreed = agree(spots, kinds, [encoder for _, encoder in linears], prototypes, MIN_TREE_PICTURES)
    return [
        Specialist(*linear, numbered_like(grow_tree(codes, top, finer), codes, labels), codes)
        for linear, codes, top, labels in zip(linears, samples, agreed, wanted)
    ]


def fit_specialists(
    model: XtraVisionTransformer,
    grids: Grids,
    views: FeatureCache,
    paths: Sequence[Path],
    settings: FitSettings,
    filling: FrameCheck,
) -> tuple[list[Specialist], Tensor]:
    """The specialists, and which of them each picture belongs to. This also sets the model's sharpness."""
    some = paths[:MAX_TREE_PICTURES]
    head = MixingHead(model.embed_dim, max(model.num_factors, MIN_CODE_DIM // 2)).to(model.factor_token.device)
    fit_sharpness(head.requires_grad_(False), grids, some)
    model.mixing.log_sharpness.copy_(head.log_sharpness)
    known = filling(some)
    probe = fit_foreground(head, grids, some) if known is None else fit_foreground(head, grids, some, known, above_zero)
    kinds = find_kinds(head, grids, paths, settings.model_args.get("specialists"), settings.seed)

    within, between, places = object_moments(head, grids, some)
    if known is not None:  # each part then keeps to its place in the frame, so what varies with the place is wanted
        places = torch.zeros_like(places)
    view_changes = view_covariance(head, grids, views, paths[: settings.view_pictures])
    set_codes(head, within, between, view_changes, places, between_weight(len(some), model.num_factors))
    codes, heights = sample_codes(head, grids, some)
    coarse, *finer = (count - 1 for count in reversed(model.factor_schedule))
    tree = grow_tree(codes, find_prototypes(codes, heights, coarse, settings.seed), finer)
    general = Specialist(*_linear(head), tree, codes)
    if kinds.number == 1:
        return [general], kinds.labels

    say(f"The pictures show {kinds.number} kinds of object.")
    linears, spots = [], torch.empty(len(paths), KEPT_SPOTS, model.embed_dim, dtype=torch.half)
    for kind in progress(range(kinds.number), "Specialists"):
        members = [paths[i] for i in kinds.members(kind, MIN_TREE_PICTURES)[:MAX_TREE_PICTURES]]
        known = filling(members)
        fit_foreground(head, grids, members, *((probe, above_gap) if known is None else (known, above_zero)))
        set_codes(head, *object_moments(head, grids, members)[:2], view_changes, places)
        linears.append(_linear(head))
        own = kinds.members(kind, 0)
        for i, grid in zip(own, grids.each_thin([paths[i] for i in own], "Spots")):
            spots[i] = _smoothed_spots(head, grid)
    return _trees_by_kind(general, linears, spots, kinds, settings.seed), kinds.labels


def install(
    model: XtraVisionTransformer, specialists: Sequence[Specialist], kinds: Tensor, summaries: Callable[[], Tensor]
) -> None:
    """Make the specialists the model's head, and teach its router and its stages."""
    log_sharpness = model.mixing.log_sharpness.clone()
    set_head(model, len(specialists))
    model.mixing.log_sharpness.copy_(log_sharpness)
    model.mixing.prototypes.copy_(torch.stack([specialist.tokens() for specialist in specialists]))
    if len(specialists) > 1:
        fit_router(model.mixing.proj, summaries(), kinds)
    by_stage = zip(*(reversed(specialist.tree.parents) for specialist in specialists))
    fit_stages(model, [torch.stack(parents) for parents in by_stage])


def fit_hierarchy(
    model: XtraVisionTransformer,
    cache: ContextCache,
    views: FeatureCache,
    paths: Sequence[Path],
    settings: FitSettings,
    filling: FrameCheck,
) -> None:
    def summaries() -> Tensor:
        found = torch.empty(len(paths), model.embed_dim)
        for i, path in enumerate(progress(paths, "Routing")):
            found[i] = model.norm(cache.stream(path).to(model.factor_token)).mean(dim=0)
        return found

    grids = Grids(cache.patches, model.factor_token)
    install(model, *fit_specialists(model, grids, views, paths, settings, filling), summaries)
