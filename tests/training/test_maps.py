"""The map loss in training: who labels, what learns, and what the run shows of it."""

import json

import pytest
import timm
import torch
from helpers import SMALL, TINY, figure, save, tiny, write_ade20k, write_image_folder
from PIL import Image
from timm.optim import create_optimizer_v2

from xtra_timm import XtraError
from xtra_timm.losses import maps_loss
from xtra_timm.models.checkpoints import read_checkpoint
from xtra_timm.models.loading import open_model
from xtra_timm.training import student as student_module
from xtra_timm.training.collapse import CollapseWatch
from xtra_timm.training.labeller import choose_labeller
from xtra_timm.training.objective import ObjectiveSettings
from xtra_timm.training.task import XtraTask

PICTURES = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def task_for(student, trained=False, **changes):
    settings = ObjectiveSettings(head_hidden_dim=8, head_dim=8, **changes).for_student(trained)
    return XtraTask(student, None, settings, labeller=choose_labeller(student, trained, PICTURES, settings))


@pytest.mark.parametrize(("specialists", "levels"), [(0, 1), (2, 3)])
def test_the_students_own_view_is_labelled_at_every_level(lively_name, specialists, levels):
    student, labeller, views = (
        tiny(True, 1, specialists=specialists),
        open_model(lively_name).model,
        torch.randn(4, 3, 64, 64),
    )
    found = task_for(student, maps_teacher=lively_name)(views, None)["loss_maps"]
    expected = maps_loss(student.forward_levels(views[2:]), labeller.forward_levels(views[2:])[-levels:])
    torch.testing.assert_close(found, expected.detach())


@pytest.mark.parametrize("readout", ["pooled", "stream"])
def test_a_student_learns_the_labellers_maps(lively_name, readout):
    student, views = tiny(True, 1, specialists=2, readout=readout, assignment="softmax"), torch.randn(4, 3, 48, 48)
    task = task_for(student, maps_teacher=lively_name, maps_weight=10).train()
    before = {key: value.clone() for key, value in task.labeller.state_dict().items()}
    optimizer, losses = create_optimizer_v2(task.trainable_module, "adamw", 5e-3), []
    for _ in range(12):
        optimizer.zero_grad()
        result = task(views, None)
        result["loss"].backward()
        optimizer.step()
        losses.append(float(result["loss_maps"]))
    assert losses[-1] < 0.7 * losses[0]
    assert all(p.grad is not None for p in task.trainable_module.parameters() if p.requires_grad)  # as DDP demands
    torch.testing.assert_close(task.labeller.state_dict(), before, atol=0, rtol=0)


def test_a_trained_student_is_held_to_its_own_start(lively_name):
    student, views = open_model(lively_name).model, torch.randn(4, 3, 64, 64)
    task = task_for(student, trained=True).train()
    terms = ("loss_maps", "loss_patches")
    assert [float(task(views, None)[term]) for term in terms] == pytest.approx([0, 0], abs=1e-5)
    student.patch_embed.proj.weight.data.normal_()
    assert all(task(views, None)[term] > 0.01 for term in terms)


def test_an_empty_group_does_not_blow_up_the_gradient(lively_name):
    student, views = tiny(True, 1, specialists=2, readout="pooled"), torch.randn(4, 3, 64, 64)
    student.aggregations[1].k.weight.data.zero_()  # the first group takes all
    assert (student.forward_levels(views)[-1].amax(dim=(2, 3)) == 0).any()
    task_for(student, maps_teacher=lively_name, distill_weight=0)(views, None)["loss"].backward()
    assert torch.nn.utils.get_total_norm([p.grad for p in student.parameters() if p.grad is not None]) < 100


def test_the_default_labeller(small, lively_name, capsys):
    default = ObjectiveSettings()
    labeller = choose_labeller(tiny(True, in_chans=1), False, {"mean": [0.5], "std": [0.5]}, default)
    assert torch.equal(labeller.model.mixing.prototypes, small.mixing.prototypes)
    assert list(labeller(torch.randn(1, 1, 32, 32)).maps) == [32, 16, 8]
    assert choose_labeller(tiny(True), False, PICTURES, ObjectiveSettings(maps_weight=0)) is None
    assert not capsys.readouterr().err
    assert choose_labeller(tiny(True, num_factors=5), False, PICTURES, default) is None
    assert "There is no map loss" in capsys.readouterr().err
    with pytest.raises(XtraError, match="xtra fit --factors 5"):
        choose_labeller(tiny(True, num_factors=5), False, PICTURES, ObjectiveSettings(maps_teacher=lively_name))


@pytest.mark.parametrize(
    ("weights", "blocks"),
    [
        ({}, {"readout", "mixing", "aggregations"}),
        ({"factor_weight": 0, "volume_weight": 0}, {"mixing"}),
        ({"factor_weight": 0, "volume_weight": 0, "maps_weight": 0}, set()),
    ],
)
def test_factor_matrices_decay_if_a_loss_trains_them(tiny_name, weights, blocks):
    student = tiny()
    task = task_for(student, maps_teacher=tiny_name, **weights)
    task.decay_factors()
    optimizer = create_optimizer_v2(task.trainable_module, "adamw", 1.0, 0.1)
    decayed = {id(p) for group in optimizer.param_groups if group["weight_decay"] for p in group["params"]}
    names = {n for n, p in student.named_parameters() if id(p) in decayed and not n.startswith(("blocks", "patch_"))}
    assert {name.split(".")[0] for name in names} == blocks
    assert all(name.endswith(".weight") and student.get_parameter(name).ndim == 2 for name in names)
    task.train()(torch.randn(4, 3, 64, 64), None)["loss"].backward()
    matrices = {
        n: p for n, p in student.named_parameters() if n.startswith(("readout", "mixing", "aggr")) and p.ndim == 2
    }
    assert {name.split(".")[0] for name, p in matrices.items() if p.grad.any()} == blocks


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
    settings = {"epochs": 3, "batch_size": 16, "model_args": TINY | {"specialists": 2}}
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
