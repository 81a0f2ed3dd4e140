"""A model with a vocabulary of its own: other words, words for one kind's factors, and further kinds."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from ..cache import ContextCache, Store
from ..errors import XtraError, some
from ..layers.vocabulary import UNKNOWN, Vocabulary, Word
from ..models.finder import vocabulary_for
from ..models.xtra_vit import XtraVisionTransformer
from ..parts.levels import level_of
from .kinds import SIZE, KindPhoto, add_kinds, free_values, read_kinds, rebuilt
from .merging import check_factors, with_naming


def _vocabulary_of(model: XtraVisionTransformer) -> Vocabulary:
    if model.part_names is not None:
        raise XtraError("This model's parts already have names. Name the model that it was made from.")
    if (vocabulary := vocabulary_for(model)) is None:
        raise XtraError("Kinds need DINOv2's small or base backbone. Name this model's factors by their numbers.")
    return vocabulary


def _carrying(model: XtraVisionTransformer, vocabulary: Vocabulary) -> XtraVisionTransformer:
    named = with_naming(model, vocabulary=vocabulary.spec)
    named.vocabulary.load_state_dict(vocabulary.state_dict())
    return named


def with_kinds(model: XtraVisionTransformer, file: Path) -> XtraVisionTransformer:
    """A copy of the model that also knows the kinds in a file. Its photos' paths start from its folder."""
    vocabulary, kinds, store = _vocabulary_of(model), read_kinds(file), Store(None)
    features = ContextCache(store, model.eval(), SIZE)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return _carrying(
                model, add_kinds(vocabulary, kinds, lambda photo: KindPhoto.of(features, file.parent / photo))
            )
    finally:
        store.close()


def renamed(
    model: XtraVisionTransformer, parts: Mapping[str, Sequence[int | str]], kind: str | None, factors: int | None
) -> XtraVisionTransformer:
    """A copy of the model in which each new name stands for some old ones, or for some factors of one kind.

    A new name has the value of the first old one, unless the kind has that name already. Other names stay as they are.
    """
    source = _vocabulary_of(model)
    if kind is not None and kind not in source.kinds():
        raise XtraError(f"There is no kind {kind!r}. The kinds are {some(source.kinds(), 40)}. --kinds adds yours.")
    if UNKNOWN in parts:
        raise XtraError(f"{UNKNOWN!r} is what has no name. Choose another.")
    numbers = {name: [old for old in olds if isinstance(old, int)] for name, olds in parts.items()}
    level = source.spec["level"]
    if any(numbers.values()):
        count = model.level_sizes[level_of(model, factors or level)]
        if kind is None or level not in (None, count):
            raise XtraError("Numbers among names need --kind, and the level at which this model was named before.")
        level, owners = count, check_factors(model, numbers, count)
        if 0 in owners:
            raise XtraError("Factor 0 is the background of every kind.")

    changes, known = dict[Word, str](), [word for word in source.words() if kind in (None, word.kind)]
    for name, old in ((name, old) for name, olds in parts.items() for old in olds if isinstance(old, str)):
        if not (matching := [word for word in known if old in (word.part, word.part.split("/")[0])]):
            raise XtraError(f"There is no part {old!r}. There are {some(sorted({word.part for word in known}), 40)}.")
        for word in matching:
            if changes.setdefault(word, name) != name:
                raise XtraError(f"{word.kind} {word.part} is given to both {changes[word]} and {name}.")
    values = {word[:2]: word.value for word in source.words() if word not in changes}
    for word, name in changes.items():
        values.setdefault((word.kind, name), word.value)
    new = [name for name, own in numbers.items() if own and (kind, name) not in values]
    values |= {(str(kind), name): value for name, value in zip(new, free_values(source, len(new)))}

    def now(word: Word) -> Word:
        return Word(word.kind, changes[word], values[word.kind, changes[word]]) if word in changes else word

    rules = {(word.kind, factor): now(word) for word, factor in source.factor_words()}
    for name, own in numbers.items():
        rules |= {(str(kind), factor): Word(str(kind), name, values[str(kind), name]) for factor in own}
    by_factor = [[*word, factor] for (_, factor), word in rules.items()]
    return _carrying(model, rebuilt(source, {}, words=list(map(now, source.rows())), by_factor=by_factor, level=level))
