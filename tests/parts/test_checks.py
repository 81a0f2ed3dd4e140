from types import SimpleNamespace

import numpy as np
import torch

from xtra_timm.parts import PartSettings
from xtra_timm.parts.checks import Specimen, doubts_about, reasons_for
from xtra_timm.parts.grouping import _are_objects
from xtra_timm.parts.legend import Legend
from xtra_timm.parts.measuring import Measures
from xtra_timm.parts.regions import find_regions


def shape(area, length, stray=0):
    return Measures(area, length, 1, length, 90, (0, 0), 1, stray, False)


def test_what_differs_from_its_fellows_is_named():
    sizes = np.random.default_rng(0).uniform(0.5, 2, 8)
    heads = [shape(100 * size**2, 10 * size) for size in sizes]
    heads[2], heads[5] = heads[2]._replace(area=1.6 * heads[2].area), None
    wholes = [shape(1000 * size**2, 50 * size) for size in sizes]
    found = reasons_for([Specimen(str(i), wholes[i], {"head": heads[i]}, {"head": []}) for i in range(8)])
    flagged = {i: each["head"] for i, each in enumerate(found) if each["head"] or each[""]}
    assert flagged == {2: ["area 1.6 times the usual for its object"], 5: ["missing"]}


def test_two_seeds_that_touch_and_stray_pieces():
    seeds = [shape(100, 10), shape(104, 10), shape(98, 10, stray=20), shape(200, 20), shape(96, 10)]
    found = [each[""] for each in reasons_for([Specimen("tray", seed, {}, {}) for seed in seeds])]
    assert found == [[], [], ["stray pieces"], ["area 2.0 times that of the picture's other objects"], []]


def test_a_thin_part_and_an_unsure_end():
    labels, soft = np.zeros((200, 100), np.uint8), np.ones((20, 10))
    labels[20:120, 20:80], labels[:, 90:92] = 1, 2
    body, feeler = find_regions(labels, np.sign(labels), np.ones((3, 1, 1)), Legend.unnamed(3))
    assert doubts_about(feeler, shape(0, 200), soft, (100, 200)) == ["too thin to measure well"]
    assert doubts_about(body, shape(0, 200), soft, (100, 200)) == []
    soft[8:] = 0.5
    assert doubts_about(body, shape(0, 200), soft, (100, 200)) == ["the model is unsure where it ends"]


def test_a_crumb_is_no_object_of_a_taught_model():
    numbers = np.zeros((20, 20), int)
    numbers[:10], numbers[15, 15], numbers[15:, :2] = 1, 3, 2
    features = SimpleNamespace(patches=torch.randn(20, 20, 8), likeness=np.ones((20, 20)))
    assert _are_objects(numbers, features, PartSettings()).tolist() == [True, True, False]
