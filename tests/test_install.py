"""The package as a user gets it."""

import shutil
import zipfile

from helpers import PHOTOS, ROOT, SMALL, python
from PIL import Image


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "demo"))
    python("-m", "pip", "wheel", "--no-deps", source, "-w", tmp_path)
    wheel = next(tmp_path.glob("*.whl"))
    shipped = {path.relative_to(source).as_posix() for path in (source / "xtra_timm").rglob("*") if path.is_file()}
    assert shipped <= set(zipfile.ZipFile(wheel).namelist())
    shutil.rmtree(source)
    python("-m", "pip", "install", "--no-deps", "--target", site, wheel)
    check = f"from xtra_timm.models.pretrained import weights_folder as w; assert w().is_relative_to({str(site)!r})"
    (tmp_path / "run.py").write_text(f"{check}\n{(site / 'bin' / 'xtra').read_text()}")
    flags = ["-o", "out", "--model", SMALL, "--size", 112]
    python("run.py", "parts", PHOTOS / "cat.jpg", *flags, cwd=tmp_path, env={"PYTHONPATH": str(site)})
    assert Image.open(tmp_path / "out" / "cat.labels.png").size == Image.open(PHOTOS / "cat.jpg").size


def test_importing_loads_only_the_models():
    code = "import sys, timm; before = set(sys.modules); import xtra_timm; print(*set(sys.modules) - before)"
    loaded = python("-c", code).stdout.split()
    ours = {name.split(".")[1] for name in loaded if name.startswith("xtra_timm.")}
    assert ours == {"_version", "errors", "io", "layers", "models", "vct"}
    assert [name for name in loaded if name.startswith("xtra_timm.vct.")] == ["xtra_timm.vct.vct"]
    optional = {"scipy", "sklearn", "onnx", "onnxruntime", "pycocotools", "pillow_heif", "transformers", "tifffile"}
    assert not optional & {name.split(".")[0] for name in loaded}


def test_help_needs_no_torch():
    code = "import atexit, sys, xtra_command as c; atexit.register(lambda: print('torch' in sys.modules)); c.main()"
    assert python("-c", code, "parts", "--help").stdout.endswith("False\n")
