"""Where a pretrained image tokenizer comes from: a folder, or a repository on the Hub."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import XtraError, first_line


def lasting_source(source: str | os.PathLike[str]) -> str:
    """A name that holds from another working directory. A folder wins over a repository of the same name."""
    return os.path.abspath(source) if Path(source).is_dir() else os.fspath(source)


def split_source(source: str) -> tuple[str, str]:
    """The folder or repository, and the subfolder that `OWNER/NAME/SUBFOLDER` names."""
    if Path(source).is_dir():
        return source, ""
    if Path(source).exists() or Path(source).is_absolute() or source.startswith(".") or "/" not in source:
        raise XtraError(f"tokenizer_source is {source!r}, which is neither a folder nor a Hub name, OWNER/NAME.")
    owner, name, *subfolder = source.split("/")
    return f"{owner}/{name}", "/".join(subfolder)


@contextmanager
def loading(source: str, library: ModuleType) -> Iterator[None]:
    """Silence the reports of transformers or diffusers, and give a failure as one line."""
    logging = library.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    if not os.isatty(2):
        logging.disable_progress_bar()
    try:
        yield
    except XtraError:
        raise
    except Exception as error:  # damage surfaces as exceptions of every type
        raise XtraError(f"Cannot load {source}: {first_line(error)}") from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def check_complete(source: str, report: dict[str, Any]) -> None:
    """Both libraries leave a tensor random if the file lacks it, and say so only in their report."""
    if report["missing_keys"]:
        raise XtraError(f"{source} is incomplete, or is another kind of model: it lacks {min(report['missing_keys'])}.")
