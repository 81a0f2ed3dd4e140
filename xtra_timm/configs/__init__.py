"""Reading a job's settings from YAML. The paper's recipes are the YAML files in this folder."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml

from .._files import read_text
from ..errors import XtraError, nearest

Settings = TypeVar("Settings")
FOLDER = Path(__file__).parent


def config_path(name: str | Path) -> Path:
    """A user's file, or else the shipped recipe of that name."""
    shipped = {path.stem: path for path in FOLDER.glob("*.yaml")}
    if Path(name).is_file():
        return Path(name)
    if str(name).removesuffix(".yaml") in shipped:
        return shipped[str(name).removesuffix(".yaml")]
    raise XtraError(f"No such config file: {name}. The shipped ones are {', '.join(sorted(shipped))}.")


def load_settings(kind: type[Settings], config: str | Path | None, overrides: Mapping[str, Any]) -> Settings:
    """Fill a `Checked` dataclass from its defaults, then a config file, then the overrides that are not None."""
    values: Any = {}
    if config is not None:
        try:
            values = yaml.safe_load(read_text(config_path(config))) or {}
        except yaml.YAMLError as error:
            raise XtraError(f"{config} is not valid YAML: {' '.join(str(error).split())}") from error
        if not isinstance(values, dict):
            raise XtraError(f"{config} must hold lines of the form 'key: value'.")
    values = {str(key).replace("-", "_"): value for key, value in values.items()}
    values |= {key: value for key, value in overrides.items() if value is not None}
    known = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    for key in values:
        if key not in known:
            raise XtraError(f"Unknown setting {key!r} in {config}.{nearest(key, known)}")
    return kind(**values)
