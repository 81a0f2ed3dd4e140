import pytest
import timm
import torch
import torch.nn.functional as F
from helpers import tiny
from timm.layers import set_fused_attn
from timm.optim import create_optimizer_v2
from torch.profiler import profile

from xtra_timm import XtraError
from xtra_timm.losses import factor_loss, volume_loss
from xtra_timm.metrics.factors import orthogonality
from xtra_timm.models.xtra_vit import is_factor_key

both_modes = pytest.mark.parametrize("joint", [False, True])


def test_registry():
    sizes = ("tiny", "small", "base", "large")
    with_weights = {f"xtra_vit_{size}_patch{patch}" for size in ("small", "base") for patch in (14, 16)}
    names = {f"xtra_vit_{size}_patch16{mode}" for size in sizes for mode in ("", "_joint")} | with_weights
    joint = {"xtra_vit_small_patch16_joint", "xtra_vit_base_patch16_joint"}
    assert set(timm.list_models(module="xtra")) == names | {"xtra_vit_custom"}
    assert {name.split(".")[0] for name in timm.list_models("xtra*", pretrained=True)} == with_weights | joint
    for name in names:
        model = timm.create_model(name, device="meta")
        assert model.joint == name.endswith("_joint") and model.factor_schedule == [32, 16, 8]
        assert model.stage_blocks == ([22, 23] if "large" in name else [10, 11])
    with pytest.raises(TypeError, match="joint"):
        timm.create_model("xtra_vit_tiny_patch16", joint=True)


@both_modes
@pytest.mark.parametrize(("size", "grid"), [((96, 160), (6, 10)), ((160, 96), (10, 6)), ((50, 17), (4, 2))])
def test_outputs(joint, size, grid):
    model, x = tiny(joint), torch.randn(2, 3, *size)
    out = model.forward_factors(x)
    assert out.cls.shape == (2, 32) and out.patches.shape == (2, grid[0] * grid[1], 32)
    assert out.maps.shape == (2, 8, *grid) and out.maps.min() >= 0
    assert [a.shape for a in out.assignments] == [(2, 16, 32), (2, 8, 16)]
    torch.testing.assert_close(out.maps.sum(dim=1), torch.ones(2, *grid))
    torch.testing.assert_close(out.factors.norm(dim=2), torch.ones(2, 8))
    torch.testing.assert_close(out.cls, model(x))
    assert torch.equal(out.maps, model.forward_factors(x).maps)
    torch.testing.assert_close(out.maps[1:], model.forward_factors(x[1:]).maps, atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [(96, 160), (160, 96), (100, 150)])
def test_maps_lie_where_the_picture_does(size):
    model = tiny(init_values=1e-6, pos_embed="none")
    x = torch.zeros(1, 3, *size)
    marked = x.clone()
    marked[..., :14, -14:] = torch.randn(3, 14, 14)  # top right
    change = (model.forward_factors(marked).maps - model.forward_factors(x).maps).abs().sum(dim=1)[0]
    assert divmod(int(change.argmax()), change.shape[1]) == (0, change.shape[1] - 1)


@both_modes
def test_only_joint_features_read_the_factors(joint):
    model, x = tiny(joint), torch.randn(2, 3, 32, 48)
    before = model.forward_factors(x)
    model.factor_token.data.normal_()
    after = model.forward_factors(x)
    assert torch.equal(before.patches, after.patches) != joint
    assert not torch.equal(before.factors, after.factors)


@pytest.mark.parametrize(
    ("args", "counts", "blocks"),
    [
        ({"num_stages": 0}, [8], []),
        ({"num_stages": 3}, [64, 32, 16, 8], [1, 2, 3]),
        ({"num_factors": 17}, [68, 34, 17], [2, 3]),
        ({"factor_schedule": (10, 3), "stage_blocks": (4,)}, [10, 3], [4]),
    ],
)
def test_schedules(args, counts, blocks):
    model = tiny(depth=4, **args)
    out = model.forward_factors(torch.randn(1, 3, 32, 32))
    assert model.stage_blocks == blocks and out.factors.shape[1] == out.maps.shape[1] == counts[-1]
    assert [a.shape[1:] for a in out.assignments] == list(zip(counts[1:], counts))


@pytest.mark.parametrize(
    "args",
    [{"num_stages": 4}, {"num_factors": 1}, {"factor_schedule": (8, 16)}, {"stage_blocks": (2, 9)}, {"readout": "x"}],
)
def test_bad_arguments(args):
    with pytest.raises(XtraError):
        tiny(**args)


@pytest.mark.parametrize("shape", [(1, 4, 32, 32), (3, 32, 32), (1, 3, 0, 32)])
def test_bad_pictures(shape):
    with pytest.raises(ValueError, match="Expected pictures"):
        tiny()(torch.zeros(shape))


@both_modes
def test_fused_attention_obeys_timms_switch(joint, monkeypatch):
    monkeypatch.setattr(timm.layers.config, "_USE_FUSED_ATTN", 1)  # restored afterwards
    x, outputs = torch.randn(2, 3, 32, 48), []
    for fused in (True, False):
        set_fused_attn(fused)
        model = tiny(joint)
        with profile() as trace:
            outputs.append(model.forward_factors(x))
        assert any("flash_attention" in event.key for event in trace.key_averages()) == fused
    torch.testing.assert_close(outputs[0], outputs[1], atol=1e-3, rtol=0)


@both_modes
def test_compiles_without_a_graph_break(joint):
    model, x = tiny(joint, num_classes=3), torch.randn(2, 3, 32, 48)
    torch.compiler.reset()
    compiled = torch.compile(model.forward_factors, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(x), model.forward_factors(x))
    torch.compile(model.train(), fullgraph=True, backend="eager")(x).sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


@both_modes
def test_checkpointing_keeps_the_gradients(joint):
    x, gradients = torch.randn(2, 3, 32, 32), []
    for enabled in (False, True):
        model = tiny(joint, drop_path_rate=0.2).train()
        model.set_grad_checkpointing(enabled)
        out = model.forward_factors(x)
        factor_loss(out.patches, out.factors, out.maps).backward()
        gradients.append([parameter.grad for parameter in model.parameters()])
    assert all(gradient is not None for gradient in gradients[0])
    torch.testing.assert_close(*gradients)


@both_modes
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [True, False])
def test_half_precision_trains(joint, dtype, autocast):
    model = tiny(joint).train().to(torch.float32 if autocast else dtype)
    with torch.autocast("cpu", dtype, enabled=autocast):
        out = model.forward_factors(torch.randn(4, 3, 64, 64).to(model.factor_token))
        loss = factor_loss(out.patches, out.factors, out.maps) + volume_loss(out.factors)
    loss.backward()
    assert loss.isfinite() and all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_pooled_tokens_are_orthonormal():
    assert orthogonality(tiny(readout="pooled").forward_factors(torch.randn(2, 3, 128, 128)).factors).max() < 0.1


@both_modes
def test_average_pooling_covers_patches_only(joint):
    model, x = tiny(joint, global_pool="avg", reg_tokens=2), torch.randn(2, 3, 32, 48)
    torch.testing.assert_close(model(x), model.forward_factors(x).patches.mean(dim=1))


def test_every_pooling_loads_every_others_weights():
    models = [
        tiny(global_pool=pool, seed=i)
        for i, pool in enumerate(("token", "avg", "max", "avgmax", "factor", "parts", ""))
    ]
    x = torch.randn(1, 3, 32, 32)
    for model in models[1:]:
        model.load_state_dict(models[0].state_dict())
        # Pooling by factors lengthens the sequence, and a matrix product rounds by its shape.
        torch.testing.assert_close(model.forward_factors(x).patches, models[0].forward_factors(x).patches)


@both_modes
def test_shares_sum_to_the_logits(joint):
    model, x = tiny(joint, global_pool="factor", num_classes=5), torch.randn(2, 3, 32, 48)
    model.head.bias.data.normal_()
    shares, out = model.forward_shares(x), model.forward_factors(x)
    torch.testing.assert_close(shares.sum(dim=1), model(x))
    torch.testing.assert_close(shares[:, 3], F.linear(2 * out.factors[:, 3], model.head.weight, model.head.bias / 8))
    torch.testing.assert_close(model.forward_features(x)[:, model.num_prefix_tokens :], out.patches)
    torch.testing.assert_close(torch.jit.script(model)(x), model(x))
    model.reset_classifier(5, "token")
    assert model.num_prefix_tokens == 1
    with pytest.raises(XtraError, match="global_pool='factor'"):
        model.forward_shares(x)


@both_modes
def test_intermediates_hold_no_factors(joint):
    model, x = tiny(joint), torch.randn(2, 3, 32, 48)
    _, taps = model.forward_intermediates(x, return_prefix_tokens=True, norm=True)
    assert [(f.shape, p.shape) for f, p in taps] == [((2, 32, 2, 3), (2, 1, 32))] * 3
    torch.testing.assert_close(taps[-1][0].flatten(2).mT, model.forward_factors(x).patches)
    assert set(model.forward_intermediates(x, output_dict=True)) == {"image_intermediates", "image_features"}


@both_modes
def test_init_after_to_empty(joint):
    model = tiny(joint, device="meta").to_empty(device="cpu")
    for tensor in model.state_dict().values():
        tensor.fill_(torch.nan if tensor.is_floating_point() else 7)
    model.init_weights()
    assert all(tensor.isfinite().all() for tensor in model.state_dict().values())
    assert model.joint_attention == joint and torch.equal(model.readout.proj.weight, torch.eye(32))


def test_plain_fine_tuning_leaves_the_factors_alone():
    model = tiny(num_classes=3).train()
    before = {name: value.clone() for name, value in model.named_parameters()}
    optimizer = create_optimizer_v2(model, "adamw", lr=0.1, weight_decay=0.5)
    model(torch.randn(2, 3, 32, 32)).square().sum().backward()
    optimizer.step()
    for name, value in model.named_parameters():
        assert torch.equal(value, before[name]) == is_factor_key(name), name


@both_modes
def test_the_other_modes_checkpoint_is_refused(joint):
    with pytest.raises(XtraError, match="attention.*_joint"):
        tiny(joint).load_state_dict(tiny(not joint).state_dict(), strict=False)


def test_set_input_size_keeps_the_position_table():
    model = tiny()
    table = model.pos_embed.clone()
    model.set_input_size(img_size=(64, 64), patch_size=(8, 8))
    assert torch.equal(model.pos_embed, table)
    assert model.forward_factors(torch.randn(1, 3, 32, 48)).maps.shape == (1, 8, 4, 6)


@pytest.mark.parametrize("specialists", [0, 2])
def test_an_absent_part_gets_no_share(specialists):
    model = tiny(global_pool="parts", num_classes=5, specialists=specialists)
    model.head.bias.data.normal_()
    x = torch.randn(4, 3, 32, 48)
    shares, maps = model.forward_shares(x), model.forward_factors(x).maps
    present = F.one_hot(maps.argmax(dim=1).flatten(1), 8).any(dim=1)
    assert not present.all() and torch.equal(shares.any(dim=2), present)
    torch.testing.assert_close(shares.sum(dim=1), model(x))
    torch.testing.assert_close(torch.jit.script(model)(x), model(x))
