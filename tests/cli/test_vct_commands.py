import json

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import micro_vct, write_pictures
from PIL import Image

from xtra_timm.export import save_model
from xtra_timm.vct.sheets import CELL, GAP, MARGIN


def size(columns, rows):
    return (MARGIN + columns * (CELL + GAP), rows * (CELL + GAP))


@pytest.fixture
def masked(tmp_path):
    save_model(micro_vct(mask_decoder=True), tmp_path / "masked")
    return tmp_path / "masked"


def test_eval_gives_the_four_scores(xtra, masked):
    scores = json.loads(xtra("vct", "eval", "shapes", "--model", masked, "--samples", 120, "--json").out)
    assert all(0 <= scores[name] <= 1 for name in ("mig", "dci", "betavae", "factorvae"))
    assert (scores["format"], scores["samples"], len(scores["factors"])) == (1, 120, 6)


def test_scenes_are_scored_and_drawn(xtra, masked, tmp_path):
    scores = json.loads(xtra("vct", "eval", "scenes", "--model", masked, "--samples", 20, "--json").out)
    assert abs(scores["fg_ari"]) < 0.3 and 0 < scores["msc"] < 0.3  # it is untrained
    xtra("vct", "show", "scenes", "--model", masked, "-o", tmp_path / "out", "--count", 3, "--all-tokens")
    rows = {"swaps": 7, "interpolations": 5, "masks": 7, "scenes": 8}
    assert all(Image.open(tmp_path / "out" / f"{name}.png").size == size(3, n) for name, n in rows.items())


def test_show_takes_a_few_photos_and_keeps_other_files(xtra, refused, masked, tmp_path):
    write_pictures(tmp_path / "in", 3)
    command = ["vct", "show", tmp_path / "in", "--model", masked, "-o", tmp_path / "out"]
    xtra(*command)
    (tmp_path / "out" / "notes.txt").write_text("mine")
    assert "--overwrite" in refused(*command)
    xtra(*command, "--overwrite")
    assert (tmp_path / "out" / "notes.txt").read_text() == "mine"
    assert Image.open(tmp_path / "out" / "swaps.png").width == size(3, 1)[0]


def test_the_onnx_graph_matches(xtra, masked, tmp_path):
    xtra("export", masked, "-o", tmp_path / "out", "--onnx")
    model, x = micro_vct(mask_decoder=True), torch.rand(3, 3, 16, 16)
    concepts, pixels = onnxruntime.InferenceSession(tmp_path / "out" / "model.onnx").run(None, {"pixels": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(concepts), model.encode(x), atol=1e-4, rtol=0)
    torch.testing.assert_close(torch.from_numpy(pixels), model.decode(model.encode(x)), atol=1e-4, rtol=0)
    assert "4 concept tokens" in (tmp_path / "out" / "README.md").read_text()


def test_mistakes(refused, masked, pictures, tiny_name, tmp_path):
    save_model(micro_vct(), tmp_path / "plain")
    assert "this model has none" in refused("vct", "eval", "scenes", "--model", tmp_path / "plain")
    assert "no known factors" in refused("vct", "eval", pictures, "--model", masked)
    assert "at least 100" in refused("vct", "eval", "shapes", "--model", masked, "--samples", 5)
    assert "not a VCT model" in refused("vct", "eval", "shapes", "--model", tiny_name)
    assert "no pretrained weights" in refused("vct", "eval", "shapes", "--model", "vct_base")
    assert "xtra vct" in refused("parts", pictures, "-o", tmp_path / "out", "--model", f"local-dir:{masked}")


def test_show_replaces_only_its_own_sheets(xtra, refused, masked, tmp_path):
    out = tmp_path / "out"
    command = ["vct", "show", write_pictures(tmp_path / "in", 2)[0].parent, "-o", out, "--overwrite", "--model"]
    xtra(*command, masked)
    Image.fromarray(np.asarray(Image.open(out / "swaps.png"))).save(out / "swaps.png")  # unstamped, as once released
    mine = (tmp_path / "in" / "00.png").read_bytes()
    (out / "masks.png").write_bytes(mine)
    assert "masks.png would be replaced" in refused(*command, masked)
    save_model(micro_vct(), tmp_path / "plain")
    xtra(*command, tmp_path / "plain")
    assert (out / "masks.png").read_bytes() == mine and not (out / "scenes.png").exists()
