import pytest
import timm
import torch
from helpers import micro_vct
from torch.profiler import profile

from xtra_timm import XtraError
from xtra_timm.export import save_model
from xtra_timm.vct import scenes as vct_scenes
from xtra_timm.vct.tasks import reconstruct, swap_loss

UNORDERED = [{"image_tokenizer": kind} for kind in ("patch", "cnn", "ae", "vqvae")]
UNORDERED += [{"image_tokenizer": kind, "mask_decoder": True} for kind in ("patch", "ae")]
VARIANTS = UNORDERED + [{"detokenizer": kind} for kind in ("cnn", "transformer")]


def pixels(count=3):
    return 2 * torch.rand(count, 3, 16, 16) - 1


def test_base_has_the_papers_size():
    model = timm.create_model("vct_base")
    with torch.no_grad():
        tokens = model.image_tokenizer(torch.zeros(1, 3, 64, 64))
        concepts = model.tokenizer(tokens)
        assert (tokens.shape, concepts.shape) == ((1, 256, 256), (1, 20, 256))
        assert model.detokenizer(concepts).shape == (1, 256, 128) and model.decode(concepts).shape == (1, 3, 64, 64)
    assert (len(model.tokenizer.read), len(model.detokenizer.read)) == (6, 4)
    assert timm.list_models(module="vct") == ["vct_base", "vct_tiny"]


@pytest.mark.parametrize("slot", range(4))
@torch.no_grad()
def test_a_prototype_affects_its_own_token_alone(slot):
    model, x = micro_vct(depth=3), pixels()
    before = model.encode(x)
    model.tokenizer.prototypes[slot] += torch.randn(16)
    changed = (model.encode(x) != before).any(dim=2)
    assert changed[:, slot].all() and changed.sum() == len(x)


@pytest.mark.parametrize("args", UNORDERED, ids=str)
@torch.no_grad()
def test_decoding_ignores_the_order_of_concepts(args):
    model, concepts = micro_vct(**args), 3 * torch.randn(5, 4, 16)
    for _ in range(4):
        torch.testing.assert_close(model.decode(concepts[:, torch.randperm(4)]), model.decode(concepts))
    assert not torch.equal(model.decode(concepts.flip(0)), model.decode(concepts))


@pytest.mark.parametrize("args", VARIANTS, ids=str)
def test_each_loss_trains_what_it_should(args):
    def trained(loss):
        gradients = torch.autograd.grad(loss, list(named.values()), allow_unused=True, retain_graph=True)
        return {name for name, gradient in zip(named, gradients) if gradient is not None}

    model = micro_vct(**args).train()
    named = {name: p for name, p in model.named_parameters() if p.requires_grad}
    concepts, loss, _ = reconstruct(model, pixels(8))
    assert model.decode(concepts).shape == (8, 3, 16, 16) and trained(loss) == set(named)
    assert trained(swap_loss(model, concepts)) == {name for name in named if name.startswith("tokenizer.")}


def test_the_vqvae_stays_frozen():
    model = micro_vct(image_tokenizer="vqvae").train()
    before = {key: value.clone() for key, value in model.image_tokenizer.state_dict().items()}
    reconstruct(model, pixels())[1].backward()
    torch.testing.assert_close(model.image_tokenizer.state_dict(), before, atol=0, rtol=0)
    assert all(p.grad is None for p in model.image_tokenizer.parameters())


@torch.no_grad()
def test_swaps_and_interpolations():
    model, a, b = micro_vct(), pixels(), pixels()
    first, second = model.encode(a), model.encode(b)
    mixed = torch.stack([first[:, 0], second[:, 1], first[:, 2], second[:, 3]], dim=1)
    torch.testing.assert_close(model.swap(a, b, [1, 3]), model.decode(mixed))
    torch.testing.assert_close(model.swap(first, b, []), model.decode(first))
    torch.testing.assert_close(model.swap(a[:1], second, range(4)), model.decode(second))
    torch.testing.assert_close(model.interpolate(a, b, 0.25), model.decode(0.75 * first + 0.25 * second))
    torch.testing.assert_close(model.interpolate(a, b, 0.5, [1, 3]), model.decode((first + mixed) / 2))


@torch.no_grad()
def test_a_layer_depends_on_its_own_concept_alone():
    model, concepts = micro_vct(mask_decoder=True), torch.randn(2, 4, 16)
    layers = model.decode_layers(concepts)
    torch.testing.assert_close(layers.masks.sum(dim=1), torch.ones(2, 16, 16))
    torch.testing.assert_close(model.decode(concepts[:, 2:3]), layers.pixels[:, 2])


@torch.no_grad()
def test_scenes_come_apart_and_together(monkeypatch):
    model = micro_vct()
    monkeypatch.setattr(model, "decode", lambda concepts: concepts.sum(dim=1).view(-1, 1, 4, 4))  # objects add up
    objects, first, second = torch.eye(16), torch.zeros(1, 4, 16), torch.zeros(1, 4, 16)
    first[0, 0], first[0, 1], second[0, 1], second[0, 2] = objects[0], objects[1], 2 * objects[2], objects[3]
    background = vct_scenes.background_token(model, torch.cat([first, second]))
    assert not background.any()
    assert torch.equal(vct_scenes.decompose(model, first, background).flatten(2), first)
    both = vct_scenes.recombine(model, first, second, background)
    assert torch.equal(both.flatten(), objects[0] + 2 * objects[2] + objects[3])


@pytest.mark.parametrize("args", VARIANTS + [{"num_classes": 3}], ids=str)
@torch.no_grad()
def test_a_saved_model_loads_through_timm(args, tmp_path):
    model, x = micro_vct(**args), pixels()
    save_model(model, tmp_path / "model")
    loaded = timm.create_model(f"local-dir:{tmp_path / 'model'}", pretrained=True).eval()
    assert torch.equal(loaded.decode(loaded.encode(x)), model.decode(model.encode(x)))
    assert torch.equal(loaded(x), model(x)) and loaded.pretrained_cfg["input_size"][1] == 16


@torch.no_grad()
def test_timms_contract_and_fused_attention():
    model, x = micro_vct(num_classes=5), pixels()
    with profile() as trace:
        assert model(x).shape == (3, 5) and model.get_classifier().out_features == 5
    assert any("flash_attention" in event.key for event in trace.key_averages())
    model.reset_classifier(0, "")
    assert torch.equal(model(x), model.encode(x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: micro_vct(img_size=18), "multiple of patch_size"),
        (lambda: micro_vct(image_tokenizer="beit"), "one of vqvae, ae, patch"),
        (lambda: micro_vct(image_tokenizer="ae", img_size=12, patch_size=3), "power of two"),
        (lambda: micro_vct(image_tokenizer="vqvae", mask_decoder=True), "cannot draw masks"),
        (lambda: micro_vct(detokenizer="cnn", mask_decoder=True), "one concept at a time"),
        (lambda: micro_vct(detokenizer="transformer", num_concepts=17), "at most 16"),
        (lambda: micro_vct().encode(torch.zeros(1, 3, 32, 32)), r"\[B, 3, 16, 16\]"),
        (lambda: micro_vct().decode(pixels()), "Expected concepts"),
        (lambda: micro_vct().decode_layers(torch.zeros(1, 4, 16)), "mask_decoder=True"),
        (lambda: micro_vct().swap(pixels(), pixels(), 4), "from 0 to 3"),
        (lambda: micro_vct().swap(pixels(), pixels(2), 0), "3 sources and 2 targets"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(XtraError, match=message):
        call()
