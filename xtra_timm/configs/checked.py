"""Settings whose types and ranges are declared beside their defaults, and checked here by pydantic."""

import dataclasses
import functools
import typing
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from ..errors import XtraError


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):  # YAML reads "no" and "off" so, and pydantic would make 0 of them
        raise ValueError("it should be a number")
    return value


Whole = Annotated[int, BeforeValidator(_not_a_switch)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_a_switch)]
Count = Annotated[Whole, Field(ge=1)]
CountOrZero = Annotated[Whole, Field(ge=0)]
Seed = Annotated[Whole, Field(ge=0, lt=2**32)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(ge=0, le=1)]


@functools.cache
def _adapters(kind: Any) -> dict[str, TypeAdapter[Any]]:
    hints = typing.get_type_hints(kind, include_extras=True)
    return {field.name: TypeAdapter(hints[field.name]) for field in dataclasses.fields(kind)}


@dataclasses.dataclass(frozen=True)
class Checked:
    """A frozen dataclass that holds each value as its field's type, however it was made."""

    def __post_init__(self) -> None:
        kind: Any = type(self)
        for name, adapter in _adapters(kind).items():
            value = getattr(self, name)
            try:
                object.__setattr__(self, name, adapter.validate_python(value))
            except ValidationError as error:
                problem = error.errors()[0]["msg"].replace("Value error, it", "it").replace("Input", "it")
                raise XtraError(f"The setting {name!r} is {value!r}, but {problem}.") from None
