import json

import pytest
import timm
import torch
from helpers import MICRO_VCT, micro_vct, python, write_pictures

from xtra_timm.models.checkpoints import read_checkpoint
from xtra_timm.training.loop import Trainer
from xtra_timm.training.muon import Muon
from xtra_timm.vct.tasks import VctObjective, VctTask, swap_loss


@pytest.fixture
def vct_recipe(config):
    defaults = {"steps": 6, "epoch_steps": 2, "batch_size": 4, "settling_steps": 1, "log_interval": 1}
    defaults |= {"vqvae_steps": 4, "vqvae_batch_size": 4}
    defaults |= {"optimizer": "muon", "concept_noise": 0.3, "spread_weight": 0.04, "rate_weight": 0.0004}
    return lambda model_args=(), **settings: config(model_args=MICRO_VCT | dict(model_args), **defaults | settings)


def state(run):
    return read_checkpoint(run / "last.pth.tar")["state_dict"]


def log(run, name):
    return [json.loads(line)[name] for line in (run / "log.jsonl").read_text().splitlines()]


def test_it_learns(xtra, vct_recipe, tmp_path):
    recipe = vct_recipe(steps=120, epoch_steps=120, batch_size=16, settling_steps=100, warmup_steps=5, lr=0.02)
    xtra("vct", "train", "shapes", "-o", tmp_path / "run", "--config", recipe)
    errors, swaps = (log(tmp_path / "run", f"loss_{name}") for name in ("reconstruction", "disentangling"))
    assert errors[-1] < errors[0] / 3 and swaps[99] == 0 < swaps[100]


@pytest.mark.parametrize(("tokenizer", "stop_at"), [("patch", 4), ("vqvae", 3), ("vqvae", 5), ("vqvae", 8)])
def test_a_resumed_run_equals_an_unbroken_one(tokenizer, stop_at, xtra, refused, vct_recipe, tmp_path, monkeypatch):
    command = ["vct", "train", "shapes", "--config", vct_recipe({"image_tokenizer": tokenizer}), "-o"]
    xtra(*command, tmp_path / "whole")
    step, calls = Trainer._step, iter(range(1, 100))

    def interrupted(*args):
        if next(calls) == stop_at:
            raise KeyboardInterrupt
        return step(*args)

    monkeypatch.setattr(Trainer, "_step", interrupted)
    xtra(*command, tmp_path / "broken", code=130)
    assert "Pass --resume" in refused(*command, tmp_path / "broken")
    xtra(*command, tmp_path / "broken", "--resume")
    torch.testing.assert_close(state(tmp_path / "broken"), state(tmp_path / "whole"), atol=0, rtol=0)


def test_the_vqvae_trains_first_and_is_then_left_alone(xtra, refused, vct_recipe, tmp_path):
    run = tmp_path / "run"
    recipe = vct_recipe({"image_tokenizer": "vqvae"}, vqvae_steps=60, epoch_steps=60, warmup_steps=0, vqvae_lr=0.01)
    xtra("vct", "train", "shapes", "-o", run, "--config", recipe)
    errors = log(run / "vqvae", "loss_reconstruction")
    assert sum(errors[-5:]) < sum(errors[:5]) / 2
    assert 1 <= log(run / "vqvae", "code_perplexity")[-1] <= log(run / "vqvae", "codes_used")[-1] <= 64
    for key, value in state(run / "vqvae").items():
        assert torch.equal(state(run)[f"image_tokenizer.{key}"], value)
    assert "VQ-VAE alone" in refused("export", run / "vqvae", "-o", tmp_path / "model")


def test_both_stages_run_under_torchrun(vct_recipe, tmp_path):
    recipe = vct_recipe({"image_tokenizer": "vqvae"}, ema_decay=0.9)
    done = python("-m", "xtra_timm", "vct", "train", "shapes", "-o", tmp_path / "run", "--config", recipe, ranks=2)
    assert (
        done.stderr.count("Epoch 3/3") == 1
        and state(tmp_path / "run").keys() == micro_vct(image_tokenizer="vqvae").state_dict().keys()
    )


def test_a_folder_with_a_bad_file_trains_and_goes_on_from_its_export(xtra, vct_recipe, config, tmp_path):
    write_pictures(tmp_path / "in", 3)[0].write_bytes(b"junk")
    done = xtra("vct", "train", tmp_path / "in", "-o", tmp_path / "run", "--config", vct_recipe(workers=1))
    assert "skipped 1 unreadable" in done.err
    xtra("export", tmp_path / "run", "-o", tmp_path / "model")
    name = f"local-dir:{tmp_path / 'model'}"
    torch.testing.assert_close(timm.create_model(name, pretrained=True).state_dict(), state(tmp_path / "run"))
    xtra("vct", "train", "shapes", "-o", tmp_path / "more", "--model", name, "--steps", 1, "--lr", 1e-9)
    torch.testing.assert_close(state(tmp_path / "more"), state(tmp_path / "run"))


def test_by_default_the_loss_is_the_papers():
    model, x = micro_vct(), torch.rand(4, 3, 16, 16)
    task = VctTask(model, VctObjective(reconstruction_weight=1), 10)
    task.begin_step(0)
    terms = task(x)
    expected = (model.decode(model.encode(x)) - x).square().mean() + terms["loss_disentangling"]
    assert terms["loss_disentangling"] > 0 and terms["loss"].item() == pytest.approx(expected.item())


def test_muon_steps_a_matrix_along_its_gradients_polar_factor():
    layers = torch.nn.Sequential(torch.nn.Linear(6, 24), torch.nn.Linear(6, 24))
    before = [parameter.detach().clone() for parameter in layers.parameters()]
    gradients = [torch.randn_like(parameter) for parameter in before]
    for parameter, gradient in zip(layers.parameters(), gradients):
        parameter.grad = gradient
    Muon(layers, 0.1, 0.0).step()
    for parameter, start, gradient in zip(layers.parameters(), before, gradients):
        step = (start - parameter.detach()) / 0.1
        if step.ndim == 1:
            torch.testing.assert_close(step, gradient.sign(), atol=1e-4, rtol=0)
        else:
            u, _, vh = torch.linalg.svd(gradient, full_matrices=False)
            assert torch.cosine_similarity(step.flatten(), (u @ vh).flatten(), dim=0) > 0.96
            assert step.square().mean().sqrt() == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize(
    ("data", "flags", "settings", "message"),
    [
        ("shape", [], {}, "built-in sets are shapes and scenes"),
        ("shapes", ["--model", "vct_tiy"], {}, "Did you mean 'vct_tiny'"),
        ("shapes", ["--model", "resnet18"], {}, "not a VCT model"),
        ("shapes", ["--batch-size", 1], {}, "at least 2 pictures"),
        ("shapes", ["--size", 18], {}, "multiple of patch_size"),
        ("shapes", ["--disentangling-weight", -1], {}, "greater than or equal to 0"),
        ("shapes", [], {"model_args": {"concepts": 3}}, "unexpected keyword argument 'concepts'"),
        ("shapes", [], {"concept_noise": 0}, "need concept_noise"),
        ("shapes", ["--batch-size", 3], {"dependence_weight": 1}, "at least 4 pictures"),
        ("shapes", [], {"drop_path": 0.1}, "Unknown setting"),
    ],
)
def test_mistakes_write_nothing(data, flags, settings, message, refused, vct_recipe, tmp_path):
    assert message in refused("vct", "train", data, "-o", tmp_path / "run", "--config", vct_recipe(**settings), *flags)
    assert not (tmp_path / "run").exists()


def test_swapped_pictures_leave_the_batch_statistics_alone():
    model = micro_vct(image_tokenizer="ae").train()
    concepts = model.encode(torch.rand(4, 3, 16, 16))
    before = {name: buffer.clone() for name, buffer in model.named_buffers()}
    swap_loss(model, concepts).backward()
    torch.testing.assert_close(dict(model.named_buffers()), before, atol=0, rtol=0)
    model.encode(torch.rand(4, 3, 16, 16))
    assert any(not torch.equal(buffer, before[name]) for name, buffer in model.named_buffers())
