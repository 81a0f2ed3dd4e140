import math

import pytest
import torch

from xtra_timm.vct.swap_loss import disentangling_loss, swap_one


def test_it_matches_a_plain_reference():
    before, after = torch.randn(2, 6, 5, 8)
    slots, moved = torch.randint(5, (6,)), torch.tensor([1, 1, 0, 1, 0, 1]).bool()
    terms = []
    for row in moved.nonzero().flatten():
        distances = [math.dist(a, b) for a, b in zip(before[row].tolist(), after[row].tolist())]
        logits = [d / math.hypot(*distances) for d in distances]
        terms.append(math.log(sum(map(math.exp, logits))) - logits[slots[row]])
    assert disentangling_loss(before, after, slots, moved).item() == pytest.approx(sum(terms) / 4, abs=1e-6)


def test_its_floor_is_reached_when_only_the_swapped_token_moves():
    concepts = torch.randn(9, 20, 8)
    assert disentangling_loss(concepts, *swap_one(concepts)).item() == pytest.approx(math.log(1 + 19 / math.e))


@pytest.mark.parametrize("count", [2, 3, 17])
def test_a_swap_takes_one_slot_from_another_row(count):
    concepts = torch.randn(count, 4, 8)
    for _ in range(10):
        swapped, slots, moved = swap_one(concepts)
        assert moved.all() and torch.equal((swapped != concepts).any(dim=2), torch.eye(4).bool()[slots])
        assert all((concepts[:, slot] == row[slot]).all(dim=1).any() for row, slot in zip(swapped, slots))


@pytest.mark.parametrize("concepts", [torch.randn(1, 4, 8), torch.ones(5, 4, 8), torch.ones(5, 4, 8).half()])
def test_without_a_move_the_loss_and_its_gradient_are_zero(concepts):
    swapped, slots, moved = swap_one(concepts)
    loss = disentangling_loss(concepts, swapped.requires_grad_(), slots, moved)
    loss.backward()
    assert loss == 0 and (swapped.grad == 0).all()
