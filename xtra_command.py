"""The start of the `xtra` command.

Importing `xtra_timm` registers its models, and so imports torch and timm. That takes seconds, which `--help` and a
mistyped flag should not. So the package's own code runs only after the arguments have been read.
"""

import importlib.util
import sys


def main() -> int:
    spec = importlib.util.find_spec("xtra_timm")
    assert spec is not None and spec.loader is not None
    package = sys.modules.setdefault("xtra_timm", importlib.util.module_from_spec(spec))
    from xtra_timm import cli

    return cli.main(then=lambda: spec.loader.exec_module(package))  # type: ignore[union-attr]
