import errno
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import PHOTOS, SMALL, figure, oriented, python, save, tiny, write_pictures
from PIL import Image

from xtra_timm import PartPredictor, XtraError
from xtra_timm.export import save_model
from xtra_timm.io import manifest
from xtra_timm.io.files import locked
from xtra_timm.outputs import catalogue, predictors
from xtra_timm.parts.encode import Encoder


@pytest.fixture
def parts(xtra, tiny_name, tmp_path):
    def run(*args, code=0):
        return xtra("parts", "-o", tmp_path / "out", "--model", tiny_name, "--size", 32, *args, code=code)

    return run


def listing(folder):
    return sorted(
        path.relative_to(folder).as_posix()
        for path in folder.rglob("*")
        if path.is_file() and ".xtra-" not in str(path) and ".gallery." not in path.name
    )


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.rglob("*.labels.png")}


def test_outputs_are_the_predictors(parts, tmp_path, tiny_name):
    path = save(figure(0)[0], tmp_path / "in" / "sub" / "a.b.jpg", exif=oriented(6))
    assert parts(tmp_path / "in", "--arrays").out == ""
    assert listing(tmp_path / "out") == [
        "index.html",
        *(f"sub/a.b.{end}" for end in ("labels.png", "npz", "objects.png", "overlay.jpg")),
    ]
    labels, arrays = Image.open(tmp_path / "out/sub/a.b.labels.png"), np.load(tmp_path / "out/sub/a.b.npz")
    assert labels.mode == "P" and labels.size == (48, 64) and arrays["maps"].shape == (8, 3, 2)
    for expected in PartPredictor(tiny_name, 32)([path, str(path), Image.open(path)]):
        assert np.array_equal(labels, expected.labels) and np.array_equal(arrays["factors"], expected.factors)


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (9000, 1), (2, 700)])
def test_extreme_shapes(size):
    assert PartPredictor(tiny(), 16)(Image.new("RGB", size)).labels.shape == size[::-1]


def test_the_predictor_names_bad_input(tmp_path):
    with pytest.raises(XtraError, match="No such file"):
        PartPredictor(tiny())(tmp_path / "missing.jpg")
    with pytest.raises(XtraError, match="a path or a PIL image"):
        PartPredictor(tiny())(7)
    with pytest.raises(XtraError, match="4 channels"):
        PartPredictor(tiny(in_chans=4))


def test_names_never_clash(parts, tmp_path):
    names = ["x/a.jpg", "x/a.png", "x/A.png", "y/a.jpg", "x/a.jpg.png", "x/" + "n" * 250 + ".png"]
    for i, name in enumerate(names):
        save(figure(i, (40 + i, 32))[0], tmp_path / name)
    parts(tmp_path / "x", tmp_path / "y")
    parts(save(figure(0, (46, 32))[0], tmp_path / "z" / "a.jpg.webp"))  # a later run, into the same folder
    assert sorted(Image.open(path).width for path in (tmp_path / "out").rglob("*.labels.png")) == list(range(40, 47))


def test_unreadable_files_are_named_and_the_rest_finish(parts, tmp_path):
    good = write_pictures(tmp_path / "in", 2)
    (tmp_path / "in" / "00 cut.png").write_bytes(good[0].read_bytes()[:200])
    (tmp_path / "in" / os.fsdecode(b"empty \xff.jpg")).touch()
    report = parts(tmp_path / "in", tmp_path / "missing.png", code=1).err
    assert all(name in report for name in ("00 cut.png", "empty", "missing.png", "3 unreadable"))
    assert set(stamps(tmp_path / "out")) == {"00.labels.png", "01.labels.png"}


def test_a_rerun_does_only_what_changed(parts, tmp_path):
    files, out = write_pictures(tmp_path, 3), tmp_path / "out"  # the output lies inside the input

    def redone(*flags):
        before = stamps(out)
        parts(tmp_path, *flags)
        return sorted(name[:2] for name, stamp in stamps(out).items() if before.get(name) != stamp)

    assert redone() == ["00", "01", "02"] and redone() == []
    save(figure(9)[0], files[1])
    (out / "02.overlay.jpg").unlink()
    assert redone("--prune") == ["01"] and (out / "02.overlay.jpg").exists()
    parts(tmp_path, "--arrays")
    assert len(redone("--size", 48)) == len(list(out.glob("*.npz"))) == 3
    save_model(tiny(seed=1), tmp_path / "other")
    assert len(redone("--size", 48, "--model", f"local-dir:{tmp_path / 'other'}")) == 3


@pytest.mark.parametrize(("error", "code"), [(OSError(errno.ENOSPC, "No space left"), 1), (KeyboardInterrupt(), 130)])
def test_an_interruption_leaves_whole_results(parts, tmp_path, monkeypatch, error, code):
    write_pictures(tmp_path / "in", 3)
    original, calls = manifest.sync, []

    def failing(path):
        calls.append(path)
        if len(calls) == 7:  # the second picture's result
            raise error
        original(path)

    monkeypatch.setattr(manifest, "sync", failing)
    assert parts(tmp_path / "in", "--workers", 1, code=code).err.count("\n") == 1
    whole = list(stamps(tmp_path / "out"))  # the third picture may have been under way
    assert "00.labels.png" in whole and "01.labels.png" not in whole
    (tmp_path / "out" / ".xtra-partial-0").touch()  # as a kill leaves it
    assert f"{len(whole)} already done" in parts(tmp_path / "in").err and len(listing(tmp_path / "out")) == 10


def test_mistakes_get_one_line(refused, pictures, tiny_name, tmp_path):
    def fails(*flags, source=pictures, code=1):
        return refused("parts", source, "-o", tmp_path / "out", "--model", tiny_name, *flags, code=code)

    assert "no pictures" in fails(source=tmp_path)
    assert "Did you mean 'xtra_vit_base_patch16'" in fails("--model", "xtra_vit_bas_patch16")
    assert "dinov2_v" in fails("--model", "xtra_vit_base_patch16.dino")
    assert "no pretrained weights" in fails("--model", "xtra_vit_tiny_patch16")
    assert "config.json" in fails("--model", f"local-dir:{tmp_path}")
    assert "at least one patch" in fails("--size", 5)
    assert "not a device" in fails("--device", "gpu")
    assert "positive whole number" in fails("--size", "-3", code=2)
    damaged = shutil.copytree(tiny_name.removeprefix("local-dir:"), tmp_path / "damaged")
    (damaged / "model.safetensors").write_bytes(b"not weights at all")
    assert "damaged" in fails("--model", f"local-dir:{damaged}")
    assert not (tmp_path / "out").exists()


def test_int8_gives_nearly_the_same_labels(small, parts, tmp_path):
    parts(PHOTOS / "astronaut.jpg", "--model", SMALL, "--size", 224, "--int8")
    expected = PartPredictor(small, 224, "cpu")(PHOTOS / "astronaut.jpg").labels
    assert 0.9 < (np.asarray(Image.open(tmp_path / "out" / "astronaut.labels.png")) == expected).mean() < 1


def test_ranks_share_the_pictures(parts, pictures, lively_name, tmp_path):
    flags = ("--model", lively_name, "--size", 32, "--csv")
    python("-m", "xtra_timm", "parts", pictures, "-o", tmp_path / "out", *flags, ranks=2)
    assert {row.split(",")[0] for row in (tmp_path / "out" / "parts.csv").read_text("utf-8").splitlines()[1:]} == {
        path.name for path in pictures.iterdir()
    }
    assert (tmp_path / "out" / "index.html").read_text().count('"sure":') == 16
    assert "16 already done" in parts(pictures, *flags).err


def test_fifty_megapixels_take_modest_memory(tiny_name, tmp_path):
    path = save(figure(0)[0].resize((8660, 5774), Image.Resampling.NEAREST), tmp_path / "big.jpg", exif=oriented(6))
    code = (
        "import resource, sys; from xtra_timm.cli import main; assert main(sys.argv[1:]) == 0;"
        "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == 'darwin' else 1024))"
    )
    # A child's peak starts from its parent's, so the measured process is a grandchild.
    relay = "import subprocess, sys; subprocess.run([sys.executable, *sys.argv[1:]], check=True)"
    peak = python("-c", relay, "-c", code, "parts", path, "-o", tmp_path, "--model", tiny_name, "--device", "cpu")
    assert int(peak.stdout) < 2.5e9 and Image.open(tmp_path / "big.labels.png").size == (5774, 8660)


@pytest.mark.parametrize(
    "name",
    [
        "00.labels.png",
        "00.objects.png",
        "objects.csv",
        "00.overlay.jpg",
        "00.npz",
        "index.html",
        "parts.csv",
        "coco.json",
    ],
)
@pytest.mark.parametrize("was_ours", [False, True])
def test_the_users_files_stay_until_told_otherwise(parts, tmp_path, name, was_ours):
    (photo,), out, flags = write_pictures(tmp_path, 1), tmp_path / "out", ("--arrays", "--csv", "--coco")
    fresh = out / name.replace(".", "~new.", 1)
    if was_ours:
        parts(photo, *flags)
    out.mkdir(exist_ok=True)
    (out / name).write_text("mine")
    for more in ([], ["--size", 48]):
        assert f"Kept your {out / name}. The fresh one is {fresh}" in parts(photo, *flags, *more).err
    assert (out / name).read_text() == "mine" and len(listing(out)) == 9
    content = fresh.read_bytes()
    assert "Kept" not in parts(photo, "--size", 48, "--overwrite").err
    assert (out / name).read_bytes() == content and len(listing(out)) == 8


def test_overwrite_never_replaces_a_picture(parts, tmp_path):
    photos = [save(figure(i)[0], tmp_path / "out" / name) for i, name in enumerate(("a.jpg", "a.overlay.jpg"))]
    before = [photo.read_bytes() for photo in photos]
    parts(*photos, "--overwrite")
    assert [photo.read_bytes() for photo in photos] == before


def test_a_result_outlives_a_picture_that_is_damaged(parts, tmp_path):
    files = write_pictures(tmp_path / "in", 2)
    parts(tmp_path / "in")
    before = stamps(tmp_path / "out")
    files[0].write_text("no longer a picture")
    assert "1 result(s) have lost their picture: 00.png" in parts(tmp_path / "in", code=1).err
    assert stamps(tmp_path / "out") == before


def test_a_second_run_in_one_folder_is_refused(parts, pictures, tmp_path):
    with locked(tmp_path / "out"), ThreadPoolExecutor(1) as pool:
        assert "Another run" in pool.submit(parts, pictures, code=1).result().err


def test_a_picture_on_another_drive(parts, tmp_path, monkeypatch):
    (photo,) = write_pictures(tmp_path, 1)

    def across_drives(*paths):
        raise ValueError("path is on mount 'C:', start on mount 'D:'")

    with monkeypatch.context() as patch:
        patch.setattr("os.path.relpath", across_drives)
        parts(photo)
        assert "1 already done" in parts(photo).err


def test_a_rerun_names_bad_files_again(parts, tmp_path):
    write_pictures(tmp_path, 2)
    (tmp_path / "bad.jpg").write_text("text")
    parts(tmp_path, code=1)
    report = parts(tmp_path, code=1).err
    assert "bad.jpg" in report and "2 already done; 1 unreadable" in report
    save(figure(5)[0], tmp_path / "bad.jpg")
    assert "3 picture(s), 2 already done." in parts(tmp_path).err


def test_an_upgrade_redoes_nothing_until_asked(parts, pictures, tmp_path, monkeypatch):
    parts(pictures / "00.png", "--csv", "--crops")
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("*")}
    monkeypatch.setattr(predictors, "__version__", "99.0")
    assert "1 already done" in parts(pictures / "00.png").err
    assert all(path.stat().st_mtime_ns == before[path] for path in before if path.name != manifest.FILE)
    assert "already done" not in parts(pictures / "00.png", "--redo").err
    assert '"version":"99.0"' in (tmp_path / "out" / manifest.FILE).read_text()


def test_a_rerun_reads_only_the_new_pictures(parts, tmp_path, monkeypatch):
    write_pictures(tmp_path / "in", 2)
    parts(tmp_path / "in")
    new, read, content_hash = save(figure(7)[0], tmp_path / "in" / "new.png"), [], catalogue.content_hash
    monkeypatch.setattr(catalogue, "content_hash", lambda path: read.append(path) or content_hash(path))
    parts(tmp_path / "in")
    assert read == [new] and (tmp_path / "out" / "index.html").read_text().count('"sure":') == 3


def test_a_rerun_takes_up_a_mask_that_has_become_a_photo(parts, tmp_path):
    save(figure(0)[0], tmp_path / "in" / "7.jpg")
    save(Image.new("L", (64, 48)), tmp_path / "in" / "7_mask.png")
    assert "1 picture(s)." in parts(tmp_path / "in").err
    save(Image.effect_noise((64, 48), 60), tmp_path / "in" / "7_mask.png")
    assert "2 picture(s), 1 already done" in parts(tmp_path / "in").err


def test_a_rerun_restores_every_file_and_prunes_them_all(parts, lively_name, tmp_path):
    files, out, flags = write_pictures(tmp_path / "in", 2), tmp_path / "out", ("--model", lively_name)
    flags += ("--csv", "--crops", "--arrays")
    parts(tmp_path / "in", *flags)
    whole = listing(out)
    for name in {name.rpartition(".")[2] + name[:2]: name for name in whole if "01" not in name}.values():
        (out / name).unlink()
        parts(tmp_path / "in", *flags)
        assert listing(out) == whole, name
    files[1].unlink()
    parts(tmp_path / "in", *flags)
    assert listing(out) == whole
    assert "Removed 1 result(s)" in parts("--prune", *flags).err and len(os.listdir(out / catalogue.HIDDEN)) == 1
    assert (out / "index.html").read_text().count('"sure":') == 1 and not list(out.rglob("01*"))


def test_a_rerun_sees_a_model_that_changed_in_place(parts, pictures, tmp_path):
    for seed in range(2):
        save_model(tiny(seed=seed), tmp_path / "model", overwrite=True)
        assert "already done" not in parts(pictures / "00.png", "--model", tmp_path / "model").err


@pytest.mark.parametrize(
    "content", ["", "[]", '{"format": 1, "facts": {}, "files": {"a": ["crops", "../00.png", ""]}}']
)
def test_a_damaged_manifest_only_costs_time(parts, tmp_path, content):
    (photo,), out = write_pictures(tmp_path, 1), tmp_path / "out"
    parts(photo)
    (out / manifest.FILE).write_text(content)
    (out / "index.html").write_text((out / "index.html").read_text() + "mine")
    assert "missing or damaged" in parts(photo).err
    assert listing(out) == ["00.labels.png", "00.objects.png", "00.overlay.jpg", "index.html", "index~new.html"]
    assert "1 already done" in parts(photo, "--overwrite").err and photo.exists()
    (out / manifest.FILE).write_text('{"format": 99}')
    assert "newer xtra-timm" in parts(photo, code=1).err


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_pictures_pass_through_the_model_side_by_side(parts, lively_name, tmp_path, monkeypatch, precision):
    for i in range(6):
        save(figure(i, (48 + 24 * (i % 3), 48))[0], tmp_path / "in" / f"{i}.png")
    expected = PartPredictor(lively_name, 32, "cpu", precision=precision)(tmp_path / "in")
    together, encode = threading.Barrier(3, timeout=30), Encoder.__call__
    monkeypatch.setattr(Encoder, "__call__", lambda *args: (together.wait(), encode(*args))[1])
    parts(tmp_path / "in", "--model", lively_name, "--workers", 3, "--precision", precision, "--device", "cpu")
    for i, alone in enumerate(expected):
        assert (np.asarray(Image.open(tmp_path / "out" / f"{i}.labels.png")) == alone.labels).mean() > 0.999


def test_batches_and_workers_change_no_result_but_fast_does(parts, lively_name, tmp_path):
    for i in range(7):
        save(figure(i, (48 + 24 * (i % 3), 48))[0], tmp_path / "in" / f"{i}.png")
    flags = (tmp_path / "in", "--model", lively_name)
    parts(*flags, "--batch-size", 2, "--workers", 3)
    for i, alone in enumerate(PartPredictor(lively_name, 32, "cpu")(tmp_path / "in")):
        assert (np.asarray(Image.open(tmp_path / "out" / f"{i}.labels.png")) == alone.labels).mean() > 0.999
    assert "7 already done" in parts(*flags).err and "already done" not in parts(*flags, "--fast").err
