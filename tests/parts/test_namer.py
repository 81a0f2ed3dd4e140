"""Naming one object, with a vocabulary whose rows each answer to one axis."""

import numpy as np
import pytest
import torch

from xtra_timm.layers.vocabulary import FIRST_VALUE, Vocabulary
from xtra_timm.parts import PartSettings
from xtra_timm.parts.labels import Namer


@pytest.mark.parametrize(("parts", "columns", "kind"), [(3, 8, "fish"), (3, 1, None), (1, 1, "fish")])
def test_an_object_that_lacks_its_kinds_parts_is_unknown(parts, columns, kind):
    words = [("fish", "unknown", 0), *(("fish", f"part{i}", FIRST_VALUE + i) for i in range(parts))]
    vocabulary = Vocabulary(4, words, looks=1, strangers=0)
    vocabulary.weight[:], vocabulary.looks[:], vocabulary.look_kinds[:] = torch.eye(4)[: len(words)], 0.5, 1
    patches = torch.eye(4)[(torch.arange(10) < columns).long()].expand(10, 10, 4)
    assert Namer(vocabulary, 8, PartSettings())(patches, np.ones((10, 10), bool)).kind == kind
