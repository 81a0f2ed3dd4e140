"""A run's folder keeps the user's files, takes one run at a time, and resumes only on the same data."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import figure, save, write_ade20k

from xtra_timm.io.files import locked


@pytest.mark.parametrize(
    "command", ["pretrain DATA", "finetune segment DATA", "vct train shapes", "vct show shapes", "export DATA"]
)
def test_a_second_run_is_refused(refused, pictures, tmp_path, command):
    words = [pictures if word == "DATA" else word for word in command.split()]
    with locked(tmp_path / "out"), ThreadPoolExecutor(1) as other:
        assert "Another run" in other.submit(refused, *words, "-o", tmp_path / "out").result()


def test_the_users_files_stay(xtra, refused, recipe, pictures, tmp_path):
    run = tmp_path / "run"
    command = ("pretrain", pictures, "-o", run, "--config", recipe(epochs=1), "--overwrite")
    run.mkdir()
    (run / "run.json").write_text('{"marathon": "3:10"}')
    assert "not from a run of xtra" in refused(*command)
    (run / "run.json").unlink()
    xtra(*command)
    names = ("results.json", "checkpoint-best.pth.tar", "checkpoint-7.pth.tar")
    for name in names:
        (run / name).write_text("mine")
    xtra(*command)
    assert "checkpoint-7.pth.tar would be replaced" in refused(*command, "--epochs", 8)
    assert [(run / name).read_text() for name in names] == ["mine"] * 3 and (run / "last.pth.tar").exists()


def test_resuming_checks_the_data_and_mends_the_records(xtra, refused, recipe, pictures, tmp_path):
    run = tmp_path / "run"
    flags = ("-o", run, "--config", recipe(epochs=1), "--resume")
    xtra("pretrain", pictures, *flags)
    (run / "run.json").write_text('{"form')
    with (run / "log.jsonl").open("ab") as log:
        log.write(b"\xff\n")
    moved = shutil.copytree(pictures, tmp_path / "moved")
    assert "Resuming after epoch 1" in xtra("pretrain", moved, *flags, "--epochs", 2).err
    assert [json.loads(line)["step"] for line in (run / "log.jsonl").read_text().splitlines()] == [0, 1, 3]
    save(figure(99)[0], moved / "03.png")
    assert "data is not what it started with" in refused("pretrain", moved, *flags)


def test_finetuning_refuses_before_it_trains(xtra, refused, config, tiny_name, tmp_path):
    data, run = write_ade20k(tmp_path / "data", 2), tmp_path / "run"
    settings = config(model=tiny_name, size=32, channels=4, epochs=1, batch_size=2, workers=0)
    command = ("finetune", "segment", data, "-o", run, "--config", settings)
    xtra(*command)
    results = (run / "results.json").read_text()
    xtra(*command, "--resume")
    assert (run / "results.json").read_text() == results
    save(figure(99)[1], data / "annotations" / "training" / "0.png")
    assert "data is not what it started with" in refused(*command, "--resume")
    photo = data / "images" / "validation" / "1.jpg"
    photo.write_bytes(photo.read_bytes()[:900])
    assert "1.jpg" in refused(*command, "--overwrite") and (run / "results.json").exists()
    (run / "results.json").write_text('{"format": 1, "task": "knn"}')
    assert "results.json would be replaced" in refused(*command, "--overwrite")


def test_a_huge_crop_is_refused(refused, recipe, pictures, tiny_name, tmp_path):
    assert "limit" in refused("pretrain", pictures, "-o", tmp_path / "run", "--config", recipe(size=4096))
    assert "limit" in refused("eval", "sepin", pictures, "--model", tiny_name, "--size", 22400)
    assert "limit" in refused("vct", "show", "shapes", "-o", tmp_path / "out", "--count", 10**6, code=2)


@pytest.mark.parametrize("setting", ["aug_repeats=3", "task='multilabel'"])
def test_the_hook_refuses_what_cannot_work(refused, tmp_path, setting):
    lines = ["import argparse", "create_loader = ClassificationTask = train_one_epoch = None"]
    lines += [f"_parse_args = lambda: (argparse.Namespace({setting}), '')", "main = lambda: _parse_args()"]
    (tmp_path / "train.py").write_text("\n".join(lines))
    assert "cannot run with --" + setting[:3] in refused("timm", tmp_path / "train.py", "--xtra-loss")


def test_edited_files_of_an_epoch_outlive_the_run(xtra, recipe, pictures, tmp_path):
    run = tmp_path / "run"
    command = ("pretrain", pictures, "-o", run, "--config", recipe(keep_checkpoints=1), "--resume")
    xtra(*command)
    (run / "checkpoint-1.pth.tar").unlink()
    (run / "checkpoint-1.pth.tar").write_text("mine")
    xtra(*command, "--epochs", 4)
    assert sorted(path.name for path in run.glob("checkpoint-*")) == ["checkpoint-1.pth.tar", "checkpoint-3.pth.tar"]


def test_one_process_in_a_slurm_job_trains_alone(xtra, recipe, pictures, tmp_path, monkeypatch):
    for name, value in {"SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}.items():
        monkeypatch.setenv(name, value)
    assert "Epoch 1/1" in xtra("pretrain", pictures, "-o", tmp_path / "run", "--config", recipe(epochs=1)).err
