import errno
import json
import shutil
import tempfile

import pytest
import timm
import torch
import torch.nn.functional as F
from helpers import PHOTOS, save, tiny
from PIL import Image
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score

from xtra_timm import PartPredictor, XtraError, XtraVisionTransformer
from xtra_timm.layers.mixing import MixingHead, smoothed
from xtra_timm.models.fingerprint import backbone_state
from xtra_timm.parts import FitSettings, fit
from xtra_timm.parts.fitting import hierarchy
from xtra_timm.parts.fitting.codes import _planes, best_directions
from xtra_timm.parts.fitting.grids import Grids
from xtra_timm.parts.fitting.guests import guest_changes
from xtra_timm.parts.fitting.hierarchy import fit_specialists, install
from xtra_timm.parts.fitting.kinds import _join
from xtra_timm.parts.fitting.learning import PartTree, Spots, learn_tree
from xtra_timm.parts.fitting.numbering import numbered_from_the_top, numbered_like

QUICK = {"size": 64, "steps": 2, "starts": 1}


def test_directions_favour_wanted_over_unwanted_variance():
    directions = best_directions(torch.tensor([8.0, 3, 1]).diag(), torch.tensor([30.0, 0, 0]).diag(), 4)
    assert directions.abs().argmax(dim=1)[:3].tolist() == [1, 0, 2] and not directions[3].any()


def test_a_crowd_of_short_codes_gets_no_part_of_its_own():
    head, wing, rim = F.normalize(torch.tensor([[1, 0.4, 0], [1, -0.4, 0], [0, 0, 1.0]]), dim=1)
    codes = torch.stack([head, wing, 0.01 * rim])[torch.randint(3, (20, 60))]
    tree = learn_tree(Spots(codes, codes), [2], FitSettings(steps=40))
    assert len(tree.labels(torch.stack([head, wing]))[0].unique()) == 2


@torch.no_grad()
def test_a_fit_smooths_the_objects_codes_as_the_head_does():
    head, grid = MixingHead(16, 4), F.normalize(torch.randn(9, 12, 16), dim=2)
    unit, inside = grid.flatten(0, 1)[None], head.proj(grid)[..., 0] > 0
    wanted = smoothed(head.proj(unit), unit, head.log_sharpness.exp(), 9, 12)[0]
    assert 0 < inside.sum() < inside.numel()
    torch.testing.assert_close(_planes(head, grid)[:, inside], wanted[:, inside])


def planted(count, kind=0, scale=1):
    """Each patch is its object's species, plus a weaker direction for its part, plus noise."""
    directions, entries, truth = torch.eye(64).roll(32 * kind, dims=1), [], []
    for i in range(count):
        labels, (top, left) = torch.zeros(16, 16, dtype=torch.long), torch.randint(2, 6, (2,))
        labels[top : top + 9, left : left + 8] = torch.arange(1, 4).repeat_interleave(3)[:, None]
        labels = labels.repeat_interleave(scale, 0).repeat_interleave(scale, 1)
        inside = directions[4] + 1.2 * directions[8 + i % 4] + 0.8 * directions[labels]
        clean = torch.where(labels[..., None] > 0, inside, torch.eye(64)[0] + torch.eye(64)[16 + i % 8])
        centres = (torch.arange(len(labels)) + 0.5) / len(labels) * 2 - 1
        places = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), dim=2)
        entries.append([{"patches": clean + 0.05 * torch.randn_like(clean), "places": places} for _ in range(2)])
        truth.append(labels)
    return entries, torch.stack(truth)


@pytest.mark.parametrize(("kinds", "scale"), [(1, 1), (2, 1), (1, 2)], ids=["one kind", "two kinds", "thinned"])
@torch.no_grad()
def test_it_finds_planted_parts_for_each_kind_where_k_means_finds_species(kinds, scale):
    made = [planted(50, kind, scale) for kind in range(kinds)]
    cache, views = zip(*(entry for entries, _ in made for entry in entries))
    model, paths = tiny(embed_dim=64, factor_schedule=(7, 4), specialists=1), torch.randperm(len(cache)).tolist()
    patches = torch.stack([entry["patches"] for entry in cache])
    streams = patches.mean(dim=(1, 2))[:, None].expand(-1, 7, -1)
    specialists, kind_of = fit_specialists(
        model, Grids(cache, patches), views, paths, FitSettings(steps=60), lambda paths: None
    )
    install(model, specialists, kind_of, lambda: model.norm(streams[paths]).mean(dim=1))
    assert len(specialists) == kinds
    assert torch.equal(model.mixing.prototypes[:, 0], torch.stack([each.tokens()[0] for each in specialists]))
    tree = model.tree_from(patches, streams)
    coarse = tree.maps[-1].argmax(dim=1).split(50)
    for kind, (_, parts) in enumerate(made):
        assert normalized_mutual_info_score(parts.flatten(), coarse[kind].flatten()) > 0.9
    wanted = torch.stack([specialists[kind].tree.assignments[0].argmax(dim=0) for kind in kind_of])
    assert torch.equal(tree.assignments[0][paths].argmax(dim=1)[:, 1:] - 1, wanted)
    parts = made[0][1]
    if kinds == 1:
        assert (coarse[0] == parts).float().mean() > 0.97  # so they are also numbered from the top down
    clusters = KMeans(3, n_init=3, random_state=0).fit_predict(F.normalize(patches[:50], dim=3)[parts > 0])
    assert normalized_mutual_info_score(parts[parts > 0], clusters) < 0.5


PARENTS = torch.tensor([0, 0, 0, 1, 1, 2])


def families():
    """Spots of six fine parts, which form coarse ones of three, two and one."""
    truth = torch.randint(6, (30, 60))
    codes = torch.eye(9)[PARENTS[truth]] + 0.6 * torch.eye(9)[3 + truth] + 0.03 * torch.randn(30, 60, 9)
    return Spots(codes, codes), codes.flatten(0, 1), truth.flatten()


@pytest.mark.parametrize("seed", range(3))
def test_eq_3_learns_the_parts_and_their_merges_from_random_tokens(seed):
    torch.manual_seed(seed)
    spots, codes, truth = families()

    def scores(**settings):
        fine, coarse = learn_tree(spots, [6, 3], FitSettings(steps=80, starts=16, **settings)).labels(codes)
        return normalized_mutual_info_score(truth, fine), normalized_mutual_info_score(PARENTS[truth], coarse)

    fine, coarse = scores()
    assert fine > 0.9 and coarse > 0.99
    assert scores(factor_weight=0)[0] < 0.9


@pytest.mark.parametrize("seed", range(3))
def test_numbering_changes_no_part_and_no_merge(seed):
    torch.manual_seed(seed)
    _, codes, truth = families()
    tokens = 10 * torch.eye(9)[PARENTS] + 5 * torch.eye(9)[3:]
    fine, coarse = torch.randperm(6), torch.randperm(3)
    shuffled = PartTree(tokens[fine], [F.one_hot(PARENTS).T.float()[coarse][:, fine]])
    wanted = torch.stack([truth, PARENTS[truth]])
    like = numbered_like(shuffled, torch.stack(shuffled.labels(codes)), wanted)
    for tree in (like, numbered_from_the_top(shuffled, codes, truth / 6)):
        assert torch.equal(torch.stack(tree.labels(codes)), wanted)
        assert torch.equal(tree.assignments[0].argmax(dim=0), PARENTS)


def test_a_specialist_learns_another_kinds_parts_and_keeps_its_own():
    parts, basis = torch.randint(3, (2, 300)), torch.eye(8)
    patches = [F.normalize(basis[4 * k] + basis[4 * k + 1 + parts[k]] + 0.03 * torch.randn(300, 8)) for k in range(2)]
    tokens = F.pad(10 * basis.unflatten(0, (2, 4))[:, 1:], (0, 1))

    def right(tokens):
        """For each specialist, the share of each kind's patches that it takes for the right part."""
        scores = torch.einsum("knd,spd->sknp", F.pad(torch.stack(patches), (0, 1), value=1.0), tokens)
        return (scores.argmax(dim=3) == parts).float().mean(dim=2)

    assert right(tokens).diagonal().min() == 1 and right(tokens).flip(0).diagonal().max() < 0.5
    assert right(tokens + guest_changes(patches, tokens, 10.0)).min() > 0.99


def test_an_object_that_fills_the_frame_is_not_cut_in_half(small, tmp_path):
    cat = Image.open(PHOTOS / "cat.jpg")
    for i in range(16):
        save(cat.crop((110 + 3 * i, 50 + 2 * i, 330 + 2 * i, 260 + i)), tmp_path / f"{i}.png")
    settings = FitSettings(size=96, steps=30, starts=2, view_pictures=4)
    parts = PartPredictor(fit(tmp_path, small, settings), 96)(tmp_path / "8.png")
    assert (parts.labels > 0).mean() > 0.9 and len(parts.present) >= 6


def test_one_level_is_fitted_without_stages(pictures):
    model = fit(pictures, tiny(), FitSettings(**QUICK, model_args={"num_stages": 0}))
    assert [maps.shape[1] for maps in model.forward_levels(torch.randn(1, 3, 32, 32))] == [8]
    with pytest.raises(XtraError, match="num_stages: 0"):
        fit(pictures, tiny(), FitSettings(**QUICK, model_args={"specialists": 0}))
    with pytest.raises(XtraError, match="xtra pretrain"):
        fit(pictures, tiny(), FitSettings(**QUICK, model_args={"readout": "stream"}))


def test_a_fit_has_no_file_that_a_kill_could_leave(pictures, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(hierarchy, "install", lambda *_: seen.append([p for p in tmp_path.rglob("*") if p.is_file()]))
    fit(pictures, tiny(), FitSettings(**QUICK))
    assert seen == [[]]


def test_mistakes_are_refused_before_the_work(refused, xtra, config, pictures, tiny_name, tmp_path):
    command = ("fit", pictures, "-o", tmp_path / "m", "--model", tiny_name)
    assert "typo" in refused(*command[:2], tmp_path / "typo", *command[2:])
    assert "cache would lie" in refused(*command, "--cache", tmp_path / "m" / "cache")
    assert "blocks.3" in refused(*command, "--config", config(model_args={"depth": 6}))
    assert not (tmp_path / "m").exists()
    xtra(*command, "--factors", 3, "--config", config(**QUICK, model_args={"num_factors": 5}))
    assert timm.create_model(f"local-dir:{tmp_path / 'm'}").level_sizes == [12, 6, 3]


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
    assert json.loads((tmp_path / "m" / "config.json").read_text())["xtra_timm"]["format"] == 3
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


@pytest.mark.parametrize(("odd", "kinds"), [(20, 1), (60, 2)])
def test_a_few_pictures_in_an_odd_pose_are_no_kind_of_their_own(odd, kinds):
    """The two groups vary in ten directions each, and share four: a cosine of 0.4."""
    group_of = (torch.arange(80 + odd) >= 80).long()
    spots = (
        torch.randn(len(group_of), 64, 16) * torch.stack([torch.arange(16) < 10, torch.arange(16) >= 6])[group_of, None]
    )
    assert len(_join(torch.ones(len(spots), 16), spots, group_of, None).unique()) == kinds


def test_unlike_objects_are_not_one_kind_for_varying_as_any_object_does():
    group_of = torch.arange(8).repeat_interleave(40)
    own_ways = (torch.arange(40) // 4 == 2 + group_of[:, None]) | (torch.arange(40) < 8)
    spots = torch.randn(320, 64, 40) * own_ways[:, None]
    assert len(_join(torch.ones(320, 40), spots, group_of, None).unique()) == 1
    assert len(_join(torch.eye(40)[group_of], spots, group_of, None).unique()) == 8


def test_a_second_fit_with_a_cache_never_runs_the_blocks(pictures, lively_name, tmp_path, monkeypatch):
    fit(pictures, lively_name, FitSettings(**QUICK), cache=tmp_path)
    monkeypatch.setattr(XtraVisionTransformer, "_run_blocks", None)
    assert fit(pictures, lively_name, FitSettings(**QUICK, factors=5), cache=tmp_path).level_sizes == [20, 10, 5]
