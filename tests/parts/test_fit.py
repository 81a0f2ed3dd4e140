import errno
import json
import shutil

import pytest
import timm
import torch
import torch.nn.functional as F
from helpers import tiny
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score

from xtra_timm.evaluation import evaluate_factors
from xtra_timm.layers.mixing import MixingHead
from xtra_timm.models.fingerprint import backbone_state
from xtra_timm.parts.fitting.foreground import fit_foreground
from xtra_timm.parts.fitting.parts import best_directions, fit_parts
from xtra_timm.training import FitSettings, fit

QUICK = {"size": 64, "token_steps": 2}


def test_directions_favour_wanted_over_unwanted_variance():
    directions = best_directions(torch.tensor([8.0, 3, 1]).diag(), torch.tensor([30.0, 0, 0]).diag(), 4)
    assert directions.abs().argmax(dim=1)[:3].tolist() == [1, 0, 2] and not directions[3].any()


def test_it_finds_planted_parts_where_k_means_finds_species():
    """Each patch is its object's species, plus a weaker direction for its part, plus noise."""
    directions = torch.eye(32)
    cache, views, truth = {}, {}, []
    for i in range(32):
        labels, (top, left) = torch.zeros(16, 16, dtype=torch.long), torch.randint(2, 6, (2,))
        labels[top : top + 9, left : left + 8] = torch.arange(1, 4).repeat_interleave(3)[:, None]
        inside = directions[4] + 1.2 * directions[8 + i % 4] + 0.8 * directions[labels]
        clean = torch.where(labels[..., None] > 0, inside, directions[0] + directions[16 + i % 8])
        centres = torch.linspace(-15 / 16, 15 / 16, 16)
        places = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), dim=2)
        cache[i] = {"patches": clean + 0.1 * torch.randn_like(clean)}
        views[i] = {"patches": clean + 0.1 * torch.randn_like(clean), "places": places}
        truth.append(labels)
    head, truth = MixingHead(32, 4).requires_grad_(False), torch.stack(truth)
    fit_foreground(head, cache, range(32))
    fit_parts(head, cache, views, range(32), FitSettings(factors=4))
    patches = F.normalize(torch.stack([entry["patches"] for entry in cache.values()]), dim=3)
    found = head(patches).argmax(dim=1)
    assert (found == truth).float().mean() > 0.97  # so the parts are also numbered from the top down
    clusters = KMeans(3, n_init=3, random_state=0).fit_predict(patches[truth > 0])
    assert normalized_mutual_info_score(truth[truth > 0], clusters) < 0.5


def test_the_stream_alone_learns(pictures):
    def after(steps):
        settings = FitSettings(size=64, token_steps=steps, token_lr=1e-2, model_args={"readout": "stream"})
        return evaluate_factors(fit(pictures, tiny(), settings), sorted(pictures.iterdir()), 64)

    before, trained = after(1), after(60)
    assert trained["residual"] < before["residual"] and trained["orthogonality"] < before["orthogonality"] / 2


def test_a_seed_fixes_the_result_and_the_source_is_untouched(pictures, tmp_path):
    source = tiny()
    first, second = (fit(pictures, source, FitSettings(**QUICK), cache=tmp_path) for _ in range(2))
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(backbone_state(first), backbone_state(source), atol=0, rtol=0)
    torch.testing.assert_close(source.state_dict(), tiny().state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("plain", [False, True])
def test_the_command_writes_a_timm_folder(xtra, config, pictures, tiny_name, tmp_path, plain):
    if plain:
        timm.models.save_for_hf(timm.create_model("test_vit"), tmp_path / "vit", safe_serialization=True)
    folder = shutil.copytree(pictures, tmp_path / "in")
    (folder / "bad.jpg").write_text("not a picture")
    source = f"local-dir:{tmp_path / 'vit'}" if plain else tiny_name
    done = xtra("fit", folder, "-o", tmp_path / "m", "--model", source, "--factors", 5, "--config", config(**QUICK))
    assert "bad.jpg" in done.err and "Skipped 1 unreadable" in done.err
    model = timm.create_model(f"local-dir:{tmp_path / 'm'}", pretrained=True).eval()
    x = torch.randn(1, 3, 160, 160)
    assert model.factor_schedule == [20, 10, 5]
    torch.testing.assert_close(model(x), timm.create_model(source, pretrained=True).eval()(x))
    assert json.loads((tmp_path / "m" / "config.json").read_text())["xtra_timm"]["format"] == 1
    xtra("parts", folder / "00.png", "-o", tmp_path / "out", "--model", f"local-dir:{tmp_path / 'm'}", "--size", 32)


def test_nothing_is_lost(xtra, refused, config, pictures, tiny_name, tmp_path, monkeypatch):
    out = tmp_path / "models" / "m"
    command = ("fit", pictures, "-o", out, "--model", tiny_name, "--config", config(**QUICK))
    assert "Too few pictures to fit: 1" in refused("fit", pictures / "00.png", *command[2:])
    assert "holds other files" in refused(*command, "-o", pictures, "--overwrite")
    xtra(*command)
    (out / "notes.txt").write_text("mine")
    weights = (out / "model.safetensors").read_bytes()
    assert "--overwrite" in refused(*command)

    def full_disk(*args, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(timm.models._hub, "save_config_for_hf", full_disk)
        assert "No space left" in xtra(*command, "--overwrite", "--seed", 1, code=1).err
    assert (out / "model.safetensors").read_bytes() == weights and list(out.parent.iterdir()) == [out]
    xtra(*command, "--overwrite", "--seed", 1)
    assert (out / "model.safetensors").read_bytes() != weights and (out / "notes.txt").read_text() == "mine"
