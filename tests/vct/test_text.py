import json
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import MICRO_VCT, micro_vct
from PIL import Image
from stand_in_tokenizers import write_image_text_model

from xtra_timm import XtraError
from xtra_timm.export import save_model
from xtra_timm.models.loading import open_model
from xtra_timm.vct import described_tokens, encode_text
from xtra_timm.vct.data import square_pixels
from xtra_timm.vct.image_text import ImageTextModel, open_image_text_model
from xtra_timm.vct.sheets import to_picture
from xtra_timm.vct.tasks import reconstruct

CLIP = {"image_tokenizer": "clip", "clip_args": {"size": 8, "components": 6, "grid": 2}}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return str(write_image_text_model(tmp_path_factory.mktemp("siglip")))


@pytest.fixture
def edit(source, tmp_path):
    save_model(micro_vct(**CLIP, tokenizer_source=source), tmp_path / "model")
    return ["vct", "edit", "--model", tmp_path / "model", "--text", "a red floor", "-o"]


@pytest.mark.parametrize(("family", "decoder"), [("Siglip", "patch"), ("CLIP", "ae")])
def test_it_trains_on_cached_embeddings(family, decoder, xtra, config, pictures, tmp_path, monkeypatch):
    args = MICRO_VCT | CLIP | {"clip_args": CLIP["clip_args"] | {"decoder": decoder}}
    command = ["vct", "train", pictures, "--config", config(model_args=args, steps=2, batch_size=4)]
    command += ["--tokenizer-source", write_image_text_model(tmp_path / "source", family), "-o"]
    xtra(*command, tmp_path / "run")
    model = open_model(tmp_path / "run").model
    tokenizer, pixels = model.image_tokenizer, [square_pixels(Image.open(path), 16) for path in pictures.iterdir()]
    embeddings = tokenizer.encoder().embed_pictures(torch.stack(pixels), 8)
    whitened = (embeddings - tokenizer.mean) @ tokenizer.axes / tokenizer.deviations
    torch.testing.assert_close(whitened.T.cov()[:2, :2], torch.eye(2), atol=0.01, rtol=0)
    cached, direct = (reconstruct(model, torch.stack(pixels), 0, given) for given in (embeddings, None))
    torch.testing.assert_close(cached.concepts, direct.concepts)
    assert all(grad is not None for grad in torch.autograd.grad(cached.loss, list(model.parameters())))  # for DDP
    assert encode_text(model, "a red floor").shape == (1, 4, 16)
    monkeypatch.delattr(ImageTextModel, "embed_pictures")
    xtra(*command, tmp_path / "again", "--disentangling-weight", 0)


def test_a_text_goes_where_pictures_like_it_lie(source):
    model = micro_vct(**CLIP | {"clip_args": {"grid": 2}}, tokenizer_source=source)
    tokenizer, embeddings = model.image_tokenizer, torch.randn(500, 16) @ (torch.eye(16) + 0.1 * torch.randn(16, 16))
    tokenizer.fit(embeddings)
    likeness = embeddings @ tokenizer.encoder().embed_texts(["a red floor"])[0]
    slope, intercept = np.polyfit(likeness, embeddings, 1)
    expected = torch.tensor(intercept + slope * float(likeness.mean() + 5 * likeness.std()))[None]
    concepts = model.tokenizer(tokenizer.embed(expected))
    torch.testing.assert_close(encode_text(model, "a red floor"), concepts, atol=1e-3, rtol=0)


@pytest.mark.parametrize("slot", range(4))
def test_the_token_is_the_one_whose_region_suits_the_text(slot, source, monkeypatch):
    """Here each token draws one band of the picture, and the text means "this band is lit, and no other"."""
    model = micro_vct(**CLIP, tokenizer_source=source)
    bands = lambda concepts: (0.5 + 0.1 * concepts.mean(dim=2)).repeat_interleave(4, dim=1)  # noqa: E731
    monkeypatch.setattr(model, "decode", lambda concepts: bands(concepts)[:, None, :, None].expand(-1, 3, -1, 16))
    text = torch.eye(4)[[slot]].repeat_interleave(4, dim=1)
    encoder = SimpleNamespace(embed_pictures=lambda pixels: pixels.mean(dim=(1, 3)))
    encoder.embed_texts = lambda texts: text * (texts == ["a band"])
    monkeypatch.setattr(model.image_tokenizer, "encoder", lambda: encoder)
    assert described_tokens(model, ["a band"]) == [slot]


@torch.no_grad()
def test_the_command_swaps_one_token_or_draws_the_text(xtra, edit, pictures, tmp_path):
    def same(path, pixels):
        return np.abs(np.asarray(Image.open(path), int) - np.asarray(to_picture(pixels[0]), int)).max() <= 1

    model = open_model(tmp_path / "model").model
    text, source = encode_text(model, "a red floor"), square_pixels(Image.open(pictures / "00.png"), 16)[None]
    (slot,) = json.loads(xtra(*edit, tmp_path / "out", pictures / "00.png", "--json").out)["tokens"]
    assert [slot] == described_tokens(model, ["a red floor"]) and (tmp_path / "out" / "sheet.png").is_file()
    assert same(tmp_path / "out" / "edited.png", model.swap(source, text, slot))
    xtra(*edit, tmp_path / "alone.png")
    assert same(tmp_path / "alone.png", model.decode(text))
    xtra(*edit, tmp_path / "two.PNG", "--text", "a blue wall", "--token", 2)
    assert same(tmp_path / "two.PNG", model.swap(text, encode_text(model, "a blue wall"), 2))


def test_it_replaces_only_its_own_pictures(xtra, refused, edit, pictures, tmp_path):
    for out in (tmp_path / "out", tmp_path / "out.png"):
        xtra(*edit, out)
        assert "--overwrite" in refused(*edit, out)
        xtra(*edit, out, "--overwrite")
    mine = shutil.copy(pictures / "00.png", tmp_path / "mine.png")
    assert "would be replaced" in refused(*edit, mine, mine, "--overwrite")
    assert mine.read_bytes() == (pictures / "00.png").read_bytes()


def test_a_run_finds_a_relative_source_from_another_folder(xtra, config, source, pictures, tmp_path, monkeypatch):
    monkeypatch.chdir(os.path.dirname(source))
    recipe = config(model_args=MICRO_VCT | CLIP, steps=1, batch_size=4, tokenizer_source=os.path.basename(source))
    xtra("vct", "train", pictures, "--config", recipe, "-o", tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    assert open_model("run").model.image_tokenizer.encoder() is open_image_text_model(source)


def test_a_model_whose_source_was_a_path_can_be_saved(source, tmp_path):
    save_model(micro_vct(**CLIP, tokenizer_source=Path(source)), tmp_path / "model")
    assert open_model(tmp_path / "model").model.image_tokenizer.source == source


def test_mistakes_write_nothing(refused, edit, pictures, tmp_path, monkeypatch):
    command = [*edit, tmp_path / "out", pictures / "00.png"]
    assert "cannot read text" in refused(*command, "--model", "vct_tiny")
    assert "empty" in refused(*command, "--text", " ")
    assert "not UTF-8" in refused(*command, "--text", "a \udce9 floor")
    assert "limit of 8" in refused(*command, "--text", "red " * 9)
    assert "from 0 to 3" in refused(*command, "--token", 4)
    assert "one --token for each" in refused(*command, "--token", 1, "--token", 2)
    assert "written as PNG" in refused(*edit, tmp_path / "out.jpg")
    other = write_image_text_model(tmp_path / "other", seed=1)
    assert "not those that this model was made with" in refused(*command, "--tokenizer-source", other)
    open_image_text_model.cache_clear()
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert 'pip install ".[text]"' in refused(*command)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("clip_args", "message"), [({"grids": 2}, "mean 'grid'"), ({"size": 10}, "multiple"), ({"decoder": "x"}, "'ae'")]
)
def test_wrong_clip_args(clip_args, message, source):
    with pytest.raises(XtraError, match=message):
        micro_vct(image_tokenizer="clip", tokenizer_source=source, clip_args=clip_args)
