"""Finding parts from random tokens."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import yaml
from helpers import ROOT, TIMM_REPO, TINY, needs_timm_scripts, save, tiny, write_image_folder
from PIL import Image
from sklearn.metrics import normalized_mutual_info_score

from xtra_timm import PartPredictor
from xtra_timm.export import save_model
from xtra_timm.losses.unmixing import foreground_loss, unmixing_loss
from xtra_timm.models.checkpoints import read_checkpoint
from xtra_timm.models.frozen import offered, tree_of
from xtra_timm.models.loading import open_model
from xtra_timm.training.codes import PartCodes
from xtra_timm.training.terms import kin_of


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


def loss_of(patches, maps, own_share):
    inside, kin = maps.sum(dim=1), torch.ones(len(maps), len(maps)).to(maps)
    return unmixing_loss(F.normalize(patches, dim=2), maps / inside[:, None].clamp(min=1e-6), inside, kin, own_share)


@pytest.mark.parametrize("own_share", [0.0, 0.3, 1.0])
def test_the_loss_is_eq_3_after_one_scale(own_share):
    patches, maps = torch.randn(3, 20, 8).double() + 1, torch.randn(3, 5, 20).double().softmax(dim=1)[:, 1:]
    assert loss_of(patches, maps, own_share) == pytest.approx(float(plain_loss(patches, maps, own_share)))


def test_only_other_pictures_tell_that_parts_swapped_their_numbers():
    labels = torch.arange(12).repeat(4, 1) % 3
    patches, maps = torch.eye(8)[labels] + 0.1 * torch.randn(4, 12, 8), F.one_hot(labels).mT.float()
    swapped = torch.stack([each.roll(i, dims=0) for i, each in enumerate(maps)])
    assert loss_of(patches, swapped, 1.0) == pytest.approx(float(loss_of(patches, maps, 1.0)))
    assert loss_of(patches, swapped, 0.0) > loss_of(patches, maps, 0.0) + 0.5


def test_an_empty_part_or_picture_has_a_finite_gradient():
    maps = torch.rand(2, 3, 9)
    maps[:, 0], maps[1] = 0, 0
    loss_of(torch.randn(2, 9, 4), maps.requires_grad_(), 0.2).backward()
    assert maps.grad.isfinite().all()


def test_part_codes_put_parts_before_species():
    parts, species, basis = torch.randint(3, (16, 36)), torch.arange(16) % 4, torch.eye(80)
    spots = 0.5 * basis[parts] + (1 + 0.7 * torch.randn(16, 36, 1)) * basis[10 + species][:, None]
    patches = F.normalize(spots + 0.01 * torch.randn(16, 36, 80), dim=2)
    codes = PartCodes(80, 4)
    found = codes(patches, torch.ones(16, 36), patches.mean(dim=1), (6, 6)).flatten(0, 1)

    def same_part(rows):  # how much more alike two patches are for being of one part
        cosines, same = rows @ rows.T, parts.flatten()[:, None] == parts.flatten()
        return cosines[same].mean() - cosines[~same].mean()

    assert same_part(found) > 2 * same_part(patches.flatten(0, 1))


def test_kin_are_the_most_alike():
    kin = kin_of(torch.eye(2)[[0, 1, 0, 1]] + 0.01 * torch.randn(4, 2), 2)
    assert kin.tolist() == [[1, 0, 1, 0], [0, 1, 0, 1]] * 2


def test_the_probe_learns_the_object_and_not_the_centre():
    on_object = torch.zeros(16, 8, 8, dtype=torch.long)
    for mask, (y, x) in zip(on_object, torch.randint(1, 5, (16, 2))):
        mask[y : y + 3, x : x + 3] = 1
    patches, probe = torch.eye(8)[on_object] + 0.1 * torch.randn(16, 8, 8, 8), torch.zeros(8, requires_grad=True)
    optimizer = torch.optim.Adam([probe], 0.1)
    for _ in range(30):
        optimizer.zero_grad()
        foreground_loss(patches, probe)[0].backward()
        optimizer.step()
    assert torch.equal(patches @ probe > 0, on_object.bool())


@torch.no_grad()
@pytest.mark.parametrize("joint", [False, True])
def test_map_k_is_made_by_token_k(joint):
    model, x, order = tiny(joint), torch.randn(2, 3, 64, 64), [*range(16), *(16 + torch.randperm(16)).tolist()]
    fine, _, coarse = model.forward_levels(x)
    model.factor_token.copy_(model.factor_token[:, order])
    moved = model.forward_levels(x)
    assert not torch.allclose(moved[0], fine, atol=1e-3)
    torch.testing.assert_close([moved[0], moved[2]], [fine[:, order], coarse])
    torch.testing.assert_close(torch.jit.script(model)(x), model(x))
    cached = tree_of(model, offered(model, x[0])).maps
    torch.testing.assert_close(cached, [level[:1] for level in moved], atol=2e-3, rtol=0)


@torch.no_grad()
@pytest.mark.parametrize("joint", [False, True])
def test_any_heads_weights_load_into_any_model(joint):
    heads, x = ({}, {"specialists": 0}, {"specialists": 2}, {"unmixing": True}), torch.randn(1, 3, 32, 32)
    for stored, built in itertools.permutations(heads, 2):
        source, model = tiny(joint, 1, **stored), tiny(joint, **built)
        optimizer = torch.optim.AdamW(model.parameters())
        model.load_state_dict(source.state_dict())
        torch.testing.assert_close(model.forward_factors(x), source.forward_factors(x))
        assert list(map(id, optimizer.param_groups[0]["params"])) == list(map(id, model.parameters()))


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
    start = tiny(patch_size=4, init_values=0.01)
    start.pos_embed.data.zero_()
    save_model(start, tmp_path / "start")
    for i in range(32):
        save(small_figure(i)[0], tmp_path / "in" / f"{i}.png")
    settings = yaml.safe_load((ROOT / "xtra_timm" / "configs" / "unmix_cpu.yaml").read_text())
    settings |= {"model": str(tmp_path / "start"), "init": None, "size": 64, "batch_size": 8, "kin": 8, "lr": 0.01}
    settings |= {"epochs": 20, "steps": None, "warmup_steps": 0}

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
    assert "frozen backbone" in unmix("other", trainable_blocks=3, code=1).err
    assert "frozen backbone" in unmix("other", distill_weight=1, code=1).err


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
    pairs = [f"{key}={value}" for key, value in TINY.items()]
    xtra("timm", TIMM_REPO / "train.py", *flags, "--model-kwargs", *pairs)
    columns = (tmp_path / "run" / "summary.csv").read_text().splitlines()[0]
    assert "loss_foreground" in columns and "loss_maps" not in columns
    assert open_model(tmp_path / "run").model.has_trained_factors()
