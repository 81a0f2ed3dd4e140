"""The pages. Their templates escape all text."""

import base64
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from .._version import __version__

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def link(path: Path, folder: Path) -> str:
    return "./" + quote(os.fsencode(path.relative_to(folder).as_posix()))


def in_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def render(template: str, **values: Any) -> Iterator[str]:
    """A piece at a time, so that `values` may hold generators."""
    return _TEMPLATES.get_template(template).generate(version=__version__, **values)
