"""Fitting a model with specialists: one tree of parts for each kind of object among the pictures."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...io.progress import progress, say
from ...layers.aggregation import mean_members
from ...layers.mixing import MixingHead
from ...layers.specialists import OBJECT_GAIN
from ...models.features import ContextCache, FeatureCache
from ...models.heads import set_head
from ...models.xtra_vit import XtraVisionTransformer
from .choices import fit_router, fit_stages
from .codes import Sample, between_weight, object_moments, sample_spots, set_codes, view_covariance
from .foreground import above_gap, above_zero, fit_foreground, fit_sharpness
from .grids import Grids
from .guests import guest_changes
from .kinds import find_kinds
from .learning import PartTree, learn_tree
from .numbering import numbered_from_the_top, numbered_like
from .settings import FitSettings

MIN_CODE_DIM = 48
MAX_TREE_PICTURES = 600  # more change a tree little
MIN_TREE_PICTURES = 40
# Given some pictures: a probe [D + 1] for their objects if those fill the frame, and otherwise None.
FrameCheck = Callable[[Sequence[Path]], Tensor | None]


class Specialist(NamedTuple):
    probe: Tensor  # [D + 1], for the object
    encoder: Tensor  # [C, D + 1], from a patch to its code
    tree: PartTree
    patches: Tensor  # [n, D], a sample of its objects'

    def tokens(self) -> Tensor:
        """`[M, D + 1]`, as `SpecialistHead` holds them."""
        return torch.cat([OBJECT_GAIN * self.probe[None], self.tree.tokens @ self.encoder])

    def labels(self, patches: Tensor) -> Tensor:
        """The parts `[levels, n]` of smoothed patches `[n, D]`."""
        return torch.stack(self.tree.labels(F.linear(patches, self.encoder[:, :-1], self.encoder[:, -1])))


def _numbered(new: Specialist, sample: Sample, known: Sequence[Specialist], nearness: Tensor) -> PartTree:
    """Like the `known` specialists where there are any, so that an object between two kinds keeps its numbers.

    `nearness` is that of each of the sample's pictures to their kinds.
    """
    if not known:
        return numbered_from_the_top(new.tree, sample.spots.smooth.flatten(0, 1), sample.heights.flatten())
    nearest = nearness.argmax(dim=1).tolist()
    wanted = torch.cat([known[i].labels(patches) for i, patches in zip(nearest, sample.patches)], dim=1)
    return numbered_like(new.tree, new.labels(new.patches), wanted)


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
    if kinds.number > 1:
        say(f"The pictures show {kinds.number} kinds of object.")

    within, between, places = object_moments(head, grids, some)
    if known is not None:  # each part then keeps to its place in the frame, so what varies with the place is wanted
        places = torch.zeros_like(places)
    view_changes = view_covariance(head, grids, views, paths[: settings.view_pictures])

    specialists: list[Specialist] = []
    for kind in progress(range(kinds.number), "Specialists"):
        rows = kinds.members(kind, MIN_TREE_PICTURES)[:MAX_TREE_PICTURES]
        members = [paths[i] for i in rows]
        if kinds.number > 1:
            known = filling(members)
            fit_foreground(head, grids, members, *((probe, above_gap) if known is None else (known, above_zero)))
            within, between, _ = object_moments(head, grids, members)
        set_codes(head, within, between, view_changes, places, between_weight(len(members), model.num_factors))
        sample = sample_spots(head, grids, members)
        tree = learn_tree(sample.spots, [count - 1 for count in model.factor_schedule], settings)
        linear = torch.cat([head.proj.weight, head.proj.bias[:, None]], dim=1).cpu()
        new = Specialist(linear[0], linear[1:], tree, sample.patches.flatten(0, 1))
        specialists.append(new._replace(tree=_numbered(new, sample, specialists, kinds.nearness[rows, :kind])))
    return specialists, kinds.labels


def _with_guests(tokens: Tensor, assignments: Sequence[Tensor], patches: Sequence[Tensor], sharpness: float) -> Tensor:
    """The finest tokens `[S, M, D + 1]`. A coarse token is its members' mean, so all its members move with it.

    The object's token stays as it is. Guests are all objects, so from them it would learn to take in the background.
    """
    coarsest = tokens[:, 1:]
    for assignment in assignments:
        coarsest = mean_members(assignment, coarsest)
    changes = guest_changes(patches, coarsest, sharpness)
    for assignment in reversed(assignments):
        changes = assignment.mT @ changes
    return tokens + F.pad(changes, (0, 0, 1, 0))


def install(
    model: XtraVisionTransformer, specialists: Sequence[Specialist], kinds: Tensor, summaries: Callable[[], Tensor]
) -> None:
    """Make the specialists the model's head, and teach its router and its stages."""
    log_sharpness = model.mixing.log_sharpness.clone()
    set_head(model, len(specialists))
    model.mixing.log_sharpness.copy_(log_sharpness)
    tokens = torch.stack([specialist.tokens() for specialist in specialists])
    assignments = [torch.stack(stage) for stage in zip(*(specialist.tree.assignments for specialist in specialists))]
    if len(specialists) > 1:
        fit_router(model.mixing.proj, summaries(), kinds)
        tokens = _with_guests(tokens, assignments, [each.patches for each in specialists], float(log_sharpness.exp()))
    model.mixing.prototypes.copy_(tokens)
    fit_stages(model, [assignment.argmax(dim=1) for assignment in assignments])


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
