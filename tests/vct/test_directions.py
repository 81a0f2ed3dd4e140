import io
import zipfile
from pathlib import Path

import pytest
import torch
from helpers import python
from PIL import Image
from safetensors.torch import load_file
from torch import nn

from xtra_timm import XtraError
from xtra_timm.configs import load_settings
from xtra_timm.vct import find_directions
from xtra_timm.vct.directions import DirectionSettings
from xtra_timm.vct.sheets import CELL, GAP
from xtra_timm.vct.synthetic import MixedShapes

SMALL = {"size": 8, "model_args": {"patch_size": 4, "embed_dim": 16, "head_dim": 8, "depth": 1}, "directions": 3}
QUICK = SMALL | {"steps": 4, "epoch_steps": 2, "batch_size": 4, "lr": 2e-3, "min_lr": 2e-3, "warmup_steps": 0}


def generator(channels=1):
    """As a DCGAN, it takes `[B, 6, 1, 1]` and has a batch norm. Its pictures are not square."""
    torch.manual_seed(0)
    return nn.Sequential(nn.ConvTranspose2d(6, channels, (4, 8)), nn.BatchNorm2d(channels), nn.Tanh())


def export(module, path, shape=(3, 6, 1, 1), **options):
    torch.export.save(torch.export.export(module, (torch.randn(shape),), **options), path)
    return path


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_it_finds_the_axes_that_were_mixed(tmp_path):
    shapes = MixedShapes(12, size=8, seed=1)
    settings = SMALL | {"directions": 5, "steps": 250, "warmup_steps": 10, "lr": 0.01, "seed": 3}
    found = find_directions(shapes, tmp_path / "run", latent_shape=12, **settings)
    torch.testing.assert_close(found @ found.T, torch.eye(5), atol=1e-5, rtol=0)
    # The three hues. Random directions score 0.46, and one draw in a hundred 0.63.
    assert (shapes.axes[:3] @ found.T).abs().amax(dim=1).mean() > 0.7


@pytest.mark.parametrize("options", [{}, {"dynamic_shapes": [{0: torch.export.Dim.DYNAMIC}]}])
def test_a_file_gives_what_its_module_gives(options, xtra, config, tmp_path):
    module = generator()
    found = find_directions(module, tmp_path / "python", latent_shape=(6, 1, 1), **QUICK)
    assert module.training and module[0].weight.grad is None and module[1].num_batches_tracked == 0
    file = export(module.eval(), tmp_path / "generator.pt2", **options)
    assert "Warning" not in xtra("vct", "directions", file, "-o", tmp_path / "run", "--config", config(**QUICK)).err
    saved = load_file(tmp_path / "run" / "directions.safetensors")
    torch.testing.assert_close(saved["directions"], found, atol=1e-3, rtol=0)
    assert found.shape == (3, 6, 1, 1) and (saved["effects"].diff() < 0).all()
    assert Image.open(tmp_path / "run" / "traversals.png").height == 3 * (CELL // 2 + GAP)


def test_a_resumed_run_equals_an_unbroken_one_and_keeps_others_files(refused, tmp_path):
    def run(name, module=None, **more):
        return find_directions(module or generator(), tmp_path / name, latent_shape=(6, 1, 1), **QUICK | more)

    run("broken", steps=2)
    torch.testing.assert_close(run("broken", resume=True), run("whole"), atol=0, rtol=0)
    assert "and no model" in refused("vct", "show", "shapes", "--model", tmp_path / "whole", "-o", tmp_path / "out")
    with pytest.raises(XtraError, match="not what it started with"):
        run("broken", generator(3), resume=True)
    Image.new("RGB", (4, 4)).save(tmp_path / "whole" / "traversals.png")
    with pytest.raises(XtraError, match="traversals.png would be replaced"):
        run("whole", overwrite=True)


def test_directions_lie_after_the_mapping_under_torchrun(config, tmp_path):
    mapping = export(nn.Sequential(nn.Linear(2, 6), nn.Unflatten(1, (6, 1, 1))), tmp_path / "mapping.pt2", (3, 2))
    flags = ["--mapping", mapping, "-o", tmp_path / "run", "--config", config(**QUICK)]
    python("-m", "xtra_timm", "vct", "directions", export(generator(3).eval(), tmp_path / "g.pt2"), *flags, ranks=2)
    assert load_file(tmp_path / "run" / "directions.safetensors")["directions"].shape == (3, 6, 1, 1)


@pytest.mark.parametrize(
    ("after", "settings", "message"),
    [
        (lambda x: x.flatten(1), {}, "must give pictures"),
        (lambda x: (x, None), {}, "one tensor"),
        (lambda x: x.detach(), {}, "No gradient"),
        (lambda x: x.round(), {}, "No gradient"),
        (lambda x: x / 0, {}, "not finite"),
        (lambda x: x, {"latent_shape": None}, "Give latent_shape"),
        (lambda x: x, {"latent_shape": 7}, "fails on an input"),
        (lambda x: x, {"directions": 7}, "6 values"),
        (lambda x: x, {"max_shift": 0}, "greater than 0"),
        (lambda x: x, {"shift": 1}, "Did you mean 'max_shift'"),
    ],
)
def test_mistakes_write_nothing(after, settings, message, tmp_path):
    module = nn.Sequential(generator(), Applying(after))
    with pytest.raises(XtraError, match=message):
        find_directions(module, tmp_path / "run", **QUICK | {"latent_shape": (6, 1, 1)} | settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("after", "message"), [(torch.sigmoid, "pixel_range"), (lambda x: x + torch.rand_like(x), "different ways")]
)
def test_a_doubtful_generator_is_warned_of(after, message, tmp_path, capsys):
    find_directions(nn.Sequential(generator(), Applying(after)), tmp_path / "run", latent_shape=(6, 1, 1), **QUICK)
    assert message in capsys.readouterr().err


def test_other_files_are_refused_and_no_object_is_unpickled(refused, tmp_path):
    def with_member(name, content):
        with zipfile.ZipFile(tmp_path / "g.pt2") as old, zipfile.ZipFile(tmp_path / "changed.pt2", "w") as new:
            members = {member: old.read(member) for member in old.namelist()} | {f"g/{name}": content}
            for member, data in members.items():
                new.writestr(member, data)
        return refused("vct", "directions", tmp_path / "changed.pt2", "-o", tmp_path / "run")

    class Marking:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    export(generator().eval(), tmp_path / "g.pt2")
    torch.save(Marking(), pickled := io.BytesIO())
    assert "could run code" in with_member("data/sample_inputs/model.pt", pickled.getvalue())
    assert "pickled objects" in with_member("data/constants/opaque_obj_0", b"")
    assert "damaged" in with_member("models/model.json", b"{")
    torch.save(generator().state_dict(), tmp_path / "weights.pt")
    for name in ("weights.pt", "missing.pt2"):
        assert "torch.export.save" in refused("vct", "directions", tmp_path / name, "-o", tmp_path / "run")
    assert not (tmp_path / "unpickled").exists() and not (tmp_path / "run").exists()


def test_the_cpu_recipe_is_the_defaults():
    assert load_settings(DirectionSettings, "vct_directions_cpu", {}) == DirectionSettings()
