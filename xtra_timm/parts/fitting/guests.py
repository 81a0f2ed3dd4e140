"""Teaching each specialist what the others have learnt, for the objects of other kinds that its pictures hold.

One specialist reads a whole picture. Without this, a rider is divided as a bicycle, and a horse beside a person as
a person. A token has far more dimensions than one kind's parts need, and the rest can serve such guests.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

GUEST_SHARE = 0.3  # of the patches that a specialist learns from
RIDGE = 1e-3  # towards the tokens that it has
DECISIVENESS = 2.0  # a blend of two specialists' scores is worse than either


def _wanted_scores(patches: Sequence[Tensor], tokens: Tensor, sharpness: float) -> list[Tensor]:
    """Each patch's scores `[n, K]` from the kind whose parts it is most like, whichever picture it is in."""
    centre = torch.cat(list(patches)).mean(dim=0)
    directions, sizes = [], []
    for own, own_tokens in zip(patches, tokens):
        members = F.one_hot((own @ own_tokens.T).argmax(dim=1), len(own_tokens)).float()
        directions.append(F.normalize(members.T @ (own - centre), dim=1))
        sizes.append(members.sum(dim=0).clamp(min=1))
    parts, priors = torch.stack(directions), torch.stack(sizes).log()

    def scores(some: Tensor) -> Tensor:
        likeness = sharpness * torch.einsum("nd,skd->nsk", F.normalize(some - centre, dim=1), parts)
        kinds = (DECISIVENESS * (likeness + priors).logsumexp(dim=2)).softmax(dim=1)
        return torch.einsum("ns,nsk->nk", kinds, torch.einsum("nd,skd->nsk", some, tokens))

    return [scores(own) for own in patches]


def guest_changes(patches: Sequence[Tensor], tokens: Tensor, sharpness: float) -> Tensor:
    """What to add to the specialists' coarsest tokens `[S, K, D + 1]`, by a ridge regression.

    Args:
        patches: For each kind, smoothed patches of its objects, `[n, D]`.
        tokens: Those of the parts, without the object's.
        sharpness: The head's, which suits the spread of this backbone's cosines.
    """
    inputs = [F.pad(own, (0, 1), value=1.0) for own in patches]
    wanted = _wanted_scores(inputs, tokens, sharpness)
    every, every_wanted = torch.cat(inputs), torch.cat(wanted)
    shared_covariance, shared_moment = every.T @ every / len(every), every.T @ every_wanted / len(every)
    changes = []
    for own, own_wanted, own_tokens in zip(inputs, wanted, tokens):
        covariance = (own.T @ own / len(own)).lerp(shared_covariance, GUEST_SHARE)
        moment = (own.T @ own_wanted / len(own)).lerp(shared_moment, GUEST_SHARE)
        ridged = covariance + RIDGE * torch.eye(len(covariance))
        changes.append(torch.linalg.solve(ridged, moment - covariance @ own_tokens.T).T)
    return torch.stack(changes)
