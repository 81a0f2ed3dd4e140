import logging
import os
import shutil
from typing import NamedTuple

import pytest
import timm
import torch
import yaml
from helpers import SMALL, TINY, tiny, write_pictures
from playwright.sync_api import sync_playwright

from xtra_timm.cli import main
from xtra_timm.export import save_model


class Done(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setenv("XTRA_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def xtra(capsys):
    """Run the command in this process, and check its exit code."""

    def run(*args, code=0):
        capsys.readouterr()
        handlers, level = logging.root.handlers[:], logging.root.level
        try:
            result = main(list(map(str, args)))
        except SystemExit as stop:
            result = stop.code
        finally:  # timm's scripts add a handler, which would outlive this test's stderr
            logging.root.handlers[:] = handlers
            logging.root.setLevel(level)
        done = Done(result, *capsys.readouterr())
        assert done.code == code, done.err
        return done

    return run


@pytest.fixture
def refused(xtra):
    """Run a command that must fail with one line, and return the line."""

    def run(*args, code=1):
        lines = xtra(*args, code=code).err.strip().split("\n")
        assert len(lines) == 1, lines
        return lines[0]

    return run


@pytest.fixture(scope="session")
def tiny_name(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model") / "tiny"
    save_model(tiny(img_size=32), folder)
    return f"local-dir:{folder}"


@pytest.fixture(scope="session")
def lively_name(tmp_path_factory):
    """A random hierarchy whose labels vary over a picture."""
    model = tiny(img_size=32, specialists=2)
    model.mixing.prototypes.data *= 5
    model.mixing.prototypes.data[:, 0, -1] = 2
    folder = tmp_path_factory.mktemp("model") / "lively"
    save_model(model, folder)
    return str(folder)


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("pictures"), 16)[0].parent


@pytest.fixture(scope="session")
def small():
    return timm.create_model(SMALL, pretrained=True).eval()


@pytest.fixture
def config(tmp_path):
    def write(**settings):
        path = tmp_path / "config.yaml"
        path.write_text(yaml.safe_dump(settings))
        return path

    return write


@pytest.fixture
def recipe(config, tiny_name):
    """A pretraining config that runs in a second."""
    defaults = {"model": "xtra_vit_tiny_patch16_joint", "model_args": TINY, "teacher": tiny_name, "size": 32}
    defaults |= {"epochs": 2, "batch_size": 8, "workers": 0, "head_hidden_dim": 32, "head_dim": 16, "lr": 1e-3}
    defaults |= {"maps_teacher": tiny_name, "probe_epochs": None}
    return lambda **settings: config(**defaults | settings)


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("XTRA_BROWSER") or shutil.which("chromium") or shutil.which("google-chrome")
    if not program and not os.environ.get("CI"):
        pytest.skip("needs Chromium on PATH, or XTRA_BROWSER")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
