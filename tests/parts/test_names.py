"""The vocabulary, with the shipped small model on the docs' photos. None of them taught it."""

import csv
import json
import shutil

import numpy as np
import pytest
import timm
import torch
import yaml
from helpers import PHOTOS, ROOT, SMALL, tiny
from PIL import Image

from xtra_timm import PartPredictor, XtraError
from xtra_timm.export import save_model
from xtra_timm.models.finder import vocabulary_for
from xtra_timm.parts import FitSettings
from xtra_timm.teach.kinds import read_kinds
from xtra_timm.teach.renaming import renamed
from xtra_timm.training.fit import with_new_factors

ASTRONAUT, CAT = PHOTOS / "astronaut.jpg", PHOTOS / "cat.jpg"
WORDS = {
    "bird": "head body wing tail leg",
    "mammal": "head body leg tail",
    "person": "head torso arm leg",
    "car": "wheel window door hood bumper light",
}


@pytest.fixture(scope="module")
def named(small):
    return PartPredictor(small, 224, names=True)


def name_at(parts, x, y):
    height, width = parts.labels.shape
    return parts.names[parts.legend.values.index(parts.labels[int(y * height), int(x * width)])]


def test_the_shipped_words_are_the_files_and_keep_their_values(small):
    words, kinds = vocabulary_for(small).words(), read_kinds(ROOT / "weights" / "names.yaml")
    assert [word[:2] for word in words] == [(name, part) for name, kind in kinds.items() for part in kind.parts]
    assert len({word.kind for word in words}) >= 12
    assert all((kind, part) in [word[:2] for word in words] for kind, parts in WORDS.items() for part in parts.split())
    values = {word[:2]: word.value for word in words}
    assert [values[kind, parts.split()[0]] for kind, parts in WORDS.items()] == [101, 107, 111, 116]


def test_kinds_and_parts_are_named_and_the_objects_stay_as_they_are(named, small):
    parts, numbered = named(ASTRONAUT), PartPredictor(small, 224)(ASTRONAUT)
    assert name_at(parts, 0.44, 0.24) == "person head" and name_at(parts, 0.42, 0.6) == "person torso"
    assert name_at(named(CAT), 0.5, 0.5) == "mammal head"
    assert np.array_equal(parts.object_labels, numbered.object_labels)
    assert np.array_equal(parts.labels > 0, numbered.labels > 0)
    assert [found.kind for found in parts.objects] == [found.kind for found in numbered.objects]
    assert parts.maps.shape[0] == len(parts.names) == len(parts.factors)
    assert np.allclose(parts.maps.sum(axis=0), 1, atol=1e-3)
    assert np.array_equal(parts.mask("head"), np.isin(parts.labels, [111, 112]))
    assert {(region.kind, region.part) for region in parts.regions("person torso")} == {("person", "torso")}


def test_an_unknown_kind_keeps_its_numbers(named, small):
    helmet = Image.open(ASTRONAUT).resize((512, 512)).crop((275, 340, 512, 512))
    parts = named(helmet)
    assert {found.kind for found in parts.objects} == {"unknown"}
    assert np.array_equal(parts.labels, PartPredictor(small, 224)(helmet).labels)
    assert all(name.startswith("unknown ") for name in parts.present)


def test_names_need_a_backbone_that_they_were_learnt_on():
    with pytest.raises(XtraError, match="DINOv2"):
        PartPredictor(tiny(), names=True)


def test_every_output_uses_the_names(xtra, refused, named, tmp_path):
    out, flags = tmp_path / "out", ["--model", SMALL, "--size", 224]
    xtra("parts", ASTRONAUT, CAT, "-o", out, *flags)
    assert np.asarray(Image.open(out / "cat.labels.png")).max() < 8
    for _ in range(2):  # without the flag, and then with it
        hits = xtra("search", CAT, "--in", out, "--part", "head").out.splitlines()
        assert [line.split("/")[-1] for line in hits] == ["cat.jpg", "astronaut.jpg"] and hits[0].startswith("1.000")
        xtra("parts", ASTRONAUT, CAT, "-o", out, *flags, "--names", "--csv", "--coco", "--yolo", "--labelme", "--crops")
    assert "shows no car wheel" in refused("search", CAT, "--in", out, "--part", "car wheel")
    assert np.array_equal(Image.open(out / "astronaut.labels.png"), named(ASTRONAUT).labels)
    coco = json.loads((out / "coco.json").read_text())
    assert {"id": 107, "name": "head", "supercategory": "mammal"} in coco["categories"]
    assert {"id": 3, "name": "unknown 3", "supercategory": "unknown"} in coco["categories"]
    assert {107, 111} <= {note["category_id"] for note in coco["annotations"]}
    for table in ("parts.csv", "objects.csv"):
        rows = csv.DictReader((out / table).read_text().splitlines())
        assert ("cat.jpg", "mammal", "head") in {(row["picture"], row["kind"], row["part"]) for row in rows}
    classes = yaml.safe_load((out / "yolo/data.yaml").read_text())["names"]
    assert "mammal head" in {classes[int(line.split()[0])] for line in (out / "yolo/labels/cat.txt").open()}
    assert "mammal head" in {shape["label"] for shape in json.loads((out / "labelme/cat.json").read_text())["shapes"]}
    assert (out / "crops/mammal head/cat.crop.png").is_file()


def test_renaming_holds_for_one_kind_alone(xtra, named, small, tmp_path):
    before, factors = named(ASTRONAUT), PartPredictor(small, 224, factors=16)(CAT).labels
    largest = np.bincount(factors.ravel())[1:].argmax() + 1
    xtra("name", SMALL, "-o", tmp_path / "a", "--kind", "person", "face=head", "body=torso,arm")
    xtra("name", tmp_path / "a", "-o", tmp_path / "b", "--kind", "mammal", "--factors", 16, f"cheek={largest}")
    predict = PartPredictor(tmp_path / "b", 224)
    person, cat = predict([ASTRONAUT, CAT])
    assert "person face" in person.present and "mammal head" in cat.present and not person.mask("cheek").any()
    assert (person.mask("person body") == (before.mask("torso") | before.mask("arm"))).mean() > 0.99
    assert (cat.mask("cheek") == (factors == largest)).mean() > 0.99
    torch.save(predict.model, tmp_path / "whole.pt")
    assert PartPredictor(torch.load(tmp_path / "whole.pt", weights_only=False), 224).legend == predict.legend
    with pytest.raises(XtraError, match="level of 16"):
        PartPredictor(predict.model, factors=8)


@pytest.mark.parametrize(
    ("parts", "kind", "message"),
    [
        ({"a": ["wheel"]}, "bird", "no part 'wheel'"),
        ({"a": [1]}, "dragon", "no kind"),
        ({"a": [1, "head"]}, None, "need --kind"),
        ({"a": ["head"], "b": ["head"]}, None, "both"),
        ({"unknown": ["head"]}, None, "Choose another"),
    ],
)
def test_bad_renamings(small, parts, kind, message):
    with pytest.raises(XtraError, match=message):
        renamed(small, parts, kind, None)


def test_a_user_adds_a_kind(xtra, refused, named, tmp_path):
    helmet = Image.open(ASTRONAUT).resize((512, 512)).crop((275, 340, 512, 512))
    helmet.save(tmp_path / "h.png")
    shutil.copy(CAT, tmp_path)
    text = "helmet:\n  parts: [visor, shell]\n  points:\n    h.png:\n      visor: 25,60 30,80 20,85\n      shell: {}\n"
    (file := tmp_path / "kinds.yaml").write_text(text.format("70,25 80,50 55,15"))
    xtra("name", SMALL, "--kinds", file, "-o", tmp_path / "m")
    predict = PartPredictor(tmp_path / "m", 224)
    assert [name_at(predict(helmet), *at) for at in ((0.27, 0.7), (0.72, 0.35))] == ["helmet visor", "helmet shell"]
    assert np.array_equal(predict(CAT).labels, named(CAT).labels)
    for bad, message in ((text.format("170,25"), "per cent"), (text.format("7,2").replace("helmet", "car"), "known")):
        file.write_text(bad)
        assert message in refused("name", SMALL, "--kinds", file, "-o", tmp_path / "n")


def test_explanations_and_fits_have_names(xtra, tmp_path):
    save_model(timm.create_model(SMALL, pretrained=True, num_classes=2, global_pool="parts"), tmp_path / "m")
    xtra("explain", CAT, "--model", tmp_path / "m", "-o", tmp_path / "out", "--size", 224)
    assert '"name":"mammal head (factor ' in (tmp_path / "out" / "explain.html").read_text()
    unfitted = with_new_factors(timm.create_model(SMALL, pretrained=True), FitSettings(factors=5))
    assert PartPredictor(unfitted, names=True).legend.names[-1] == "unknown 4"
