"""Tables, cut-outs and searches."""

import csv

import numpy as np
import pytest
from helpers import figure, oriented, save, write_pictures
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO

from xtra_timm import PartPredictor
from xtra_timm.annotations.labels import read_labels
from xtra_timm.io.discovery import find_pictures
from xtra_timm.outputs.crops import folder_names
from xtra_timm.outputs.tables import _run_lengths, as_text
from xtra_timm.parts.legend import Legend
from xtra_timm.parts.regions import find_regions

NAMES = ["=SUM(A1)", "../x", "<b>"]


@pytest.fixture
def named(xtra, lively_name, tmp_path):
    xtra("name", lively_name, "-o", tmp_path / "m", *(f"{name}={k}" for name, k in zip(NAMES, ("1,2,3", "4,5", "6,7"))))
    return tmp_path / "m"


@pytest.fixture
def parts(xtra, named, tmp_path):
    return lambda *flags, code=0: xtra(
        "parts", tmp_path / "in", "-o", tmp_path / "out", "--model", named, "--size", 48, *flags, code=code
    )


def rows(folder):
    with (folder / "parts.csv").open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("seed", range(20))
def test_regions_cover_the_labels_and_their_codes_are_pycocotools(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, rng.integers(1, 9, 2), p=rng.dirichlet(np.ones(3))).astype(np.uint8)
    rebuilt = np.zeros_like(labels)
    for region in find_regions(labels, np.sign(labels), np.ones((3, 2, 2)), Legend.unnamed(3)):
        whole, (left, top, right, bottom) = np.zeros_like(labels), region.box
        whole[top:bottom, left:right] = region.mask
        assert (
            _run_lengths(region, *labels.shape[::-1])["counts"]
            == coco_masks.encode(np.asfortranarray(whole))["counts"].decode()
        )
        rebuilt += whole * region.label
    assert np.array_equal(rebuilt, labels)


def test_every_output_agrees_with_the_labels_after_a_rerun(parts, named, tmp_path):
    files, out = write_pictures(tmp_path / "in", 2), tmp_path / "out"
    parts()
    files.append(save(figure(5, (48, 48))[0], tmp_path / "in" / "sub" / "-1.jpg", exif=oriented(6)))
    assert "2 already done" in parts("--csv", "--coco", "--crops").err
    coco, taken_back = COCO(out / "coco.json"), read_labels(out / "coco.json", find_pictures([tmp_path / "in"]))
    for number, (path, sample) in enumerate(zip(files, taken_back.samples, strict=True), start=1):
        found, name = PartPredictor(named, 48)(path), path.relative_to(tmp_path / "in")
        own = [(row["part"].lstrip("'"), int(row["area"])) for row in rows(out) if row["picture"] == name.as_posix()]
        assert own == [(region.part, region.area) for region in found.regions()] and own
        assert np.array_equal(sum(coco.annToMask(a) * a["category_id"] for a in coco.imgToAnns[number]), found.labels)
        assert np.array_equal(np.array(taken_back.names)[sample.load().mask], np.array(found.names)[found.labels])
        for part in found.present:
            folder = folder_names(found.legend)[found.names.index(part)]
            crop = np.array(Image.open(out / "crops" / folder / name.with_suffix(".crop.png")))
            assert np.array_equal(crop[crop[..., 3] > 0, :3], np.array(sample.load().picture)[found.mask(part)])
            assert not crop[crop[..., 3] == 0].any()
    assert not [row for row in rows(out) if row["part"].startswith("=")]
    assert {path.name for path in out.glob("*/")} == {".xtra-results", "crops", "gallery", "objects", "sub"}

    files[0].unlink()
    parts("--size", 32, "--prune")  # the tables and the cut-outs follow
    assert {row["picture"] for row in rows(out)} == {"01.png", "sub/-1.jpg"}
    assert {path.name for path in (out / "crops").rglob("*.png")} == {"01.crop.png", "-1.crop.png"}


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("name", ["=1", " +1", "x;=2+5;.jpg", 'x;"@a', "x\t-1", "a\n=1"])
def test_no_spreadsheet_finds_a_formula(name, separator):
    cells = [cell for line in as_text(name).splitlines() for cell in line.split(separator)]
    assert not any(cell.lstrip(' "').startswith(tuple("=+-@")) for cell in cells)
    assert as_text(name).replace("'", "") == name and as_text("a-1;b=2.jpg") == "a-1;b=2.jpg"


def test_a_name_is_one_plain_folder():
    names = ("background", "..", "../x", "a/b\\c", "CON", "Wing", "wing", "roue avant", "翼", "x" * 400)
    assert folder_names(Legend(names, tuple(range(10))))[1:] == [
        "%2E%2E", "%2E.%2Fx", "a%2Fb%5Cc", "%43ON", "Wing~5", "wing~6", "roue avant", "翼", "x" * 120
    ]  # fmt: skip


@pytest.mark.filterwarnings("error")
def test_large_cut_outs_and_windows_raise_no_warning(parts, named, tmp_path, monkeypatch):
    picture = Image.open(write_pictures(tmp_path / "in", 1)[0]).convert("RGB")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 64 * 48 // 2)
    parts("--crops")
    assert PartPredictor(named, 48)(picture, box=(2, 2, 60, 44)).window == (0, 0, 64, 48)


def test_pictures_of_one_name_are_told_apart_by_their_folders(xtra, named, tmp_path):
    files = [save(figure(i)[0], tmp_path / day / "a.png") for i, day in enumerate(("day1", "day2"))]
    for file in files:
        xtra("parts", file.parent, "-o", tmp_path / "out", "--model", named, "--size", 48, "--coco")
    assert [image["file_name"] for image in COCO(tmp_path / "out/coco.json").imgs.values()] == [
        "a.png",
        "day2/a.png",
    ]
    taken_back = read_labels(tmp_path / "out/coco.json", find_pictures([file.parent for file in files]))
    assert [sample.path for sample in taken_back.samples] == files
