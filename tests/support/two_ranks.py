"""Run under torchrun by test_distributed.py. Saves what the first rank finds."""

import sys
from contextlib import suppress
from pathlib import Path

import torch
import torch.nn.functional as F
import toy_loop
from helpers import tiny
from timm.optim import create_optimizer_v2
from torch.nn.parallel import DistributedDataParallel

from xtra_timm.training import ranks
from xtra_timm.training.task import ObjectiveSettings, XtraTask
from xtra_timm.training.teacher import FrozenTeacher, PartsTeacher

CASES = [(True, "frozen", False), (False, "frozen", True), (True, "ema", True), (False, "frozen", False, True)]
NORMALISATION = {"mean": (0.5,) * 3, "std": (0.5,) * 3}


def gradients(joint, teacher, labels, taught=False):
    """Of this process's share of one fixed batch.

    Gumbel noise differs with the batch. A picture's kin, the part codes and the tokens' negatives are each rank's own.
    """
    frozen = FrozenTeacher(tiny(seed=1, img_size=48), NORMALISATION) if teacher == "frozen" else None
    student = tiny(joint, assignment="softmax", num_classes=3).double().train()
    settings = ObjectiveSettings(head_hidden_dim=16, head_dim=8, kin=1, summary_weight=0, unmix_weight=0)
    task = XtraTask(
        student,
        frozen,
        settings,
        F.cross_entropy if labels else None,
        PartsTeacher(tiny(seed=2), None) if taught else None,
    )
    if ranks.world_size() > 1:
        task.prepare_distributed([task.device])
    mine = torch.arange(8).chunk(ranks.world_size())[ranks.rank()]
    views, targets = torch.randn(2, 8, 3, 64, 64).double()[:, mine].flatten(0, 1), (mine % 3).repeat(2)
    for _ in range(2):  # DDP complains of an unused parameter at the second step
        task.zero_grad()
        task(views, targets)["loss"].backward()
    return [parameter.grad for parameter in task.get_clip_parameters() if parameter.requires_grad]


def groups(module, optimizer):
    found = {id(p): (g["lr_scale"], g["weight_decay"]) for g in optimizer.param_groups for p in g["params"]}
    return {name: found[id(parameter)] for name, parameter in module.named_parameters()}


def groups_inside_ddp(module):
    """As train.py does it: the optimiser first, then DDP."""
    optimizer = create_optimizer_v2(module, "adamw", 1.0, 0.1, layer_decay=0.5)
    return groups(DistributedDataParallel(module).module, optimizer)


def stays_in_step(**args):
    """Whether two optimiser steps on different pictures leave both ranks with the same weights."""
    model = DistributedDataParallel(tiny(**args).train())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    torch.manual_seed(ranks.rank())
    for _ in range(2):
        optimizer.zero_grad()
        out = model(torch.randn(2, 3, 32, 32))
        sum(y.square().mean() for y in out).backward()
        optimizer.step()
    weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    return torch.equal(weights, ranks.mean_over_ranks(weights))


def train_whole_and_resumed(folder):
    """One step fails on the second rank alone."""
    faults, settings = {2: "loss"} if ranks.rank() else {}, toy_loop.EVERY_STEP
    toy_loop.train(folder / "whole", faults, **settings)
    with suppress(KeyboardInterrupt):
        toy_loop.train(folder / "resumed", faults | {8: "interrupt"}, **settings)
    ranks.barrier()
    toy_loop.train(folder / "resumed", **settings)


if __name__ == "__main__":
    with ranks.joined("cpu"):
        train_whole_and_resumed(Path(sys.argv[1]).parent)
        uses = [{"num_classes": 3}, {"features_only": True, "out_indices": (0, 1)}]
        found = {
            "gradients": [gradients(*case) for case in CASES],
            "in_step": [stays_in_step(joint=joint, **use) for joint in (False, True) for use in uses],
            "groups": groups_inside_ddp(tiny(num_classes=3)),
        }
        if ranks.rank() == 0:
            torch.save(found, sys.argv[1])
