"""Errors that a user can act on. The command line prints them as one line, without a traceback."""

import difflib
import importlib
from collections.abc import Iterable, Sequence
from types import ModuleType


class XtraError(ValueError):
    """Bad input. The message names the cause and, where there is one, the remedy."""


class UnreadablePicture(XtraError):
    """A file that cannot be used as a picture."""


class TooManyObjects(XtraError):
    """A picture that is refused, while the others can go on."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the known name closest to a misspelt one."""
    matches = difflib.get_close_matches(name, list(known), n=1, cutoff=0.0)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def some(items: Sequence[object], limit: int = 6) -> str:
    """Items for a message. Of a long list, the first few and the last."""
    shown = items if len(items) <= limit else [*items[: limit - 1], "...", items[-1]]
    return ", ".join(map(str, shown))


def first_line(error: BaseException) -> str:
    """Another library's message, cut to fit in one line of ours."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def require(module: str, extra: str) -> ModuleType:
    """Import an optional package, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise XtraError(f'This needs {module}. In the xtra-timm checkout, run: pip install ".[{extra}]"') from error
