import runpy
import sys

import pytest
from helpers import ROOT

from xtra_timm.parts.encode import Encoder

SCRIPT = str(ROOT / "benchmarks" / "device.py")


@pytest.fixture(autouse=True)
def _beside_the_script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")


def test_the_cpu_passes_every_check(lively_name, monkeypatch, capsys):
    flags = ["--device", "cpu", "--model", lively_name, "--size", "128", "--pictures", "2", "--no-backbone"]
    monkeypatch.setattr(sys, "argv", [SCRIPT, *flags])
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(SCRIPT, run_name="__main__")
    out = capsys.readouterr().out
    assert stop.value.code == 0 and out.count("\nok ") == 8 and out.count("photos a second") == 3, out


def test_a_device_that_mixes_up_a_batch_fails(lively_name, monkeypatch, tmp_path):
    script, run = runpy.run_path(SCRIPT), Encoder.__call__
    monkeypatch.setattr(Encoder, "__call__", lambda self, pixels, boxes: run(self, pixels[::-1], boxes))
    assert not script["report"](script["check_parts"](script["write_views"](tmp_path / "v", 4), lively_name, 64, "cpu"))
