"""What the offline pages share: their mark, their style, and escaping."""

import html
import os
from collections.abc import Iterable
from pathlib import Path
from string import Template
from urllib.parse import quote

from .._files import atomic_file
from ..errors import XtraError

MARK = b'<meta name="generator" content="xtra-timm">'
FOLDER = Path(__file__).parent


def check_ours(path: Path, mark: bytes = MARK) -> None:
    """Refuse to replace a file that does not begin as ours do."""
    if os.path.lexists(path) and not is_ours(path, mark):
        raise XtraError(f"{path} is not as we write it, and would be lost. Move it, or choose another folder.")


def is_ours(path: Path, mark: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return mark in file.read(1000)


def link(path: Path, folder: Path) -> str:
    return quote(os.fsencode(path.relative_to(folder).as_posix()))


def figure(source: str, name: str, inside: str = "", below: str = "") -> str:
    """A picture with its caption. `name` is text; the others are HTML."""
    name = html.escape(name)
    return (
        f'<figure><a href="{source}"><img loading="lazy" src="{source}" alt="{name}">{inside}</a>'
        f"<figcaption>{name}</figcaption>{below}</figure>\n"
    )


def write_page(path: Path, title: str, figures: Iterable[str], header: str = "", script: str = "") -> Path:
    """Write one figure at a time. `title` is text; the others are HTML."""
    head, tail = (FOLDER / "page.html").read_text(encoding="utf-8").split("$figures")
    with atomic_file(path) as partial, partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(Template(head).substitute(title=html.escape(title), header=header))
        file.writelines(figures)
        file.write(Template(tail).substitute(script=script))
    return path
