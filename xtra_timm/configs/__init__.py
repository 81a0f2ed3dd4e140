"""Reading a job's settings from YAML. The paper's recipes are the YAML files in this folder."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from ..errors import XtraError
from ..io.progress import warn
from .checked import Checked
from .yaml_file import read_yaml, setting_name

Settings = TypeVar("Settings", bound=Checked)
FOLDER = Path(__file__).parent
# Settings that are also arguments of the model's constructor.
MODEL_ARG_OF = {"size": "img_size", "drop_path": "drop_path_rate", "factors": "num_factors"}


def config_path(name: str | Path) -> Path:
    """A user's file, or else the shipped recipe of that name."""
    shipped = {path.stem: path for path in FOLDER.glob("*.yaml")}
    if Path(name).is_file():
        return Path(name)
    if str(name).removesuffix(".yaml") in shipped:
        return shipped[str(name).removesuffix(".yaml")]
    raise XtraError(f"No such config file: {name}. The shipped ones are {', '.join(sorted(shipped))}.")


def read_values(config: str | Path | None) -> dict[str, Any]:
    values = None if config is None else read_yaml(config_path(config))
    if not isinstance(values, dict | None):
        raise XtraError(f"{config} must hold lines of the form 'key: value'.")
    return {setting_name(key): value for key, value in (values or {}).items()}


def _let_flags_win(values: dict[str, Any], flags: Mapping[str, Any], known: list[str]) -> dict[str, Any]:
    """Replace the file's values, and drop those that would overrule a flag in another way."""
    values = values | dict(flags)
    if "epochs" in flags and "steps" not in flags and "steps" in known:
        values["steps"] = None
    if "steps" in flags and "epochs" not in flags:
        values.pop("epochs", None)
    if isinstance(args := values.get("model_args"), dict):
        twins = {MODEL_ARG_OF[name]: value for name, value in flags.items() if name in MODEL_ARG_OF}
        values["model_args"] = {key: twins.get(key, value) for key, value in args.items()}
    return values


def _check_twins(settings: Any, given: Mapping[str, Any]) -> None:
    for name, argument in MODEL_ARG_OF.items():
        if given.get(name) is not None and argument in given.get("model_args", {}):
            value, twin = getattr(settings, name), settings.model_args[argument]
            if twin not in (value, [value, value]):
                raise XtraError(f"{name} is {value}, but model_args has {argument}: {twin}. Keep one of them.")


def load_settings(kind: type[Settings], config: str | Path | None, overrides: Mapping[str, Any]) -> Settings:
    """Fill a `Checked` dataclass from its defaults, then a config file, then the overrides that are not None."""
    known = [field.name for field in dataclasses.fields(kind)]
    flags = {key: value for key, value in overrides.items() if value is not None}
    values = _let_flags_win(read_values(config), flags, known)
    settings = kind.of(values, f" in {config}")
    _check_twins(settings, values)
    for doubt in settings.doubts([key for key, value in values.items() if value is not None]):
        warn(doubt)
    return settings
