"""Reading a job's settings from YAML. The paper's recipes are the YAML files in this folder."""

import dataclasses
import math
import types
import typing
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


def _convert(value: Any, kind: Any) -> Any:
    """The value as its field's type. YAML 1.1 reads `1e-3` as text, so numbers are parsed here."""
    if isinstance(kind, types.UnionType):
        return None if value is None else _convert(value, typing.get_args(kind)[0])
    if typing.get_origin(kind) is tuple and isinstance(value, list | tuple):
        return tuple(_convert(item, inner) for item, inner in zip(value, typing.get_args(kind), strict=True))
    if kind in (int, float) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and (kind is float or number.is_integer()):
            return kind(number)
    elif isinstance(value, typing.get_origin(kind) or kind):
        return value
    raise ValueError(value)


def load_settings(kind: type[Settings], config: str | Path | None, overrides: Mapping[str, Any]) -> Settings:
    """Fill a dataclass from its defaults, then a config file, then the overrides that are not None."""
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
    hints = typing.get_type_hints(kind)
    fields = {field.name: hints[field.name] for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    for key, value in values.items():
        if key not in fields:
            raise XtraError(f"Unknown setting {key!r} in {config}.{nearest(key, fields)}")
        try:
            values[key] = _convert(value, fields[key])
        except (TypeError, ValueError):
            expected = fields[key].__name__ if isinstance(fields[key], type) else fields[key]
            raise XtraError(f"The setting {key!r} must be {expected}; got {value!r}.") from None
    return kind(**values)
