import json
import math
import shutil
import signal
import tarfile

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from helpers import SMALL, TINY, python, save, tiny
from PIL import Image

from xtra_timm.models.checkpoints import read_checkpoint
from xtra_timm.training.loop import VitSettings
from xtra_timm.training.student import build_student
from xtra_timm.training.task import ObjectiveSettings, XtraTask
from xtra_timm.training.teacher import FrozenTeacher

KILLED_WHILE_SAVING = """
import os, signal, sys, torch
from xtra_timm.cli import main
real = torch.save
def save(state, path):
    real(state, path)
    if state["epoch"] == 2:
        os.truncate(path, 1000)
        os.kill(os.getpid(), signal.SIGKILL)
torch.save = save
main(sys.argv[1:])
"""


def log(run):
    return [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]


def test_it_learns_and_logs(xtra, recipe, pictures, tmp_path):
    config = recipe(
        epochs=15,
        volume_weight=1,
        log_interval=1,
        weight_decay_end=0.4,
        temperature_start=0.04,
        temperature_warmup_epochs=2,
    )
    xtra("pretrain", pictures, "-o", tmp_path / "run", "--config", config)
    rows = log(tmp_path / "run")
    assert [row["step"] for row in rows] == list(range(30))
    for key in ("loss_factor", "loss_volume", "orthogonality"):
        assert np.mean([row[key] for row in rows[-6:]]) < np.mean([row[key] for row in rows[:2]]), key
    last = rows[-1]
    assert sum(last[f"usage_{k}"] for k in range(8)) == pytest.approx(1)
    weights = {"loss_distill": 1, "loss_factor": 0.45, "loss_volume": 1, "loss_maps": 1}
    weights |= {"loss_summary": 0.1, "loss_unmix": 0.2, "loss_foreground": 1, "loss_patches": 10}
    assert last["loss"] == pytest.approx(sum(weight * last[key] for key, weight in weights.items()), rel=1e-5)
    assert last["lr"] < rows[15]["lr"] > rows[0]["lr"]
    decay = read_checkpoint(tmp_path / "run" / "last.pth.tar")["optimizer"]["param_groups"]
    assert [group["weight_decay"] for group in decay] == pytest.approx([0, 0.4], abs=0.01)
    assert timm.create_model("xtra_vit_tiny_patch16_joint", checkpoint_path=tmp_path / "run" / "last.pth.tar", **TINY)


def test_distillation_teaches_the_student_to_tell_pictures_apart(xtra, recipe, tmp_path):
    for i in range(16):  # stripes, whose direction and spacing outlast the augmentations
        y, x = np.mgrid[:48, :48]
        wave = np.sin((x if i % 2 else y) * (0.1 + 0.3 * (i // 2 % 2))) * 40 * (i // 4 % 2) + 50 + 150 * (i // 8)
        save(Image.fromarray(wave.astype(np.uint8)), tmp_path / "in" / f"{i}.png")
    settings = {"epochs": 60, "batch_size": 16, "log_interval": 1, "warmup_epochs": 2, "lr": 3e-3, "color_jitter": 0}
    config = recipe(**settings, drop_path=0, maps_weight=0, maps_teacher=None)
    xtra("pretrain", tmp_path / "in", "-o", tmp_path / "run", "--config", config)
    losses, chance = [row["loss_distill"] for row in log(tmp_path / "run")], 2 * math.log(16)
    assert np.mean(losses[-10:]) < min(np.mean(losses[:3]), chance) - 0.5


def test_a_run_killed_while_saving_resumes_to_the_same_weights(xtra, recipe, pictures, tmp_path):
    command = ("pretrain", pictures, "--config", recipe(epochs=4, teacher="ema", ema_decay=0.9, workers=1), "-o")
    broken, unbroken = tmp_path / "broken", tmp_path / "unbroken"
    assert python("-c", KILLED_WHILE_SAVING, *command, broken, check=False).returncode == -signal.SIGKILL
    names = ("checkpoint-0.pth.tar", "checkpoint-1.pth.tar", "last.pth.tar")
    assert [read_checkpoint(broken / name)["epoch"] for name in names] == [0, 1, 1]
    assert "Resuming after epoch 2" in xtra(*command, broken, "--resume").err
    xtra(*command, unbroken)
    ends = [read_checkpoint(run / "last.pth.tar") for run in (broken, unbroken)]
    for key in ("state_dict", "state_dict_ema", "task_state"):
        torch.testing.assert_close(ends[0][key], ends[1][key], atol=0, rtol=0)
    assert log(broken) == log(unbroken)


def test_a_run_that_names_no_optimizer_resumes_with_adamw(xtra, refused, recipe, pictures, tmp_path):
    command, record = ("pretrain", pictures, "-o", tmp_path / "run", "--config"), tmp_path / "run" / "run.json"
    xtra(*command, recipe(epochs=1))
    record.write_text(json.dumps({k: v for k, v in json.loads(record.read_text()).items() if k != "optimizer"}))
    assert "optimizer='adamw', not 'muon'" in refused(*command, recipe(optimizer="muon"), "--resume")
    assert "Resuming after epoch 1" in xtra(*command, recipe(), "--resume").err


def test_a_run_is_not_overwritten_or_resumed_by_mistake(xtra, refused, recipe, pictures, tmp_path):
    command = ("pretrain", pictures, "-o", tmp_path / "run", "--config", recipe(amp="bfloat16"))
    xtra(*command)
    assert "--resume" in refused(*command)
    assert "batch_size=8, not 4" in refused(*command, "--resume", "--batch-size", 4)
    assert "do not fill a batch" in refused(*command, "--overwrite", "--batch-size", 64)
    assert "multiple of 16" in refused(*command, "--overwrite", "--size", 40)
    assert read_checkpoint(tmp_path / "run" / "last.pth.tar")["epoch"] == 1
    xtra(*command, "--overwrite", "--epochs", 1)
    assert [path.name for path in (tmp_path / "run").glob("checkpoint-*")] == ["checkpoint-0.pth.tar"]


@pytest.mark.parametrize("packing", ["folder", "tar", "shards"])
def test_data_sources_skip_and_count_unreadable_files(xtra, recipe, pictures, tmp_path, packing):
    source = shutil.copytree(pictures, tmp_path / "data" / "train" / "class")
    (source / "03.png").write_text("damaged")
    data = tmp_path / "data"
    if packing != "folder":
        files, shards = sorted(source.iterdir()), 1 if packing == "tar" else 2
        for shard in range(shards):
            with tarfile.open(tmp_path / f"{shard}.tar", "w") as archive:
                for file in files[shard::shards]:
                    archive.add(file, file.name)
        shutil.rmtree(data)
        data = tmp_path / "0.tar" if packing == "tar" else tmp_path
    done = xtra("pretrain", data, "-o", tmp_path / "run", "--config", recipe(epochs=1))
    assert "skipped 1 unreadable" in done.err and log(tmp_path / "run")[-1]["step"] == 1


def test_a_teacher_sees_its_own_normalisation_and_size():
    model, pixels = timm.create_model("test_vit").eval(), torch.rand(2, 3, 32, 32)
    teacher = FrozenTeacher(model, {"mean": (0.1, 0.2, 0.3), "std": (2.0,) * 3}).train()
    own = (F.interpolate(pixels, 160, mode="bicubic", antialias=True) - 0.5) / 0.5
    expected = model.forward_head(model.forward_features(own), pre_logits=True)
    torch.testing.assert_close(teacher((pixels - torch.tensor([0.1, 0.2, 0.3])[:, None, None]) / 2), expected)
    assert not model.training


def test_an_ema_teacher_follows_the_student():
    task = XtraTask(tiny(True), None, ObjectiveSettings(teacher_momentum=0.75))
    before = task.average.vit.cls_token.clone()
    task.get_eval_model().cls_token.data += 1
    task.update_ema()
    torch.testing.assert_close(task.average.vit.cls_token, before + 0.25)


def test_a_joint_student_starts_from_dinov2_with_its_last_blocks_trainable(small):
    student = build_student(VitSettings(model=f"{SMALL}_joint", trainable_blocks=2), "dinov2")
    assert torch.equal(student.patch_embed.proj.weight, small.patch_embed.proj.weight)
    assert torch.equal(student.blocks[5].ls1.gamma, small.blocks[5].ls1.gamma)
    trained = {name for name, parameter in student.named_parameters() if parameter.requires_grad}
    assert {name.split(".")[1] for name in trained if name.startswith("blocks")} == {"10", "11"}
    assert "factor_token" in trained and "pos_embed" not in trained
