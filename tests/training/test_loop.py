"""The loop's promises for a long run."""

import json
import random
import shutil
import sys
from functools import partial

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.overrides import TorchFunctionMode
from toy_loop import EVERY_STEP, ROWS, Noisy, Stream, train

from xtra_timm import XtraError
from xtra_timm.models.checkpoints import read_checkpoint
from xtra_timm.training.loop import Trainer, tf32


def interrupt(folder, step, faults=None, **changes):
    with pytest.raises(KeyboardInterrupt):
        train(folder, (faults or {}) | {step: "interrupt"}, **changes)
    return read_checkpoint(folder / "last.pth.tar")


def log(folder):
    return [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]


def assert_same(one, other):
    for key in {"state_dict", "state_dict_ema"} & one.keys():
        torch.testing.assert_close(one[key], other[key], atol=0, rtol=0)


@pytest.mark.parametrize("seed", range(8))
def test_a_run_resumes_exactly_wherever_it_is_stopped(tmp_path, capsys, seed):
    rng = random.Random(seed)
    settings = EVERY_STEP | {"seed": seed, "ema_decay": 0.9, "weight_decay_end": 0.3, "clip_grad": 0.5}
    settings |= {"optimizer": rng.choice(["adamw", "muon"]), "grad_accum_steps": rng.choice([1, 2])}
    settings |= {"amp": rng.choice([None, "bfloat16", "float16"]), "workers": int(seed == 0)}
    settings |= {"data": Stream() if seed % 4 == 1 or seed == 2 else Noisy()}
    faults, stops = {rng.randrange(1, 11): "loss"}, sorted(rng.sample(range(1, 12), 2))
    whole = train(tmp_path / "whole", faults, **settings)
    last_line = capsys.readouterr().err.splitlines()[-1]
    for stop in stops:
        interrupt(tmp_path / "broken", stop, faults, **settings)
    assert_same(train(tmp_path / "broken", faults, **settings), whole)
    assert log(tmp_path / "broken") == log(tmp_path / "whole")
    assert capsys.readouterr().err.splitlines()[-1].split(" s: ")[1] == last_line.split(" s: ")[1]


def test_checkpoints_by_time_lose_no_step_and_displace_no_epoch(tmp_path, capsys):
    interrupt(tmp_path / "often", 9, **EVERY_STEP)
    assert sorted(path.name for path in (tmp_path / "often").glob("*.tar")) == ["checkpoint-0.pth.tar", "last.pth.tar"]
    assert read_checkpoint(tmp_path / "often" / "checkpoint-0.pth.tar")["optimizer"]["state"][0]["step"] == 6
    train(tmp_path / "often")
    assert "Resuming after epoch 1 of 2, and 3 step(s) of the next." in capsys.readouterr().err
    assert interrupt(tmp_path / "rarely", 9, log_interval=1)["optimizer"]["state"][0]["step"] == 6


def test_the_result_does_not_depend_on_the_number_of_workers(tmp_path):
    assert_same(train(tmp_path / "one", epochs=1, workers=1), train(tmp_path / "two", epochs=1, workers=2))


@pytest.mark.parametrize("fault", ["input", "loss", "gradient"])
@pytest.mark.parametrize("changes", [{}, {"optimizer": "muon"}, {"amp": "float16"}], ids=str)
def test_a_non_finite_step_changes_nothing_and_is_counted(tmp_path, capsys, fault, changes):
    changes = changes | {"schedule": "linear", "min_lr": 0.01}  # a constant rate, whatever the run's length
    before = train(tmp_path, steps=8, **changes)
    after = train(tmp_path, {8: fault}, steps=9, **changes)
    del before["state_dict"]["1.num_batches_tracked"], after["state_dict"]["1.num_batches_tracked"]
    assert_same(before, after)
    torch.testing.assert_close(before["optimizer"]["state"], after["optimizer"]["state"], atol=0, rtol=0)
    skipped = [row["skipped_steps"] for row in log(tmp_path)]
    assert skipped[-1] == skipped[-2] + 1 and f"skipped {skipped[-1]} non-finite" in capsys.readouterr().err
    assert "NaN" not in (tmp_path / "log.jsonl").read_text()


@pytest.mark.parametrize("log_interval", [1, 100])
def test_only_a_run_of_failures_stops(tmp_path, log_interval):
    settings = EVERY_STEP | {"max_skipped_steps": 3, "log_interval": log_interval}
    train(tmp_path / "scattered", dict.fromkeys((1, 2, 4, 5, 7, 8), "loss"), **settings)
    assert log(tmp_path / "scattered")[-1]["skipped_steps"] == 6
    with pytest.raises(XtraError, match="not finite in 3 step.*last good checkpoint.*lower lr"):
        train(tmp_path / "failing", dict.fromkeys((7, 8, 9), "gradient"), **settings)
    kept = read_checkpoint(tmp_path / "failing" / "last.pth.tar")
    assert kept["args"].place["tally"]["skipped"] == 0
    assert all(value.isfinite().all() for value in kept["state_dict"].values())


def test_a_short_run_that_only_fails_is_no_success(tmp_path):
    with pytest.raises(XtraError, match="no checkpoint yet"):
        train(tmp_path, dict.fromkeys(range(4), "loss"), steps=4)


@pytest.mark.parametrize("change", [{"lr": 0.001}, {"clip_grad": 1e-3}, {"amp": "float16"}, {"seed": 1}], ids=str)
def test_a_resumed_run_can_be_steered(tmp_path, capsys, change):
    interrupt(tmp_path / "steered", 8, **EVERY_STEP)
    shutil.copytree(tmp_path / "steered", tmp_path / "same")
    steered, same = train(tmp_path / "steered", **EVERY_STEP | change), train(tmp_path / "same", **EVERY_STEP)
    ((key, value),) = change.items()
    assert f"Changing {key} from" in capsys.readouterr().err and steered["args"].xtra[key] == value
    assert not torch.equal(steered["state_dict"]["0.weight"], same["state_dict"]["0.weight"])
    rows, others = log(tmp_path / "steered"), log(tmp_path / "same")
    assert rows[:8] == others[:8] and len(rows) == 12
    assert rows[8]["lr"] == pytest.approx(others[8]["lr"] * (0.1 if key == "lr" else 1))


def test_a_run_goes_back_to_an_earlier_checkpoint(tmp_path):
    whole = train(tmp_path)
    shutil.copyfile(tmp_path / "checkpoint-0.pth.tar", tmp_path / "last.pth.tar")
    assert_same(train(tmp_path), whole)
    assert [row["step"] for row in log(tmp_path)] == [0, 5, 10, 11]


def test_accumulated_passes_make_the_step_of_one_batch(tmp_path):
    settings = {"data": [(row,) for row in ROWS], "plain": True, "log_interval": 1, "clip_grad": 0.5}
    whole, split = (train(tmp_path / str(count), grad_accum_steps=count, **settings) for count in (1, 4))
    torch.testing.assert_close(split["state_dict"], whole["state_dict"])
    assert log(tmp_path / "4") == [pytest.approx(row, rel=1e-4) for row in log(tmp_path / "1")]
    with pytest.raises(XtraError, match="A batch of 4 does not divide.*3 passes"):
        train(tmp_path / "3", grad_accum_steps=3)


def test_tensorboard_holds_what_the_log_does(tmp_path, monkeypatch):
    train(tmp_path / "run", tensorboard=True, log_interval=2)
    events = EventAccumulator(str(tmp_path / "run" / "tensorboard")).Reload().Scalars("loss")
    assert [(e.step, e.value) for e in events] == [(r["step"], pytest.approx(r["loss"])) for r in log(tmp_path / "run")]
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(XtraError, match=r"pip install .*\[tensorboard\]"):
        train(tmp_path / "other", tensorboard=True)
    assert not (tmp_path / "other").exists()


class Reads(TorchFunctionMode):
    """Counts the calls that would make the host wait for a GPU."""

    WAITING = {"item", "tolist", "numpy", "cpu", "nonzero", "__bool__", "__float__", "__int__", "__index__"}
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in self.WAITING
        return function(*args, **kwargs or {})


def test_a_step_of_pretraining_reads_nothing_back(xtra, recipe, pictures, lively_name, tmp_path, monkeypatch):
    step, counts = Trainer._step, []

    def counted(trainer, batches):
        batch = next(batches)
        with Reads() as reads:
            lr = step(trainer, iter([batch]))
        counts.append(reads.count)
        return lr

    monkeypatch.setattr(Trainer, "_step", counted)
    config = recipe(model=lively_name, model_args={}, epochs=1, ema_decay=0.9, maps_teacher=None)
    xtra("pretrain", pictures, "-o", tmp_path / "run", "--config", config)
    assert counts[0] > 0 == counts[1]  # the first step solves for the part codes


def test_a_compiled_run_stores_plain_weights(tmp_path, monkeypatch):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    plain = train(tmp_path / "plain")
    compile_with = partial(torch.compile, backend=backend)
    monkeypatch.setattr(torch, "compile", lambda module, **_: compile_with(module))
    interrupt(tmp_path / "compiled", 8, compile=True)
    assert graphs
    torch.testing.assert_close(train(tmp_path / "compiled")["state_dict"], plain["state_dict"])


def test_tf32_is_turned_off_everywhere_and_the_callers_choice_comes_back():
    backends = (torch.backends.cuda.matmul, torch.backends.cudnn.conv)
    with tf32(True):
        with tf32(False):
            assert [backend.fp32_precision for backend in backends] == ["ieee", "ieee"]
        assert [backend.fp32_precision for backend in backends] == ["tf32", "tf32"]
