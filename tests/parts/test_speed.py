"""Batches, precisions and threads, none of which may change what a picture gets."""

import copy
import itertools
import os
import pickle
import random
import threading
import time
from concurrent.futures import CancelledError

import numpy as np
import pytest
import torch
from helpers import figure, tiny
from torch import nn

from xtra_timm import PartPredictor, XtraError
from xtra_timm.io import flow
from xtra_timm.parts.kernels import _Graph, _Int8Linear

PICTURES = [figure(i, (48 + 24 * (i % 2), 48))[0] for i in range(9)]


@pytest.mark.parametrize("seed", range(20))
def test_batches_hold_every_item_once_with_few_waiting(seed):
    rng = random.Random(seed)
    size, kinds, taken, seen = rng.randint(1, 6), rng.randint(1, 40), [], []
    items = (taken.append(i) or (i, rng.randrange(kinds)) for i in range(100))
    for batch in flow.by_shape(items, lambda item: item[1], size):
        assert len(taken) - len(seen) <= flow.WAITING_BATCHES * size
        assert len(batch) <= size and len({shape for _, shape in batch}) == 1
        seen += [i for i, _ in batch]
    assert sorted(seen) == list(range(100))


def test_workers_run_a_bounded_way_ahead_on_one_core_each():
    threads, taken, both = torch.get_num_threads(), [], threading.Barrier(2, timeout=30)

    def work(i):
        both.wait()
        return i, torch.get_num_threads()

    with flow.worker_pool(2) as pool:
        for place, result in enumerate(flow.ahead(pool, work, (taken.append(i) or i for i in range(10)), 3)):
            assert result == (place, 1) and len(taken) <= place + 4
    assert len(taken) == 10 and torch.get_num_threads() == threads


def test_long_work_in_a_worker_stops_when_the_caller_does():
    begun = threading.Event()

    def endless():
        for _ in range(3000):
            begun.set()
            flow.stop_if_abandoned()
            time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt), flow.worker_pool(1) as pool:
        work = pool.submit(endless)
        begun.wait(30)
        raise KeyboardInterrupt
    assert isinstance(work.exception(), CancelledError)
    flow.stop_if_abandoned()  # outside a pool it does nothing


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("factors", [8, 32])
def test_labels_do_not_depend_on_batch_mates(lively_name, precision, factors):
    predictor = PartPredictor(lively_name, 32, "cpu", factors=factors, precision=precision, batch_size=4)
    for picture, together in zip(PICTURES, predictor(PICTURES), strict=True):
        alone = predictor(picture)
        assert (together.labels == alone.labels).mean() > 0.999
        np.testing.assert_allclose(together.maps, alone.maps, atol=1e-3)


def test_a_batch_is_halved_until_it_fits(lively_name, capsys):
    predictor, room, sizes = PartPredictor(lively_name, 32, "cpu", precision="fp32", batch_size=8), [1], []
    expected, backbone = predictor(PICTURES), predictor.model.forward_tapped

    def cramped(pixels):
        sizes.append(len(pixels))
        if len(pixels) > room[0]:
            raise torch.OutOfMemoryError
        return backbone(pixels)

    predictor.model.forward_tapped = cramped
    for got, wanted in zip(predictor(PICTURES), expected, strict=True):
        np.testing.assert_allclose(got.maps, wanted.maps, atol=1e-4)
    assert sizes == [5, 2] + [1] * 9 and "Out of memory with 5 pictures" in capsys.readouterr().err
    room[0] = 0
    with pytest.raises(torch.OutOfMemoryError):
        predictor(PICTURES)


def test_a_closer_look_that_runs_out_of_memory_is_tried_again():
    predictor = PartPredictor(tiny(specialists=2), 32, "cpu", precision="fp32", batch_size=4)
    expected, backbone = predictor(PICTURES[0], objects=[(2, 2, 20, 20)]).labels, predictor.model.forward_tapped
    passes = itertools.count()

    def cramped(pixels):
        if next(passes) and predictor.encoder.batch_size > 1:
            raise torch.OutOfMemoryError
        return backbone(pixels)

    predictor.model.forward_tapped = cramped
    assert np.array_equal(predictor(PICTURES[0], objects=[(2, 2, 20, 20)]).labels, expected)
    assert predictor.encoder.batch_size == 1


@pytest.mark.parametrize("precision", ["bf16", "fp16", "int8"])
def test_a_lower_precision_is_close_and_leaves_the_model_alone(precision):
    model = tiny(specialists=2, init_values=1.0)
    before = copy.deepcopy(model.state_dict())
    exact, rough = (PartPredictor(model, 32, "cpu", precision=kind)(PICTURES[0]).maps for kind in ("fp32", precision))
    assert 0 < np.abs(exact - rough).max() < 0.02
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


@torch.no_grad()
def test_int8_keeps_small_tokens_beside_huge_ones_and_never_overflows():
    linear, x = nn.Linear(64, 8), torch.randn(2, 5, 64)
    linear.weight[0], x[0, 0], x[0, 1], x[0, 2] = 1.0, 1000.0, 0.0, -1e-3
    graph = _Graph(1, {"qkv": nn.Linear(3, 5), "fc2": linear, "proj": nn.Linear(64, 8)})
    error = (_Int8Linear(graph, 2)(x) - linear(x)).norm(dim=2) / linear(x).norm(dim=2)
    assert error.max() < 0.1


def test_a_fast_predictor_pickles_and_starts_few_threads(monkeypatch):
    def threads():
        return len(os.listdir("/proc/self/task")) if os.path.isdir("/proc/self/task") else 0

    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    before, predictor = threads(), PartPredictor(tiny(depth=12), 32, "cpu", fast=True)
    maps = predictor(PICTURES[0]).maps
    assert threads() - before <= 8
    assert np.array_equal(pickle.loads(pickle.dumps(predictor))(PICTURES[0]).maps, maps)


def test_bad_options_are_named():
    with pytest.raises(XtraError, match="one of fp32"):
        PartPredictor(tiny(), precision="half")
    with pytest.raises(XtraError, match="positive whole"):
        PartPredictor(tiny(), batch_size=0)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_a_predictor_follows_a_model_that_trains_on(precision):
    model, picture = tiny(), figure(0)[0]
    predictor = PartPredictor(model, 32, precision=precision)
    before = predictor(picture).factors
    with torch.no_grad():
        model.blocks[0].attn.proj.weight.mul_(500)
    after = predictor(picture).factors
    assert np.array_equal(after, PartPredictor(model, 32, precision=precision)(picture).factors)
    assert not np.array_equal(after, before)
