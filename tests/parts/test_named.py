import json
import re

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from helpers import PHOTOS, figure, save, write_ade20k, write_pictures
from PIL import Image, ImageDraw

from xtra_timm import PartPredictor
from xtra_timm.annotations.shapes import IGNORE
from xtra_timm.parts import fit_labels
from xtra_timm.teach.examples import mirror_parts


def write_masks(folder, count, values=(0, 1, 2), size=(64, 48)):
    for i in range(count):
        mask = np.array(values, np.min_scalar_type(max(values)))[np.array(figure(i, size)[1])]
        save(Image.fromarray(mask), folder / f"{i:02}.png")
    return folder


@pytest.mark.parametrize("factors", [8, 32])
def test_naming_merges_the_factors_that_the_user_saw(xtra, lively_name, tmp_path, factors):
    x, source = torch.randn(2, 3, 96, 96), timm.create_model(f"local-dir:{lively_name}", pretrained=True).eval()
    levels, merges = source.forward_levels(x), source.forward_factors(x).assignments
    seen = levels[2].argmax(dim=1)
    for level in (1, 0) if factors == 32 else ():
        seen = (levels[level] * torch.stack([m[s].permute(2, 0, 1) for m, s in zip(merges[level], seen)])).argmax(dim=1)
    a, b, c = (torch.bincount(seen.flatten())[1:].topk(3).indices + 1).tolist()
    said = xtra("name", lively_name, "-o", tmp_path / "m", f"head={a}", f"body={b},{c}", "--factors", factors).err
    assert f"level of {factors} factors" in said
    picture = figure(0, (96, 96))[0]
    before, after = PartPredictor(source, 96, factors=factors)(picture), PartPredictor(tmp_path / "m", 96)(picture)
    assert after.labels.any()
    assert np.array_equal(after.labels, before.mask(a) + 2 * (before.mask(b) | before.mask(c)))
    model = timm.create_model(f"local-dir:{tmp_path / 'm'}", pretrained=True).eval()
    out = model.forward_factors(x)
    assert model.part_names == ["background", "head", "body"] and out.factors.shape == (2, 3, 32)
    assert torch.equal(out.maps.argmax(dim=1), (seen == a) + 2 * ((seen == b) | (seen == c)))
    assert torch.equal(model(x), source(x))


def test_bad_names(refused, lively_name, tmp_path):
    cases = {
        "head": "such as",
        "head=": "such as",
        "=1": "such as",
        "a=8": "--factors",
        "a=1 b=1": "both",
        "head=0": "is the background",
        "background=0": "at least",
    }
    for words, cause in cases.items():
        assert cause in refused("name", lively_name, "-o", tmp_path / "m", *words.split())


@pytest.mark.parametrize("values", [(0, 7, 40), (0, 1000, 3)])
def test_from_masks_to_named_results(xtra, tiny_name, tmp_path, values):
    files = write_pictures(tmp_path / "in", 9)
    masks = write_masks(tmp_path / "masks", 5, values)
    (masks / "classes.txt").write_text(f"{values[1]} head\n{values[2]} body\n")
    lines = xtra(
        "fit", tmp_path / "in", "--labels", masks, "-o", tmp_path / "m", "--model", tiny_name, "--size", 128
    ).out.splitlines()
    scores = {line.split()[0]: float(line.split()[1]) for line in lines[1:4]}
    assert scores.keys() == {"head", "body", "mean"} and min(scores.values()) > 65
    assert scores["mean"] == pytest.approx((scores["head"] + scores["body"]) / 2, abs=0.1)
    assert len(lines[5:]) == 3 and {line.strip() for line in lines[5:]} < set(map(str, files[5:]))

    xtra("parts", files[8], "-o", tmp_path / "out", "--model", tmp_path / "m", "--csv")
    assert "size 128" in (tmp_path / "out" / "index.html").read_text()
    labels = np.array(Image.open(tmp_path / "out" / "08.labels.png"))
    assert (labels == np.array(values)[np.array(figure(8)[1])]).mean() > 0.85
    assert f"08.png,head,{values[1]}," in (tmp_path / "out" / "parts.csv").read_text()


def test_names_reach_evaluation_and_onnx(xtra, lively_name, pictures, tmp_path):
    masks, data = write_masks(tmp_path / "masks", 3), write_ade20k(tmp_path / "data", 4)
    for folder in (masks, data):
        (folder / "classes.txt").write_text("background\nhead\nbody\n")
    xtra("fit", pictures, "--labels", masks, "-o", tmp_path / "m", "--model", lively_name, "--size", 128)
    scores = json.loads(xtra("eval", "parts", data, "--model", tmp_path / "m", "--json").out)
    assert scores["size"] == 128
    assert scores["overlap"]["body"]["name"] == "body" and scores["miou"] > 65
    xtra("export", tmp_path / "m", "-o", tmp_path / "onnx", "--onnx")
    session, x = onnxruntime.InferenceSession(tmp_path / "onnx" / "model.onnx"), torch.randn(1, 3, 48, 64)
    assert json.loads(session.get_modelmeta().custom_metadata_map["part_names"]) == ["background", "head", "body"]
    expected = PartPredictor(tmp_path / "m").model.forward_factors(x).maps.detach().numpy()
    assert session.run(["maps"], {"pixels": x.numpy()})[0] == pytest.approx(expected, abs=1e-2)


def test_mirrors_swap_named_sides():
    names = [
        "background",
        "l_eye",
        "r_eye",
        "Front left door",
        "front right door",
        "leftEar",
        "rightEar",
        "left hand",
        "light",
        "leftover",
    ]
    assert mirror_parts(names) == [0, 2, 1, 4, 3, 6, 5, IGNORE, 8, 9]


@pytest.mark.parametrize("names", [("left eye", "right eye"), ("a", "b")])
def test_left_and_right_stay_apart(small, tmp_path, names):
    """The eyes are alike, and only their side of the face tells them apart."""

    def face(shift):
        picture, mask = Image.new("RGB", (128, 96), "white"), Image.new("L", (128, 96))
        ImageDraw.Draw(picture).ellipse((14 + shift, 4, 106 + shift, 92), "orange")
        for label, x in ((1, 28 + shift), (2, 68 + shift)):
            for canvas, ink in ((picture, "black"), (mask, label)):
                ImageDraw.Draw(canvas).ellipse((x, 26, x + 24, 50), ink)
        return picture, mask

    for picture, folder in zip(face(0), ("in", "masks")):
        save(picture, tmp_path / folder / "a.png")
    (tmp_path / "masks" / "classes.txt").write_text("\n".join(["background", *names]))
    model = fit_labels(tmp_path / "in", tmp_path / "masks", small, size=128, advise=False).model
    labels = PartPredictor(model, 128)(face(10)[0]).labels
    assert (labels[38, 50], labels[38, 90]) == (1, 2)


def test_ten_labels_cost_at_most_150_passes_among_many_pictures(tiny_name, tmp_path):
    write_pictures(tmp_path / "in", 200)
    passes = []
    hook = torch.nn.modules.module.register_module_forward_hook(
        lambda module, inputs, _: passes.append(len(inputs[0])) if isinstance(module, timm.layers.PatchEmbed) else None
    )
    try:
        taught = fit_labels(tmp_path / "in", write_masks(tmp_path / "masks", 10), tiny_name, size=32)
    finally:
        hook.remove()
    assert 10 < sum(passes) <= 150 and len(taught.label_next) == 3


def test_points_teach_whole_parts(xtra, tiny_name, tmp_path):
    for i, file in enumerate(write_pictures(tmp_path / "in", 2)):
        rng, mask = np.random.default_rng(i), np.array(figure(i)[1])
        shapes = [
            {"label": name, "shape_type": "point", "points": [[int(x), int(y)]]}
            for part, name in enumerate(["background", "1 head", "2 body"])
            for y, x in rng.choice(np.argwhere(mask == part), 4)
        ]
        file.with_suffix(".json").write_text(json.dumps({"shapes": shapes, "imagePath": file.name}))
    words = ("--labels", tmp_path / "in", "-o", tmp_path / "m", "--model", tiny_name, "--size", 128)
    said = xtra("fit", tmp_path / "in", *words).err
    assert "2 picture(s) from" in said and "01.json" in said and re.search(r"1 head +0\.\d\d%", said)
    assert (PartPredictor(tmp_path / "m")(figure(9)[0]).labels == np.array(figure(9)[1])).mean() > 0.85


def test_a_taught_model_leaves_alone_what_it_was_not_shown(small, tmp_path):
    cat, coffee = (Image.open(PHOTOS / f"{name}.jpg").resize((224, 224)) for name in ("cat", "coffee"))
    mask = Image.new("L", cat.size)
    mask.paste(1, (5, 5, 190, 220))
    save(mask, tmp_path / "masks" / "cat.png")
    model = fit_labels(save(cat, tmp_path / "cat.png"), tmp_path / "masks", small, size=112, advise=False).model
    predict = PartPredictor(model)
    assert (predict(cat.rotate(10)).labels > 0).mean() > 0.5 and not predict(coffee).labels.any()
    assert PartPredictor(model, settings={"known_from_one": 0})(coffee).labels.any()
