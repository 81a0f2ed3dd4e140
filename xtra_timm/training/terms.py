"""The terms of the objective that train the factor tokens."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..losses.maps import matching_loss, numbering_loss, on_object, part_shares
from ..losses.precision import no_autocast, unit, widen
from ..losses.unmixing import foreground_loss, log_residual, presence_loss, unmixing_loss
from ..losses.volume import mean_volume_loss
from .codes import PartCodes
from .objective import ObjectiveSettings

RECENT = 1024  # pictures whose CLS are InfoNCE's negatives for the tokens
SAME_PICTURE = 0.99  # a cosine between two CLS
CHOOSING = 10  # batches
MATCHING = 0.5  # beside the numbering, in the map loss


class StudentView(NamedTuple):
    """What the student makes of a batch."""

    cls: Tensor  # [B, D]
    patches: Tensor  # [B, h, w, D]
    maps: list[Tensor]  # [B, K, h, w] for each level, finest first
    factors: list[Tensor]  # [B, K, D] for each level
    probe: Tensor  # [D]: see `foreground_loss`


def kin_of(means: Tensor, count: int) -> Tensor:
    """`[B, B]`: 1 for the `count` pictures whose objects `[B, D]` are most like each picture's, itself among them."""
    likeness = (unit(means) @ unit(means).T).nan_to_num().fill_diagonal_(2)
    return torch.zeros_like(likeness).scatter_(1, likeness.topk(min(count, len(means))).indices, 1)


class FactorTerms(nn.Module):
    """It has no parameters, but remembers the batches that it has seen. The backbone's outputs are only targets."""

    recent: Tensor

    def __init__(self, dim: int, settings: ObjectiveSettings) -> None:
        super().__init__()
        self.settings, self.codes = settings, PartCodes(dim, settings.code_width)
        self.numbering_weight = settings.numbering_weight
        self.usage, self.counted = torch.zeros(()), 0
        self.register_buffer("recent", torch.zeros(RECENT, dim))

    def _most_used(self, shares: Tensor, inside: Tensor, count: int) -> Tensor:
        """So many of a teacher's parts, in their order. The first few batches choose them."""
        if self.counted < CHOOSING:
            self.usage, self.counted = self.usage + (shares * inside[:, None]).sum(dim=(0, 2)), self.counted + 1
        return self.usage.topk(count).indices.sort().values

    def _taught(self, shares: list[Tensor], labels: list[Tensor], inside: Tensor, kin: Tensor) -> Tensor:
        """Each level learns from the teacher's nearest in size. The last also takes its numbers from that."""
        wanted, terms = [part_shares(maps).to(inside) for maps in labels], []
        for own in shares:
            nearest = min(wanted, key=lambda each: abs(math.log(each.shape[1] / own.shape[1])))
            terms.append(MATCHING * matching_loss(own, nearest, inside, kin))
        count = min(shares[-1].shape[1], nearest.shape[1])  # any further factors are free
        numbered = nearest[:, self._most_used(nearest, inside, count)]
        covered, first = numbered.sum(dim=1, keepdim=True), shares[-1][:, :count]
        first, numbered = first / first.sum(dim=1, keepdim=True).clamp(min=1e-6), numbered / covered.clamp(min=1e-6)
        terms.append(self.numbering_weight * numbering_loss(first, numbered, inside * covered[:, 0]))
        return torch.stack(terms).sum()

    def _described(self, seen: StudentView, patches: Tensor) -> dict[str, Tensor]:
        """Eq. 3 and Eq. 4 on the tokens that come out, and InfoNCE between their sum and CLS."""
        sharp = [widen(maps.detach()).flatten(2).square() + 1e-9 for maps in seen.maps]
        sharp, everywhere = [each / each.sum(dim=1, keepdim=True) for each in sharp], torch.ones_like(patches[:, :, 0])
        rebuilt = [log_residual(patches, shares, everywhere, own) for shares, own in zip(sharp, seen.factors)]
        summary = unit((sharp[-1][:, 1:].sum(dim=2, keepdim=True) * seen.factors[-1][:, 1:]).sum(dim=1))
        cls = unit(seen.cls.detach())
        others = torch.cat([cls, self.recent])
        is_same = (cls @ others.T > SAME_PICTURE).fill_diagonal_(False) | ~others.any(dim=1)
        logits = (summary @ others.T / self.settings.temperature).masked_fill(is_same, -math.inf)
        self.recent = others[:RECENT].nan_to_num()
        return {
            "loss_factor": torch.stack(rebuilt).mean(),
            "loss_volume": mean_volume_loss(seen.factors[-1], self.settings.volume_form),
            "loss_summary": F.cross_entropy(logits, torch.arange(len(cls), device=cls.device)),
        }

    def forward(self, seen: StudentView, labels: list[Tensor] | None) -> dict[str, Tensor]:
        """By their names in the log. `labels` are the maps of a teacher of parts, on the student's grid."""
        with no_autocast(seen.patches):
            settings, patches = self.settings, unit(seen.patches.detach()).flatten(1, 2)
            if labels is None:
                probing, inside = foreground_loss(seen.patches, seen.probe)
            else:
                probing, inside = 0 * seen.probe.sum(), on_object(labels[-1]).to(patches)
            own = on_object(seen.maps[-1]).clamp(1e-6, 1 - 1e-6)
            missed = -(inside * own.log() + (1 - inside) * (1 - own).log()).mean()
            terms = self._described(seen, patches) | {"loss_foreground": probing + missed}

            means = (inside[:, None] @ patches)[:, 0] / inside.sum(dim=1, keepdim=True).clamp(min=1e-6)
            kin, shares = kin_of(means, settings.kin), [part_shares(maps) for maps in seen.maps]
            if settings.unmix_weight:
                codes = self.codes(patches, inside, means, (seen.patches.shape[1], seen.patches.shape[2]))
                unmixed = [unmixing_loss(codes, each, inside, kin, settings.own_share) for each in shares]
                terms["loss_unmix"] = unmixed[-1] + sum(unmixed[:-1]) / 2
            if settings.presence_weight:
                terms["loss_presence"] = presence_loss(shares[-1], inside, kin)
            if labels is not None and settings.maps_weight:
                terms["loss_maps"] = self._taught(shares, labels, inside, kin)
            return terms
