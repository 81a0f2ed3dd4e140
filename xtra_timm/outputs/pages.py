"""The offline pages. Their templates escape all text."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from .._version import __version__

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


def link(path: Path, folder: Path) -> str:
    return quote(os.fsencode(path.relative_to(folder).as_posix()))


def write_page(path: Path, template: str, **values: Any) -> None:
    """Write a piece at a time, so that `values` may hold generators."""
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(_TEMPLATES.get_template(template).generate(version=__version__, **values))
