"""Finding parts from random tokens."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import TIMM_REPO, TINY, needs_timm_scripts, save, tiny, write_image_folder
from PIL import Image
from sklearn.metrics import normalized_mutual_info_score

from xtra_timm import PartPredictor, XtraError
from xtra_timm.export import save_model
from xtra_timm.losses.unmixing import foreground_loss, unmixing_loss
from xtra_timm.models.checkpoints import read_checkpoint
from xtra_timm.models.loading import open_model


def plain_loss(patches, maps, own_share):
    """Picture by picture, with each mixture formed."""
    unit, losses = F.normalize(patches, dim=2), []
    for i in range(len(unit)):
        inside = maps[i].sum(dim=0)
        others = sum(maps[j] @ unit[j] for j in range(len(unit)) if j != i)
        for share, sums in ((own_share, maps[i] @ unit[i]), (1 - own_share, others)):
            mixture = (maps[i] / inside).T @ F.normalize(sums, dim=1)
            scale = (inside @ (mixture * unit[i]).sum(dim=1)) / (inside @ mixture.square().sum(dim=1))
            losses.append(share * 0.5 * (inside @ (scale * mixture - unit[i]).square().sum(dim=1) / inside.sum()).log())
    return sum(losses) / len(unit)


@pytest.mark.parametrize("own_share", [0.0, 0.3, 1.0])
def test_the_loss_is_eq_3_after_one_scale(own_share):
    patches, maps = torch.randn(3, 20, 8).double() + 1, torch.randn(3, 5, 20).double().softmax(dim=1)[:, 1:]
    assert unmixing_loss(patches, maps, own_share) == pytest.approx(float(plain_loss(patches, maps, own_share)))


def test_only_other_pictures_tell_that_parts_swapped_their_numbers():
    labels = torch.arange(12).repeat(4, 1) % 3
    patches, maps = torch.eye(8)[labels] + 0.1 * torch.randn(4, 12, 8), F.one_hot(labels).mT.float()
    swapped = torch.stack([each.roll(i, dims=0) for i, each in enumerate(maps)])
    assert unmixing_loss(patches, swapped, 1.0) == pytest.approx(float(unmixing_loss(patches, maps, 1.0)))
    assert unmixing_loss(patches, swapped, 0.0) > unmixing_loss(patches, maps, 0.0) + 0.5


def test_an_empty_part_or_picture_has_a_finite_gradient():
    maps = torch.rand(2, 3, 9)
    maps[:, 0], maps[1] = 0, 0
    unmixing_loss(torch.randn(2, 9, 4), maps.requires_grad_(), 0.2).backward()
    assert maps.grad.isfinite().all()


def test_the_probe_learns_the_object_and_not_the_centre():
    on_object = torch.zeros(16, 8, 8, dtype=torch.long)
    for mask, (y, x) in zip(on_object, torch.randint(1, 5, (16, 2))):
        mask[y : y + 3, x : x + 3] = 1
    patches, probe = torch.eye(8)[on_object] + 0.1 * torch.randn(16, 8, 8, 8), torch.zeros(8, requires_grad=True)
    optimizer = torch.optim.Adam([probe], 0.1)
    for _ in range(30):
        optimizer.zero_grad()
        foreground_loss(patches, probe.expand(16, -1)).backward()
        optimizer.step()
    assert torch.equal(patches @ probe > 0, on_object.bool())


@torch.no_grad()
@pytest.mark.parametrize("joint", [False, True])
def test_map_k_is_made_by_token_k(joint):
    model, x, order = tiny(joint, unmixing=True), torch.randn(2, 3, 64, 64), [0, *(1 + torch.randperm(31)).tolist()]
    fine, _, coarse = model.forward_levels(x)
    model.factor_token.copy_(model.factor_token[:, order])
    moved = model.forward_levels(x)
    assert not torch.allclose(moved[0], fine, atol=1e-3)
    torch.testing.assert_close([moved[0], moved[2]], [fine[:, order], coarse])
    torch.testing.assert_close(torch.jit.script(model)(x), model(x))
    torch.testing.assert_close(model.resume(model.run_front(x), model.stream_start, 4, 4)[2].maps, moved)


def test_weights_load_only_into_their_own_form():
    stored, streamed = tiny(specialists=1), tiny(unmixing=True)
    for model, other in ((stored, streamed), (streamed, stored)):
        with pytest.raises(XtraError, match="unmixing"):
            model.load_state_dict(other.state_dict())


def small_figure(seed):
    """An orange head on a red body, near the middle of a blue picture; and its mask."""
    rng, mask = np.random.default_rng(seed), np.zeros((64, 64), np.uint8)
    y, x = 4 * rng.integers(3, 6, 2)
    mask[y : y + 16, x : x + 28], mask[y + 16 : y + 32, x : x + 28] = 1, 2
    colours = np.array([[40, 90, 200], [230, 150, 20], [230, 20, 20]])
    return Image.fromarray((colours[mask] + rng.integers(0, 20, (64, 64, 3))).astype(np.uint8)), mask


@pytest.fixture
def unmix(xtra, config, tiny_name, tmp_path):
    """The shipped recipe on a random backbone, whose patches tell colours apart."""
    start = tiny(joint=True, unmixing=True, patch_size=4, init_values=0.01)
    start.pos_embed.data.zero_()
    save_model(start, tmp_path / "start")
    for i in range(32):
        save(small_figure(i)[0], tmp_path / "in" / f"{i}.png")
    settings = {"model": str(tmp_path / "start"), "train_maps": True, "trainable_blocks": 0, "cache_front": True}
    settings |= {"teacher": tiny_name, "maps_weight": 0, "distill_weight": 0.002, "patches_weight": 0.3, "size": 64}
    settings |= {"head_hidden_dim": 16, "head_dim": 8, "batch_size": 8, "lr": 0.01, "warmup_epochs": 0, "drop_path": 0}
    settings |= {"epochs": 10, "probe_epochs": None, "workers": 0}

    def run(name, *flags, code=0, **changes):
        recipe = config(**settings | changes)
        return xtra("pretrain", tmp_path / "in", "-o", tmp_path / name, "--config", recipe, *flags, code=code)

    return run


def test_pretraining_finds_the_object_and_its_parts(unmix, xtra, tmp_path):
    unmix("run")
    xtra("export", tmp_path / "run", "-o", tmp_path / "model")
    predictor, made = PartPredictor(tmp_path / "model", 64), [small_figure(100 + i) for i in range(4)]
    found = torch.cat([torch.tensor(predictor(picture).labels).flatten() for picture, _ in made])
    truth = torch.cat([torch.tensor(mask).flatten() for _, mask in made])
    assert ((found > 0) == (truth > 0)).float().mean() > 0.9
    assert normalized_mutual_info_score(truth[truth > 0], found[truth > 0]) > 0.6
    start, trained = (open_model(tmp_path / name).model.aggregations for name in ("start", "run"))
    assert all(not torch.equal(before.groups, after.groups) for before, after in zip(start, trained))


def test_a_cached_run_resumes_exactly_and_needs_a_frozen_front(unmix, tmp_path):
    flat = {"epochs": 2, "min_lr": 0.01}
    unmix("whole", **flat)
    unmix("resumed", "--epochs", 1, **flat)
    unmix("resumed", "--resume", **flat)
    whole, resumed = (read_checkpoint(tmp_path / name / "last.pth.tar")["state_dict"] for name in ("whole", "resumed"))
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)
    assert "at most 2" in unmix("other", trainable_blocks=3, code=1).err
    assert "frozen teacher" in unmix("other", teacher="ema", code=1).err


@needs_timm_scripts
def test_the_hook_unmixes_without_a_labeller(xtra, config, tiny_name, tmp_path):
    flags = [
        "--model",
        "xtra_vit_tiny_patch16_joint",
        "--img-size",
        "32",
        "-b",
        "4",
        "-j",
        "1",
        "--epochs",
        "1",
        "--opt",
        "adamw",
        "--device",
        "cpu",
    ]
    flags += ["--data-dir", write_image_folder(tmp_path / "data", 4), "--output", tmp_path, "--experiment", "run"]
    flags += [
        "--xtra-loss",
        "--xtra-no-labels",
        "--xtra-teacher",
        tiny_name,
        "--xtra-config",
        config(head_hidden_dim=8),
    ]
    pairs = [f"{key}={value}" for key, value in (TINY | {"unmixing": True}).items()]
    xtra("timm", TIMM_REPO / "train.py", *flags, "--model-kwargs", *pairs)
    columns = (tmp_path / "run" / "summary.csv").read_text().splitlines()[0]
    assert "loss_foreground" in columns and "loss_maps" not in columns
    assert open_model(tmp_path / "run").model.unmixing
