"""A pytest plugin that points timm's own tests/test_models.py at a small model of each attention mode.

timm chooses models and tests by name. It would take ours for CNNs, and leave out the tests of intermediates.
"""

import fnmatch

import timm
from timm.models import generate_default_cfgs, register_model

from xtra_timm.models.xtra import create_xtra, model_cfg

NAMES = ["vit_xtra_test", "vit_xtra_test_joint"]
ARGS = {"embed_dim": 32, "depth": 3, "num_heads": 2, "init_values": 0.1}
default_cfgs = generate_default_cfgs({f"{name}.untrained": model_cfg() for name in NAMES})


@register_model
def vit_xtra_test(pretrained=False, **kwargs):
    return create_xtra("vit_xtra_test", pretrained, ARGS, kwargs)


@register_model
def vit_xtra_test_joint(pretrained=False, **kwargs):
    return create_xtra("vit_xtra_test_joint", pretrained, ARGS, kwargs)


def list_models(filter="*", module=None, pretrained=False, exclude_filters=(), **_):
    def matches(name, patterns):
        return any(fnmatch.fnmatch(name, p) for p in ([patterns] if isinstance(patterns, str) else patterns))

    if pretrained or (module and "vision_transformer" not in module):
        return []
    return [name for name in NAMES if matches(name, filter) and not matches(name, exclude_filters)]


timm.list_models = list_models


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if "vit_xtra_test" in item.name]
