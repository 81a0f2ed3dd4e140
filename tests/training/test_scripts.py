"""timm's real scripts. Set TIMM_REPO to a clone of huggingface/pytorch-image-models."""

import csv
import json
import shutil

import pytest
import timm
import torch
from helpers import SMALL, TIMM_REPO, TINY, needs_timm_scripts, python, write_image_folder

from xtra_timm.export import save_model
from xtra_timm.io.pictures import load_picture
from xtra_timm.io.preprocess import Preprocess
from xtra_timm.losses import maps_loss
from xtra_timm.models.checkpoints import read_checkpoint
from xtra_timm.models.loading import open_model
from xtra_timm.parts import FitSettings, fit
from xtra_timm.training import reteach as again

MODEL = ["--model", "xtra_vit_tiny_patch16", "--model-kwargs", *(f"{k}={v}" for k, v in TINY.items())]
COMMON = ["--img-size", 32, "--device", "cpu", "-b", 4]
LAUNCH = ["-m", "xtra_timm", "timm"]


@pytest.fixture
def flags(tmp_path):
    data = write_image_folder(tmp_path / "data")
    return [*MODEL, *COMMON, "-j", 1, "--data-dir", data, "--output", tmp_path, "--experiment", "run", "--epochs", 1]


def summary(tmp_path):
    return [row for row in csv.DictReader((tmp_path / "run" / "summary.csv").open()) if row["epoch"] != "epoch"]


def test_the_launcher_passes_on_what_is_not_its_own(xtra, refused, tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import sys\nif __name__ == '__main__':\n    print(sys.argv[1:])\n")
    assert xtra("timm", script, "--model", "a b", "-h").out == "['--model', 'a b', '-h']\n"
    assert "needs the train.py" in refused("timm", script, "--xtra-loss")
    assert "No such script" in refused("timm", tmp_path / "train.py")
    assert "need --xtra-loss" in refused("timm", script, "--xtra-teacher", "ema", code=2)
    assert "unknown flag --xtra-los" in refused("timm", script, "--xtra-los", code=2)


@needs_timm_scripts
def test_stock_training_resumes_and_exports(xtra, flags, tmp_path):
    extras = "--num-classes 2 --layer-decay 0.7 --model-ema --mixup 0.5 --amp --amp-dtype bfloat16 --gp factor"
    command = [TIMM_REPO / "train.py", "--device-modules", "xtra_timm", *flags, *extras.split()]
    last = tmp_path / "run" / "last.pth.tar"
    python(*command)
    python(*command, "--epochs", 2, "--resume", last)
    assert [row["epoch"] for row in summary(tmp_path)] == ["0", "1"]
    xtra("export", last, "-o", tmp_path / "model")
    model = timm.create_model(f"local-dir:{tmp_path / 'model'}", pretrained=True)
    assert model.global_pool == "factor" and torch.equal(
        model.head.weight, read_checkpoint(last)["state_dict"]["head.weight"]
    )


@needs_timm_scripts
def test_table_12_on_two_cpu_ranks(flags, tmp_path, tiny_name):
    config = ["-c", "finetune_in1k", "--model", tiny_name]
    python(*LAUNCH, TIMM_REPO / "train.py", *flags, *config, ranks=2)
    args = read_checkpoint(tmp_path / "run" / "last.pth.tar")["args"]
    assert (args.layer_decay, args.lr, args.world_size) == (0.65, 5e-4, 2)


@needs_timm_scripts
@pytest.mark.parametrize(
    ("extras", "ranks"),
    [
        ("--num-classes 2 --model-ema --layer-decay 0.7 --grad-accum-steps 2", 2),
        ("--xtra-no-labels --no-prefetcher", 1),
    ],
)
def test_the_hook(flags, config, tmp_path, tiny_name, extras, ranks):
    command = [*LAUNCH, TIMM_REPO / "train.py", "--xtra-loss", *flags, "--xtra-teacher", tiny_name, *extras.split()]
    command += ["--xtra-config", config(maps_teacher=tiny_name)]
    assert "loss_maps" in python(*command, ranks=ranks).stderr
    last = tmp_path / "run" / "last.pth.tar"
    python(*command, "--epochs", 2, "--resume", last)
    row = summary(tmp_path)[1]
    assert all(float(row[f"train_loss_{term}"]) != 0 for term in ("distill", "factor", "volume", "maps"))
    assert ("train_loss_class" in row) == ("eval_top1" in row) == (ranks == 2)
    timm.create_model("xtra_vit_tiny_patch16", checkpoint_path=last, num_classes=2 * (ranks == 2), **TINY)


@needs_timm_scripts
def test_fine_tuning_a_trained_model(xtra, lively_name, tiny_name, tmp_path, caplog):
    data = write_image_folder(tmp_path / "data", 4)
    start = ["timm", TIMM_REPO / "train.py", "--model", f"local-dir:{lively_name}", "--data-dir", data, *COMMON]
    recipe = "-j 1 --epochs 1 --num-classes 2 --opt adamw --warmup-epochs 0 --img-size 64"
    start += ["--output", tmp_path, *recipe.split()]
    xtra(*start, "--pretrained", "--lr", 1, "--experiment", "plain")
    assert "Collapse" in caplog.text and "add --xtra-loss" in caplog.text
    caplog.clear()
    hook = [*start, "--xtra-loss", "--xtra-teacher", tiny_name, "--lr", 1e-6, "--experiment", "run"]
    xtra(*hook, "--pretrained")
    assert "Collapse" not in caplog.text and "train_loss_maps" in summary(tmp_path)[0]
    last = tmp_path / "run" / "last.pth.tar"
    assert "began with --pretrained" in xtra(*hook, "--resume", last, code=1).err

    released = read_checkpoint(last)  # which stored only the heads
    released["task_state"] = {"heads": released["task_state"]["heads"]}
    torch.save(released, tmp_path / "old.pth.tar")
    resumed = ["--resume", tmp_path / "old.pth.tar", "--no-resume-opt", "--epochs", 2, "--experiment", "old"]
    assert "--initial-checkpoint" in xtra(*hook, "--pretrained", *resumed, code=1).err


@needs_timm_scripts
def test_export_teaches_the_tokens_again_after_a_plain_run(xtra, pictures, lively_name, tmp_path, monkeypatch):
    start, data = fit(pictures, lively_name, FitSettings(size=64, steps=40)), write_image_folder(tmp_path / "data", 8)
    save_model(start, tmp_path / "start")
    recipe = "-j 1 --epochs 1 --num-classes 2 --opt adamw --warmup-epochs 0 --lr 0.01 --experiment run --pretrained"
    flags = ["--model", f"local-dir:{tmp_path / 'start'}", "--data-dir", data, "--output", tmp_path, *recipe.split()]
    xtra("timm", TIMM_REPO / "train.py", *COMMON, *flags)
    monkeypatch.setattr(again, "FitSettings", lambda **options: FitSettings(size=64, steps=60, **options))
    xtra("export", tmp_path / "run", "-o", tmp_path / "kept", "--keep-tokens")
    assert "Teaching the factor tokens again" in xtra("export", tmp_path / "run", "-o", tmp_path / "taught").err
    kept, taught = (open_model(tmp_path / name).model for name in ("kept", "taught"))
    x = torch.stack([Preprocess.for_model(start, 64).centre(load_picture(path)) for path in data.rglob("*.png")])
    drift = [maps_loss(model.forward_levels(x)[-1:], start.forward_levels(x)[-1:]) for model in (kept, taught)]
    assert drift[1] < drift[0] and torch.equal(kept(x), taught(x))
    shutil.rmtree(data)
    assert "may have drifted" in xtra("export", tmp_path / "run", "-o", tmp_path / "without").err


@needs_timm_scripts
def test_fine_tuning_the_joint_weights_trains_their_factor_tokens(xtra, tmp_path):
    name, data = f"{SMALL}_joint", write_image_folder(tmp_path / "data", 4)
    recipe = "-j 1 --epochs 1 --num-classes 2 --opt adamw --warmup-epochs 0 --img-size 32 --lr 1e-5 --experiment run"
    start = ["timm", TIMM_REPO / "train.py", "--model", name, "--pretrained", "--data-dir", data, *COMMON]
    xtra(*start, "--output", tmp_path, *recipe.split())
    before, after = timm.create_model(name, pretrained=True), open_model(tmp_path / "run").as_vit()
    assert after.joint and after.level_sizes == [32, 16, 8]
    assert 0 < (after.factor_token - before.factor_token).abs().max() < 1e-3


@needs_timm_scripts
def test_the_hook_refuses_mixup(flags):
    done = python(*LAUNCH, TIMM_REPO / "train.py", *flags, "--xtra-loss", "--mixup", 0.2, check=False)
    assert done.returncode == 1 and done.stderr.startswith("xtra timm: --xtra-loss cannot run with --mixup")


@needs_timm_scripts
def test_the_other_scripts(tmp_path):
    data = ["--data-dir", write_image_folder(tmp_path / "data"), "--num-classes", 5, "-j", 1]
    name = ["--model", f"local-dir:{tmp_path / 'm'}"]
    timm.models.save_for_hf(timm.create_model(MODEL[1], num_classes=5, **TINY), tmp_path / "m")
    python(*LAUNCH, TIMM_REPO / "validate.py", *name, *COMMON, *data, "--results-file", tmp_path / "v.csv")
    assert next(csv.DictReader((tmp_path / "v.csv").open()))["top5"] == "100.0"
    python(
        *LAUNCH,
        TIMM_REPO / "inference.py",
        "--fullname",
        *name,
        *COMMON,
        *data,
        "--results-dir",
        tmp_path,
        "--results-file",
        "i",
    )
    assert len((tmp_path / "i.csv").read_text().splitlines()) == 17
    out = python(
        *LAUNCH, TIMM_REPO / "benchmark.py", *MODEL, *COMMON, "--bench", "inference", "--num-bench-iter", 5
    ).stdout
    assert json.loads(out.split("--result\n")[1])["infer_samples_per_sec"] > 0
