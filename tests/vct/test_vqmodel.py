import json
import shutil
import sys

import pytest
import safetensors.torch
import timm
import torch
from helpers import MICRO_VCT
from stand_in_tokenizers import write_vqmodel

from xtra_timm.models.loading import open_model
from xtra_timm.vct.code_usage import CodeUsage
from xtra_timm.vct.sources import split_source

WEIGHTS = "diffusion_pytorch_model.safetensors"


@pytest.fixture
def train(config, pictures, tmp_path):
    def command(*flags, **model_args):
        recipe = config(model_args=MICRO_VCT | {"image_tokenizer": "vqmodel"} | model_args, steps=2, batch_size=4)
        return ["vct", "train", pictures, "-o", tmp_path / "run", "--config", recipe, *flags]

    return command


@pytest.mark.parametrize("config", [{}, {"norm_type": "spatial"}, {"lookup_from_codebook": True, "vq_embed_dim": 5}])
def test_its_codes_draw_what_diffusers_draws(config, tmp_path):
    vqmodel, pixels = write_vqmodel(tmp_path, **config), 2 * torch.rand(3, 3, 16, 16) - 1
    tokenizer = timm.create_model("vct_tiny", image_tokenizer="vqmodel", tokenizer_source=tmp_path).image_tokenizer
    codes = tokenizer.codes(pixels)
    drawn = tokenizer.decode(torch.nn.functional.one_hot(codes, 32))
    assert len(codes.unique()) > 8
    torch.testing.assert_close(drawn, vqmodel(pixels).sample, atol=1e-4, rtol=0)


def test_it_stays_frozen_and_the_run_outlives_its_source(xtra, train, pictures, tmp_path):
    vqmodel = write_vqmodel(tmp_path / "vq")
    done = xtra(*train("--tokenizer-source", tmp_path / "vq"))
    assert "codes_used" in done.err and "collapsed" not in done.err
    shutil.rmtree(tmp_path / "vq")
    xtra("vct", "show", pictures, "--model", tmp_path / "run", "-o", tmp_path / "sheets", "--count", 2)
    xtra("export", tmp_path / "run", "-o", tmp_path / "model")
    for source in ("run", "model"):
        kept = open_model(tmp_path / source).model.image_tokenizer.vqmodel
        torch.testing.assert_close(kept.state_dict(), vqmodel.state_dict(), atol=0, rtol=0)


def test_a_collapsed_codebook_is_logged_and_warned_of(xtra, train, tmp_path):
    vqmodel = write_vqmodel(tmp_path / "vq")
    vqmodel.quantize.embedding.weight.data[1:] += 100
    vqmodel.save_pretrained(tmp_path / "vq")
    assert "collapsed: a batch uses 1 of its 32 codes" in xtra(*train(tokenizer_source=str(tmp_path / "vq"))).err
    row = json.loads((tmp_path / "run" / "log.jsonl").read_text().splitlines()[0])
    assert (row["codes_used"], row["code_perplexity"]) == (1, 1)


def test_usage_is_judged_by_what_a_batch_could_use():
    usage = CodeUsage(8192)
    measured = usage.measure(torch.tensor([0, 0, 5, 8000]).repeat(5, 1))
    assert measured["codes_used"] == 3 and measured["code_perplexity"] == pytest.approx(2**1.5)
    assert not usage.review({"codes_used": 3})
    usage.measure(torch.zeros(32, 256).long())
    assert usage.review({"codes_used": 800}) and not usage.review({"codes_used": 900})


def test_a_hub_name_may_end_in_a_subfolder():
    assert split_source("CompVis/ldm-celebahq-256/vqvae") == ("CompVis/ldm-celebahq-256", "vqvae")


def test_mistakes_write_nothing(refused, train, tmp_path, monkeypatch):
    source = ["--tokenizer-source", tmp_path / "vq"]
    assert "--tokenizer-source" in refused(*train())
    assert "neither a folder nor a Hub name" in refused(*train(*source))
    write_vqmodel(tmp_path / "vq")
    assert "a code for every 4 pixels" in refused(*train(*source, patch_size=8))
    assert "cannot draw masks" in refused(*train(*source, mask_decoder=True))
    assert "this one is 'patch'" in refused(*train(*source, image_tokenizer="patch"))
    assert "Leave tokenizer_config out" in refused(*train(*source, tokenizer_config={}))
    state = safetensors.torch.load((tmp_path / "vq" / WEIGHTS).read_bytes())
    del state["quant_conv.bias"]
    safetensors.torch.save_file(state, tmp_path / "vq" / WEIGHTS)
    assert "lacks quant_conv.bias" in refused(*train(*source))
    (tmp_path / "vq" / WEIGHTS).write_bytes(b"junk")
    assert "Cannot load" in refused(*train(*source))
    (tmp_path / "vq" / "config.json").write_text('{"_class_name": "AutoencoderKL"}')
    assert "holds AutoencoderKL" in refused(*train(*source))
    monkeypatch.setitem(sys.modules, "diffusers", None)
    assert 'pip install ".[vq]"' in refused(*train(*source))
    assert not (tmp_path / "run").exists()
