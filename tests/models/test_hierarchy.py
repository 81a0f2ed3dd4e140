import pytest
import timm
import torch
import torch.nn.functional as F
from helpers import PHOTOS, SMALL, tiny
from timm.optim import create_optimizer_v2

from xtra_timm import PartPredictor, XtraError
from xtra_timm.export import save_model
from xtra_timm.io.pictures import load_picture
from xtra_timm.io.preprocess import Preprocess
from xtra_timm.layers.specialists import SpecialistHead
from xtra_timm.losses import factor_loss
from xtra_timm.models.pretrained import load_factor_file

FILES = sorted(PHOTOS.glob("*.jpg"))


@pytest.mark.parametrize("assignment", ["hard", "softmax"])
@pytest.mark.parametrize("schedule", [(32, 16, 8), (9, 2), (5,), (40, 12, 6, 3)], ids=str)
@pytest.mark.parametrize("seed", range(2))
def test_each_level_is_the_assignment_times_the_one_before(seed, schedule, assignment):
    model = tiny(joint=seed, seed=seed, specialists=3, factor_schedule=schedule, assignment=assignment)
    x = torch.randn(2, 3, 48, 64)
    levels, out = model.forward_levels(x), model.forward_factors(x)
    assert [level.shape for level in levels] == [(2, count, 3, 4) for count in schedule]
    assert torch.equal(levels[-1], out.maps)
    for finer, coarser, merge in zip(levels, levels[1:], out.assignments):
        torch.testing.assert_close(coarser.flatten(2), merge @ finer.flatten(2))
        assert torch.equal(finer[:, 0], coarser[:, 0])
    for level in levels:
        assert level.min() >= 0
        torch.testing.assert_close(level.sum(dim=1), torch.ones(2, 3, 4))


def test_a_tree_worked_out_by_hand():
    """The biases are the scores. Tokens 1 and 2 merge, with a mean of 1; token 3 stays alone; a group is empty."""
    tokens = F.pad(torch.tensor([[0.0], [1.5], [0.5], [1.0]]), (2, 0))[None]
    merge = torch.tensor([[[1.0, 0, 0, 0], [0, 1, 1, 0], [0, 0, 0, 1], [0, 0, 0, 0]]])
    fine, coarse = SpecialistHead(2, 4, 1)(torch.randn(1, 1, 1, 2), tokens, [merge])
    # 1/2, 1/4 and 1/4 to the power 0.4, normalised; then 1 / (1 + exp(-1)) = 0.731 of the first part.
    assert coarse.flatten().tolist() == pytest.approx([0.3975, 0.3012, 0.3012, 0], abs=1e-3)
    assert fine.flatten().tolist() == pytest.approx([0.3975, 0.2202, 0.0810, 0.3012], abs=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_maps_gradient_reaches_the_tokens_and_the_stages(dtype):
    model = tiny(specialists=3, init_values=1.0).train()
    model.mixing.prototypes.data *= 8  # as sharp as trained ones
    with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        out = model.forward_factors(torch.randn(4, 3, 64, 64))
        factor_loss(out.patches, out.factors.detach(), out.maps).backward()
    for parameter in (model.factor_token, model.mixing.prototypes, model.aggregations[0].k.weight):
        assert parameter.grad.isfinite().all() and parameter.grad.any()


def test_it_compiles_without_a_graph_break():
    model, x = tiny(specialists=2), torch.randn(2, 3, 32, 48)
    torch.compiler.reset()
    compiled = torch.compile(model.forward_levels, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(x), model.forward_levels(x))


@pytest.mark.parametrize(("built", "stored"), [(2, 0), (0, 2), (2, 3)])
def test_a_model_takes_the_head_of_its_checkpoint(built, stored, tmp_path):
    source, model, x = tiny(seed=1, specialists=stored), tiny(specialists=built), torch.randn(2, 3, 32, 48)
    optimizer = create_optimizer_v2(model, "adamw", lr=0.1, layer_decay=0.7)
    model.load_state_dict(source.state_dict())
    optimizer.load_state_dict(create_optimizer_v2(source, "adamw", lr=0.1, layer_decay=0.7).state_dict())
    assert {id(p) for group in optimizer.param_groups for p in group["params"]} == set(map(id, model.parameters()))
    save_model(model, tmp_path / "m")
    for same in (model, timm.create_model(f"local-dir:{tmp_path / 'm'}", pretrained=True).eval()):
        torch.testing.assert_close(same.forward_factors(x), source.forward_factors(x), atol=0, rtol=0)


def test_the_earlier_tags_state_dict_suits_the_bare_name():
    earlier, x = timm.create_model(f"{SMALL}.dinov2_v1", pretrained=True).eval(), torch.randn(1, 3, 64, 64)
    model = timm.create_model(SMALL, pretrained=True).eval()
    model.load_state_dict(earlier.state_dict())
    for same in (model, timm.create_model(f"{SMALL}.dinov2_v1", pretrained=True, stage_blocks=(4, 8)).eval()):
        torch.testing.assert_close(same.forward_factors(x), earlier.forward_factors(x), atol=0, rtol=0)
    with pytest.raises(XtraError, match="have their own head"):
        timm.create_model(SMALL, specialists=0, pretrained=True)
    with pytest.raises(XtraError, match="one level, of 8"):
        PartPredictor(earlier, factors=32)


@pytest.mark.parametrize("tag", ["dinov2_v2", "dinov2_v3"])
@pytest.mark.parametrize("size", ["small", "base"])
@torch.no_grad()
def test_the_shipped_stages_do_not_collapse(size, tag):
    """Every specialist's tokens fill every group, and the trees differ. This needs no backbone."""
    name = f"xtra_vit_{size}_patch16.{tag}"
    model = timm.create_model(name, depth=1).eval()
    model.load_state_dict(load_factor_file(name), strict=False)
    tokens = model.mixing.prototypes[:, :, :-1]
    for stage in model.aggregations:
        tokens, merge = stage(tokens, True)
        assert merge.any(dim=2).all() and len(merge.unique(dim=0)) > len(merge) / 2


@torch.no_grad()
def test_the_specialists_are_chosen_by_the_picture():
    small = timm.create_model(f"{SMALL}.dinov2_v3", pretrained=True).eval()
    x = torch.stack([Preprocess.for_model(small, 224).centre(load_picture(file)) for file in FILES])
    levels, out = small.forward_levels(x), small.forward_factors(x)
    assert sum(len(labels.unique()) for labels in levels[1].argmax(dim=1)) >= 8 * len(x)
    assert len(out.assignments[0].unique(dim=0)) >= 3  # a person, a cat and a cup
    _, patches, stream = small.forward_backbone(x)
    swapped = small.tree_from(patches, stream.roll(1, dims=0)).maps[-1]
    assert (swapped.argmax(dim=1) != out.maps.argmax(dim=1)).float().mean() > 0.15


def test_labels_are_nested_in_the_pictures_own_pixels(small):
    fine, middle, coarse = (PartPredictor(small, 224, factors=count)(FILES[0]) for count in (32, 16, 8))
    assert [len(parts.maps) for parts in (fine, middle, coarse)] == [32, 16, 8] and fine.factors.shape == (32, 384)
    for child, parent in ((fine, middle), (middle, coarse)):
        pairs = set(zip(child.labels.ravel().tolist(), parent.labels.ravel().tolist()))
        assert len(pairs) == len(child.present) + 1 > len(parent.present) + 1
