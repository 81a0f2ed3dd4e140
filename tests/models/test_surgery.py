"""What people do to a timm ViT."""

import pytest
import timm
import torch
import torch.distributed as dist
from helpers import SMALL, tiny
from timm.layers import Attention
from timm.models.vision_transformer import Block
from timm.utils.onnx import onnx_export
from torch import nn

from xtra_timm import XtraError, add_factor_tokens
from xtra_timm.export import save_model

KINDS = [{}, {"joint": True}, {"specialists": 2}, {"global_pool": "factor"}, {"global_pool": "parts", "specialists": 2}]
every_kind = pytest.mark.parametrize("args", KINDS, ids=str)


class Wrapped(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x, attn_mask=None, is_causal=False):
        return self.inner(x)


def replace_block(model, i):
    block = Block(32, 2, qkv_bias=True, init_values=1.0, norm_layer=timm.layers.LayerNorm)
    block.load_state_dict(model.blocks[i].state_dict())
    model.blocks[i] = block


def replace_attention(model, i):
    attention = Attention(32, 2, qkv_bias=True)
    attention.load_state_dict(model.blocks[i].attn.state_dict())
    model.blocks[i].attn = attention


def wrap_block(model, i):
    model.blocks[i] = Wrapped(model.blocks[i])


def wrap_attention(model, i):
    model.blocks[i].attn = Wrapped(model.blocks[i].attn)


def override_attention(model, i):
    attention = model.blocks[i].attn
    attention.forward = lambda x, *args, **kwargs: Attention.forward(attention, x)


def override_block(model, i):
    block = model.blocks[i]
    block.forward = lambda x, **kwargs: Block.forward(block, x)


@every_kind
@pytest.mark.parametrize(
    "change", [replace_block, replace_attention, wrap_block, wrap_attention, override_attention, override_block]
)
def test_an_equivalent_block_gives_the_same_outputs(args, change):
    model, x = tiny(num_classes=3, init_values=1.0, **args), torch.randn(2, 3, 32, 48)
    before = model(x), model.forward_factors(x)
    for i in (0, 2):
        change(model, i)
    torch.testing.assert_close((model(x), model.forward_factors(x)), before, atol=2e-4, rtol=0)


@every_kind
def test_hooks_see_the_tokens_where_forward_features_has_them(args):
    model, x, seen = tiny(num_classes=3, reg_tokens=2, **args), torch.randn(2, 3, 32, 48), []
    last = model.blocks[-1]
    for layer in (model.blocks[0], last.norm1, last.attn.qkv, last.attn, last.mlp, last):
        layer.register_forward_hook(lambda _, __, output: seen.append(output))
    patches = model.forward_features(x)[:, model.num_prefix_tokens :]
    assert [tokens.shape[1] - model.num_prefix_tokens for tokens in seen] == [6] * 6
    torch.testing.assert_close(model.norm(seen[-1])[:, model.num_prefix_tokens :], patches)


def test_ddp_trains_with_the_backbone_in_eval_mode():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        model = nn.parallel.DistributedDataParallel(tiny(num_classes=2))
        for _ in range(2):
            model(torch.randn(2, 3, 32, 32)).sum().backward()
    finally:
        dist.destroy_process_group()
    assert not model.module.factor_token.grad.any() and model.module.cls_token.grad.any()


def test_an_assigned_head_is_saved_or_refused(tmp_path):
    model, x = tiny(), torch.randn(1, 3, 32, 32)
    model.head = nn.Linear(32, 5)
    save_model(model, tmp_path / "linear")
    assert torch.equal(timm.create_model(f"local-dir:{tmp_path / 'linear'}", pretrained=True).eval()(x), model(x))
    model.head = nn.Sequential(nn.Linear(32, 8), nn.ReLU(), nn.Linear(8, 2))
    assert model(x).shape == (1, 2)
    with pytest.raises(XtraError, match="Sequential"):
        save_model(model, tmp_path / "deep")
    assert not (tmp_path / "deep").exists()


@pytest.mark.parametrize("args", [{"global_pool": "map"}, {"global_pool": "avg", "fc_norm": True}], ids=str)
def test_any_pooling_takes_the_pretrained_weights(small, args):
    model = timm.create_model(SMALL, pretrained=True, num_classes=5, **args).eval()
    x = torch.randn(1, 3, 32, 32)
    assert model(x).shape == (1, 5)
    torch.testing.assert_close(model.forward_factors(x), small.forward_factors(x))


@pytest.mark.filterwarnings("ignore")
def test_timms_own_onnx_export_after_conversion(tmp_path):
    import onnxruntime

    vit = timm.create_model("test_vit", depth=1, img_size=32, dynamic_img_size=True, exportable=True).eval()
    x = torch.randn(1, 3, 32, 32)
    onnx_export(add_factor_tokens(vit, num_stages=0), str(tmp_path / "m.onnx"), example_input=x)
    (logits,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"input0": x.numpy()})
    assert logits == pytest.approx(vit(x).detach().numpy(), abs=1e-4)
