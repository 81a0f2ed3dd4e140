"""Learning kinds, and the names of their parts, from a file of points on a few photos."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import BaseModel, TypeAdapter, ValidationError
from torch import Tensor

from ..cache import ContextCache
from ..configs.yaml_file import read_yaml
from ..errors import XtraError, some
from ..io.progress import progress
from ..layers.vocabulary import FIRST_VALUE, LAST_VALUE, UNKNOWN, Vocabulary, Word

SIZE = 224  # names learnt at 448 are no better
POINT = re.compile(r"(\d+(?:\.\d+)?), *(\d+(?:\.\d+)?)")
SAMPLE = 64  # patches of each photo, which are named by the points and then teach too
POINT_WEIGHT = 5  # against such a patch
SURE = 0.5  # the score that such a patch needs
STRANGERS = 0.1  # their weight, as a share of all else's
RIDGE = 0.6  # for each unit of a point's weight
TOO_NEAR = 0.6  # an object with this cosine to one of a new kind may be of it, and no longer counts as unknown


class Kind(BaseModel, extra="forbid", coerce_numbers_to_str=True):
    """An entry of the file."""

    parts: list[str] = []
    points: dict[str, dict[str, str]] = {}  # by photo and by part
    also: list[str] = []


class KindPhoto(NamedTuple):
    """A photo's patches, of unit length."""

    patches: Tensor  # [h, w, D]
    own: Tensor  # [N, D]: those on its object, in a random order

    @classmethod
    def of(cls, features: ContextCache, path: Path) -> "KindPhoto":
        patches, stream = features.context(path)
        maps = features.model.factor_tree(patches, stream, False).maps[-1][0]
        unit, own = F.normalize(patches[0].float(), dim=2).cpu(), (maps.argmax(dim=0) > 0).cpu()
        chosen = unit[own] if own.any() else unit.flatten(0, 1)
        return cls(unit, chosen[torch.randperm(len(chosen))])

    @property
    def look(self) -> Tensor:
        return F.normalize(self.own.sum(dim=0), dim=0)

    def at(self, points: Tensor) -> Tensor:
        """`[N, D]`, for points `[N, 2]` in per cent."""
        planes, grid = self.patches.permute(2, 0, 1)[None], (points / 50 - 1)[None, None]
        return F.normalize(F.grid_sample(planes, grid, padding_mode="border", align_corners=False)[0, :, 0].T, dim=1)


def _points(text: str, where: str) -> Tensor:
    points = torch.tensor([[float(x), float(y)] for x, y in POINT.findall(text)])
    if POINT.sub("", text).strip() or not len(points) or points.max() > 100:
        raise XtraError(f"{where} has {text!r}. Points are x,y in per cent of the photo's sides, as in 50,12 47,20.")
    return points


def read_kinds(path: Path) -> dict[str, Kind]:
    try:
        kinds = TypeAdapter(dict[str, Kind]).validate_python(read_yaml(path))
    except ValidationError as error:
        first = error.errors()[0]
        raise XtraError(f"{path} is no file of kinds. At {list(first['loc'])}: {first['msg']}.") from None
    for name, kind in kinds.items():
        marked = {part for parts in kind.points.values() for part in parts}
        if name == UNKNOWN and not marked:
            continue
        if not marked or not all(word.strip() and word != UNKNOWN for word in (name, *marked)):
            raise XtraError(f"In {path}, {name!r} needs a name, and parts with names and points. {UNKNOWN!r} is taken.")
        if odd := marked ^ set(kind.parts):
            raise XtraError(f"In {path}, {name}'s `parts` and `points` do not both have {some(sorted(odd))}.")
        for photo, parts in kind.points.items():
            for part, text in parts.items():
                _points(text, f"In {path}, {photo}'s {part}")
    return kinds


def _ridge(patches: Tensor, rows: Tensor, weights: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The weight `[count, D]` and the bias of a regression on each patch's row, one-hot."""
    targets, shares = F.one_hot(rows, count).float(), weights / weights.sum()
    mean, usual = shares @ patches, shares @ targets
    weighted = (patches - mean).T * weights
    gram = weighted @ (patches - mean) + RIDGE * POINT_WEIGHT * torch.eye(len(mean))
    weight = torch.linalg.solve(gram, weighted @ (targets - usual)).T
    return weight, usual - weight @ mean


def _classifier(kind: Kind, seen: Mapping[str, KindPhoto], strangers: Tensor) -> tuple[Tensor, Tensor]:
    """Row 0 is for what is no part of this kind."""
    marks, count = [], len(kind.parts) + 1
    for photo, parts in kind.points.items():
        marks += [(seen[photo].at(_points(text, photo)), kind.parts.index(part) + 1) for part, text in parts.items()]
    patches = torch.cat([at for at, _ in marks])
    rows = torch.cat([torch.full((len(at),), row) for at, row in marks])
    weights = torch.full((len(rows),), float(POINT_WEIGHT))

    sample = torch.cat([each.own[:SAMPLE] for each in seen.values()])
    best, guessed = F.linear(sample, *_ridge(patches, rows, weights, count)).max(dim=1)
    weights = torch.cat([weights, (best > SURE).float()])
    weights = torch.cat([weights, torch.full((len(strangers),), STRANGERS * float(weights.sum()) / len(strangers))])
    rows = torch.cat([rows, guessed, rows.new_zeros(len(strangers))])
    return _ridge(torch.cat([patches, sample, strangers]), rows, weights, count)


def free_values(vocabulary: Vocabulary, count: int) -> range:
    first = max([word.value + 1 for word in vocabulary.words()], default=FIRST_VALUE)
    if first + count - 1 > LAST_VALUE:
        raise XtraError(f"That is over the limit of {LAST_VALUE - FIRST_VALUE + 1} named parts, in all kinds together.")
    return range(first, first + count)


def rebuilt(source: Vocabulary, tensors: Mapping[str, Tensor], **spec: Any) -> Vocabulary:
    """A copy with other tensors, or other arguments."""
    state = {key: value.cpu() for key, value in source.state_dict().items()} | dict(tensors)
    spec["looks"] = len(state["looks"])
    vocabulary = Vocabulary(source.looks.shape[1], **source.spec | spec)
    vocabulary.load_state_dict(state)
    return vocabulary


def _with_looks(source: Vocabulary, looks: Tensor, number: int, kept: Tensor) -> dict[str, Tensor]:
    kinds = torch.cat([source.look_kinds.cpu()[kept], torch.full((len(looks),), number)])
    return {"looks": torch.cat([source.looks.float().cpu()[kept], looks]), "look_kinds": kinds}


@torch.no_grad()
def add_kinds(source: Vocabulary, kinds: Mapping[str, Kind], see: Callable[[str], KindPhoto]) -> Vocabulary:
    """A vocabulary that also has these kinds. `see` takes a photo's name in the file."""
    if known := [name for name in kinds if name in source.kinds()]:
        raise XtraError(f"{some(known)} is a known kind already. Give yours another name.")
    for name in sorted(kinds, key=lambda name: name == UNKNOWN):  # what is listed as unknown stays so, however near
        kind = kinds[name]
        values: Sequence[int] = free_values(source, len(kind.parts))
        seen = {photo: see(photo) for photo in progress([*kind.points, *kind.also], name)}
        looks = torch.stack([each.look for each in seen.values()]) if seen else source.looks[:0].float().cpu()
        if name == UNKNOWN:
            source = rebuilt(source, _with_looks(source, looks, 0, torch.ones(len(source.looks), dtype=torch.bool)))
            continue
        is_far = (source.looks.float().cpu() @ looks.T).amax(dim=1) < TOO_NEAR
        tensors = _with_looks(source, looks, len(source.kinds()) + 1, is_far | (source.look_kinds.cpu() > 0))
        weight, bias = _classifier(kind, seen, source.strangers.float().cpu())
        tensors |= {"weight": torch.cat([source.weight.cpu(), weight]), "bias": torch.cat([source.bias.cpu(), bias])}
        words = [Word(name, UNKNOWN, 0), *(Word(name, part, value) for part, value in zip(kind.parts, values))]
        source = rebuilt(source, tensors, words=source.rows() + words)
    return source
