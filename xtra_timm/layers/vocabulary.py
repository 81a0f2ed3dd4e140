"""Words for objects and their parts, which mean the same in every picture."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

UNKNOWN = "unknown"
FIRST_VALUE, LAST_VALUE = 101, 255  # of a named part in the labels. Those below are the factors' numbers
SHARPNESS = 20.0  # of the looks' votes


class Word(NamedTuple):
    kind: str
    part: str
    value: int  # 0 for what is no known part of the kind


class Vocabulary(nn.Module):
    """Stored objects vote for an object's kind. A linear classifier of that kind then names each of its patches.

    Args:
        dim: Of the patches.
        words: One for each row of the classifier. Several rows may have one word.
        looks: The number of stored objects, each as its mean patch. Some are of no known kind.
        strangers: The number of stored patches of those, against which a new kind is learnt.
        by_factor: Words that a user gave to factors, each with its factor's number after it. They overrule the rows.
        level: The number of factors at the level of those numbers.
    """

    looks: Tensor
    look_kinds: Tensor
    strangers: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(
        self,
        dim: int,
        words: Sequence[Sequence[Any]],
        looks: int,
        strangers: int,
        by_factor: Sequence[Sequence[Any]] = (),
        level: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        dd: dict[str, Any] = {"device": device, "dtype": dtype}
        self.spec: dict[str, Any] = {"words": [list(word) for word in words], "looks": looks, "strangers": strangers}
        self.spec |= {"by_factor": [list(rule) for rule in by_factor], "level": level}
        self.register_buffer("looks", torch.zeros(looks, dim, **dd))
        self.register_buffer("look_kinds", torch.zeros(looks, dtype=torch.long, device=device))  # from 1; 0 for none
        self.register_buffer("strangers", torch.zeros(strangers, dim, **dd))
        self.register_buffer("weight", torch.zeros(len(words), dim, **dd))
        self.register_buffer("bias", torch.zeros(len(words), **dd))

    def rows(self) -> list[Word]:
        return [Word(*word) for word in self.spec["words"]]

    def kinds(self) -> list[str]:
        return list(dict.fromkeys(word.kind for word in self.rows()))

    def factor_words(self) -> list[tuple[Word, int]]:
        return [(Word(*rule[:3]), rule[3]) for rule in self.spec["by_factor"]]

    def words(self) -> list[Word]:
        """Each named part once, in the order of their values."""
        words = {*self.rows(), *(word for word, _ in self.factor_words())}
        return sorted((word for word in words if word.value), key=lambda word: word.value)

    def kind_of(self, patches: Tensor, least_votes: float, least_likeness: float) -> str | None:
        """From an object's patches `[N, D]`. None unless a kind has that share of the votes, and a look so near."""
        kinds, look = self.kinds(), F.normalize(F.normalize(patches.float(), dim=1).sum(dim=0), dim=0)
        cosines = self.looks.float() @ look
        votes = cosines.new_zeros(len(kinds) + 1).index_add_(0, self.look_kinds, (SHARPNESS * cosines).softmax(dim=0))
        share, best = votes.max(dim=0)
        is_sure = best > 0 and share >= least_votes and cosines[self.look_kinds == best].max() >= least_likeness
        return kinds[int(best) - 1] if is_sure else None

    def scores(self, patches: Tensor, kind: str) -> tuple[Tensor, list[Word]]:
        """For patches `[h, w, D]`: the scores `[R, h, w]` of the kind's rows, near 1 for the right one; their words."""
        rows = {i: word for i, word in enumerate(self.rows()) if word.kind == kind}
        weight, bias = self.weight[list(rows)].float(), self.bias[list(rows)].float()
        return F.linear(F.normalize(patches.float(), dim=2), weight, bias).permute(2, 0, 1), list(rows.values())
