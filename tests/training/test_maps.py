"""The map loss in training: who labels, what learns, and what the run shows of it."""

import json
import math

import pytest
import timm
import torch
import torch.nn.functional as F
from helpers import SMALL, TINY, figure, save, tiny, write_ade20k, write_image_folder
from PIL import Image
from timm.optim import create_optimizer_v2

from xtra_timm.losses.maps import matching_loss, numbering_loss
from xtra_timm.models.checkpoints import read_checkpoint
from xtra_timm.models.loading import open_model
from xtra_timm.training import student as student_module
from xtra_timm.training.collapse import CollapseWatch
from xtra_timm.training.objective import ObjectiveSettings
from xtra_timm.training.task import XtraTask
from xtra_timm.training.teacher import choose_parts_teacher

PICTURES = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def task_for(student, trained=False, **changes):
    settings = ObjectiveSettings(head_hidden_dim=8, head_dim=8, **changes)
    return XtraTask(student, None, settings, parts_teacher=choose_parts_teacher(student, trained, PICTURES, settings))


def test_parts_match_whatever_their_numbers_but_only_if_they_keep_them():
    labels = torch.arange(12).repeat(4, 1) % 3
    wanted, inside = F.one_hot(labels).mT.float(), torch.ones(4, 12)
    swapped, two_kinds = torch.stack([each.roll(i // 2, dims=0) for i, each in enumerate(wanted)]), torch.ones(2, 2)
    assert abs(matching_loss(wanted.flip(1), wanted, inside, torch.ones(4, 4))) < 0.01
    assert abs(matching_loss(swapped, wanted, inside, torch.block_diag(two_kinds, two_kinds))) < 0.01
    assert matching_loss(swapped, wanted, inside, torch.ones(4, 4)) == pytest.approx(math.log(2), abs=0.01)
    assert numbering_loss(wanted, wanted, inside) < 1e-6 < 1 < numbering_loss(wanted.roll(1, 1), wanted, inside)


@pytest.mark.parametrize(("joint", "factors"), [(False, 8), (True, 8), (False, 5)])
def test_a_student_learns_the_labellers_maps(joint, factors):
    class Colours(torch.nn.Module):
        """The background is dark, and each other patch is the part of its brightest channel."""

        def forward(self, x, grid):
            channels = F.adaptive_avg_pool2d(x, grid)
            return [F.one_hot((1 + channels.argmax(1)) * (channels.amax(1) > 0), 8).movedim(3, 1).float()]

    student = tiny(joint, 1, num_factors=factors)
    views = F.interpolate(torch.randn(8, 3, 4, 4), scale_factor=16)
    task = XtraTask(
        student, None, ObjectiveSettings(distill_weight=0, maps_weight=100), parts_teacher=Colours()
    ).train()
    optimizer, losses = create_optimizer_v2(task.trainable_module, "adamw", 5e-3), []
    for _ in range(60):
        optimizer.zero_grad()
        result = task(views, None)
        result["loss"].backward()
        optimizer.step()
        losses.append(float(result["loss_maps"]))
    assert losses[-1] < 0.7 * losses[0]
    assert all(p.grad is not None for p in task.trainable_module.parameters() if p.requires_grad)  # as DDP demands


def test_no_group_is_ever_empty(lively_name):
    student, views = tiny(True, 1), torch.randn(4, 3, 64, 64)
    student.aggregations[1].groups.data.zero_()  # the first group takes all that are free
    assert student.forward_factors(views).assignments[1].sum(dim=2).tolist() == [[1, 9, 1, 1, 1, 1, 1, 1]] * 4
    task_for(student, maps_teacher=lively_name, distill_weight=0)(views, None)["loss"].backward()
    assert torch.nn.utils.get_total_norm([p.grad for p in student.parameters() if p.grad is not None]) < 100


def test_who_labels(lively_name):
    trained, default = open_model(lively_name).model, ObjectiveSettings()
    copied = choose_parts_teacher(trained, True, PICTURES, default).model
    assert copied is not trained and torch.equal(copied.mixing.prototypes, trained.mixing.prototypes)
    assert choose_parts_teacher(trained, True, PICTURES, ObjectiveSettings(maps_weight=0)) is None
    assert (
        choose_parts_teacher(tiny(), False, PICTURES, default)
        is choose_parts_teacher(tiny(), True, PICTURES, default)
        is None
    )
    grey = choose_parts_teacher(
        tiny(in_chans=1), False, {"mean": [0.5], "std": [0.5]}, ObjectiveSettings(maps_teacher=lively_name)
    )
    assert [maps.shape[1:] for maps in grey(torch.randn(1, 1, 32, 32), (3, 3))] == [(32, 3, 3), (16, 3, 3), (8, 3, 3)]


def test_a_released_head_makes_way_for_tokens_that_it_teaches(xtra, recipe, lively_name, pictures, tmp_path):
    settings = recipe(model=lively_name, model_args={}, maps_teacher=None, min_lr=1e-3, warmup_epochs=0)
    assert (
        "New factor tokens take its place" in xtra("pretrain", pictures, "-o", tmp_path / "a", "--config", settings).err
    )
    for flags in (("--epochs", 1), ("--resume",)):
        xtra("pretrain", pictures, "-o", tmp_path / "b", "--config", settings, *flags)
    whole, resumed = (open_model(tmp_path / name).model for name in "ab")
    assert whole.has_trained_factors() and "loss_maps" in (tmp_path / "a" / "log.jsonl").read_text()
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)


def test_only_the_factors_matrices_decay():
    student = tiny()
    optimizer = create_optimizer_v2(task_for(student).trainable_module, "adamw", 1.0, 0.1)
    decayed = {id(p) for group in optimizer.param_groups if group["weight_decay"] for p in group["params"]}
    names = {n for n, p in student.named_parameters() if id(p) in decayed and not n.startswith(("blocks", "patch_"))}
    assert {name.split(".")[0] for name in names} == {"adapters", "mixing", "readout"}
    assert all(student.get_parameter(name).ndim == 2 for name in names)


def test_a_student_from_scratch_has_a_table_of_its_own_grid(xtra, recipe, pictures, tmp_path):
    args = {key: value for key, value in TINY.items() if key != "pos_embed_grid"}
    command = ("pretrain", pictures, "-o", tmp_path / "run", "--config", recipe(model_args=args, size=48, epochs=1))
    xtra(*command)
    xtra(*command, "--resume", "--epochs", 2)
    xtra("export", tmp_path / "run", "-o", tmp_path / "model")
    exported = timm.create_model(f"local-dir:{tmp_path / 'model'}", pretrained=True).eval()
    bare = timm.create_model("xtra_vit_tiny_patch16_joint", checkpoint_path=tmp_path / "run" / "last.pth.tar", **args)
    assert exported.pos_embed.shape == (1, 1 + 9, 32)
    x = torch.randn(1, 3, 64, 80)
    torch.testing.assert_close(bare.eval()(x), exported(x))


def test_a_bare_joint_name_starts_from_scratch_even_if_it_has_weights(monkeypatch):
    monkeypatch.setattr(student_module, "has_weights", lambda name: True)
    cases = [(f"{SMALL}_joint", None), (f"{SMALL}_joint", "pretrained"), (f"{SMALL}_joint.dinov2_v2", None)]
    cases += [(SMALL, None), ("runs/my_joint", None)]
    assert [student_module.resolve_init(*case) for case in cases] == ["scratch"] + ["pretrained"] * 4


def test_the_probe_scores_and_draws_and_changes_nothing(xtra, refused, recipe, pictures, tmp_path):
    run, classes = tmp_path / "run", write_image_folder(tmp_path / "classes", 4)
    settings = {"epochs": 3, "batch_size": 16}
    xtra("pretrain", pictures, "-o", tmp_path / "plain", "--config", recipe(**settings))
    command = ("pretrain", pictures, "-o", run, "--config", recipe(probe_epochs=2, **settings), "--probe", classes)
    xtra(*command)
    rows = [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]
    assert ["knn_top1" in row for row in rows] == [False, True, True]
    scores = json.loads(xtra("eval", "knn", classes, "--model", run, "--size", 32, "--json").out)
    assert rows[-1]["knn_top1"] == scores["top1"]
    assert sorted(path.name for path in (run / "overlays").iterdir()) == ["epoch-1.jpg", "epoch-2.jpg"]
    assert Image.open(run / "overlays" / "epoch-2.jpg").size == (8 * 192, 4 * 192)  # the pictures, and three levels
    states = [read_checkpoint(folder / "last.pth.tar")["state_dict"] for folder in (run, tmp_path / "plain")]
    torch.testing.assert_close(*states, atol=0, rtol=0)

    save(figure(0)[0], run / "overlays" / "epoch-1.jpg")
    assert "epoch-1.jpg would be replaced" in refused(*command, "--overwrite")
    (classes / "val" / "plain" / "0.png").write_text("damaged")
    assert "0.png" in refused(*command, "--overwrite") and (run / "last.pth.tar").exists()


def test_each_kind_of_collapse_gets_its_warning(lively_name):
    def review(change):
        model = open_model(lively_name).model.train()
        for stage in model.aggregations:  # each token finds a group of its own
            stage.q.weight.data.normal_()
            stage.k.weight.data.normal_()
        watch = CollapseWatch(model, trained=True)
        watch.see(torch.randn(8, 3, 64, 64))
        with torch.no_grad():
            change(model)
        warnings = watch.review()
        assert all(module.training for module in model.modules())
        return " ".join(warnings)

    assert review(lambda model: None) == ""
    assert "only 1 of 8 factors" in review(lambda model: model.mixing.prototypes[:, 0, -1].fill_(-100))
    assert "still in their first part" in review(lambda model: model.patch_embed.proj.weight.normal_())
    assert "stage 2 fills only 2.0 of its 8" in review(lambda model: model.aggregations[1].k.weight.zero_())
    assert "nearly one vector" in review(lambda model: model.readout.proj.bias.fill_(1e4))


@pytest.mark.parametrize(("lr", "warns"), [(1e-6, False), (1.0, True)])
def test_finetuning_a_segmenter_warns_of_collapse(xtra, config, lively_name, tmp_path, lr, warns):
    settings = config(model=lively_name, size=64, channels=4, epochs=1, batch_size=2, workers=0, lr=lr, layer_decay=1)
    done = xtra("finetune", "segment", write_ade20k(tmp_path / "data", 4), "-o", tmp_path / "run", "--config", settings)
    assert ("Warning: Collapse" in done.err) == warns


def test_a_collapsed_run_says_so_wherever_it_is_used(xtra, recipe, pictures, tmp_path, monkeypatch):
    monkeypatch.setattr(CollapseWatch, "review", lambda _: ["Collapse: the maps use only 1 of 8 factors."])
    xtra("pretrain", pictures, "-o", tmp_path / "run", "--config", recipe(epochs=1))
    for command in (("export", tmp_path / "run"), ("parts", pictures / "00.png", "--model", tmp_path / "run")):
        assert "the maps use only 1 of 8" in xtra(*command, "-o", tmp_path / command[0]).err
