import pytest
import timm
import torch

from xtra_timm import XtraError, add_factor_tokens
from xtra_timm.export import save_model

SHRINK = {"embed_dim": 48, "depth": 3, "num_heads": 2, "img_size": 64, "patch_size": 16}


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("vit_base_patch16_clip_quickgelu_224", {}),
        ("deit_tiny_patch16_224", {}),
        ("deit3_small_patch16_224", {}),
        ("vit_small_patch14_reg4_dinov2", {"dynamic_img_size": True}),
        ("vit_giant_patch14_dinov2", {}),
        ("vit_base_patch16_siglip_224", {}),
        ("vit_medium_patch16_gap_256", {}),
        ("vit_tiny_patch16_224", {"qk_norm": True, "reg_tokens": 2, "norm_layer": "rmsnorm"}),
    ],
)
@torch.no_grad()
def test_outputs_are_unchanged_and_survive_saving(name, args, tmp_path):
    vit = timm.create_model(name, **SHRINK | args).eval()
    for parameter in vit.parameters():
        parameter.add_(0.05 * torch.randn_like(parameter))
    model = add_factor_tokens(vit, num_factors=5)
    x = torch.randn(2, 3, 96 if args.get("dynamic_img_size") else 64, 64)
    torch.testing.assert_close(model(x), vit(x))
    torch.testing.assert_close(model.forward_features(x), vit.forward_features(x))
    assert model.forward_factors(torch.randn(1, 3, 32, 80)).maps.shape == (1, 5, 2, 5)
    save_model(model, tmp_path / "model")
    loaded = timm.create_model(f"local-dir:{tmp_path / 'model'}", pretrained=True).eval()
    assert torch.equal(loaded(x), model(x)) and tuple(loaded.pretrained_cfg["mean"]) == vit.pretrained_cfg["mean"]
    torch.testing.assert_close(loaded.forward_factors(x), model.forward_factors(x), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("name", "args", "cause"),
    [
        ("test_resnet", {}, "ResNet"),
        ("deit_tiny_distilled_patch16_224", SHRINK, "Distilled"),
        ("vit_base_patch16_rpn_224", SHRINK, "ResPostBlock"),
    ],
)
def test_other_architectures_are_refused(name, args, cause):
    with pytest.raises(XtraError, match=f"{name}.*{cause}"):
        add_factor_tokens(timm.create_model(name, **args))


def test_an_altered_vit_is_refused():
    vit = timm.create_model("vit_tiny_patch16_224", **SHRINK)
    vit.blocks[2].mlp.act = torch.nn.Sigmoid()
    with pytest.raises(XtraError, match="something other"):
        add_factor_tokens(vit)
