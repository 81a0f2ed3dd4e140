"""timm's own model tests, unmodified, from the sdist of the installed version."""

import re
import tarfile

import timm
from helpers import python

REQUIRED = (
    "test_model_forward test_model_backward test_model_default_cfgs_non_std test_model_forward_torchscript "
    "test_model_forward_intermediates test_model_forward_intermediates_features "
    "test_prune_intermediate_layers_contract test_model_forward_fx test_model_backward_fx"
)


def test_timm_model_tests_pass(tmp_path, pytestconfig):
    cache = pytestconfig.cache.mkdir(f"timm-{timm.__version__}")
    if not list(cache.glob("*.tar.gz")):
        python("-m", "pip", "download", "--no-deps", "--no-binary=timm", f"timm=={timm.__version__}", "-d", cache)
    with tarfile.open(next(cache.glob("*.tar.gz"))) as sdist:
        source = sdist.extractfile(f"timm-{timm.__version__}/tests/test_models.py").read()
    (tmp_path / "test_models.py").write_bytes(source)
    report = python("-m", "pytest", "-p", "timm_contract", "-v", "-W", "ignore", "--tb=short", cwd=tmp_path).stdout
    passed = set(re.findall(r"::(\w+)\[(?:1-|2-)?(vit_xtra_test\w*)\] PASSED", report))
    assert passed >= {(test, name) for test in REQUIRED.split() for name in ("vit_xtra_test", "vit_xtra_test_joint")}
    assert "SKIPPED" not in report
