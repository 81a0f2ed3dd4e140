"""Settings whose types and ranges are declared beside their defaults, and checked here by pydantic."""

import dataclasses
import functools
import reprlib
import typing
from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError

from ..defaults import MAX_COUNT
from ..errors import XtraError, nearest


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):  # YAML reads "no" and "off" so, and pydantic would make 0 of them
        raise ValueError("it should be a number")
    return value


MAX_SIZE = 4096

Whole = Annotated[int, BeforeValidator(_not_a_switch), Field(ge=-MAX_COUNT, le=MAX_COUNT)]
Number = Annotated[float, Field(allow_inf_nan=False, le=1e9), BeforeValidator(_not_a_switch)]
Count = Annotated[Whole, Field(ge=1)]
CountOrZero = Annotated[Whole, Field(ge=0)]
Seed = CountOrZero
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Size = Annotated[Count, Field(le=MAX_SIZE)]  # in pixels
Width = Annotated[Count, Field(le=16_384)]  # of a layer
Depth = Annotated[Count, Field(le=256)]
BatchSize = Annotated[Count, Field(le=65_536)]
Workers = Annotated[CountOrZero, Field(le=256)]

# The constructor arguments whose wrong values would exhaust the memory, or fail far from their cause.
_MODEL_ARGS: dict[str, Any] = {
    **dict.fromkeys(("depth", "decoder_depth", "num_heads", "cross_heads", "patch_size", "in_chans"), Depth),
    **dict.fromkeys(("embed_dim", "head_dim", "num_codes"), Width),
    **dict.fromkeys(("drop_rate", "drop_path_rate", "attn_drop_rate", "proj_drop_rate"), Share),
    **dict.fromkeys(("pos_drop_rate", "patch_drop_rate"), Share),
    **dict.fromkeys(("num_factors", "num_concepts", "stream_tokens"), Annotated[Count, Field(le=1024)]),
    **dict.fromkeys(("num_stages", "reg_tokens", "specialists"), Annotated[CountOrZero, Field(le=256)]),
    **dict.fromkeys(("assignment_tau", "norm_eps"), Positive),
    "img_size": Size,
    "pos_embed_grid": Depth,
    "factor_schedule": Width,
    "num_classes": Annotated[CountOrZero, Field(le=1_000_000)],
    "mlp_ratio": Annotated[Positive, Field(le=64)],
    "init_values": NonNegative,
    **dict.fromkeys(("joint", "mask_decoder", "qkv_bias", "qk_norm", "pos_embed_antialias"), bool),
}


def _checked(name: str, value: Any, adapter: TypeAdapter[Any]) -> Any:
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        if isinstance(inner := first.get("ctx", {}).get("error"), XtraError):
            raise inner from None
        problem = first["msg"].replace("Value error, it", "it").replace("Input", "it")
        raise XtraError(f"The setting {name!r} is {reprlib.repr(value)}, but {problem}.") from None


def _known_model_args(args: dict[str, Any]) -> dict[str, Any]:
    checked = dict(args)
    for name, value in args.items():
        if name in _MODEL_ARGS and value is not None:
            kind = _MODEL_ARGS[name]
            is_sequence = isinstance(value, list | tuple)  # such as a height and a width
            checked[name] = _checked(f"model_args.{name}", value, TypeAdapter(list[kind] if is_sequence else kind))  # type: ignore[valid-type]
    return checked


ModelArgs = Annotated[dict[str, Any], AfterValidator(_known_model_args)]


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
            object.__setattr__(self, name, _checked(name, getattr(self, name), adapter))

    @classmethod
    def of(cls, values: Mapping[str, Any], where: str = "") -> Self:
        """From some of its fields. `where` ends the message about one that it lacks."""
        known = [field.name for field in dataclasses.fields(cls)]
        for key in values:
            if key not in known:
                raise XtraError(f"Unknown setting {key!r}{where}.{nearest(key, known)}")
        return cls(**values)

    def doubts(self, given: Collection[str]) -> Iterator[str]:
        """Settings among those `given` by the user that another setting overrules."""
        yield from ()
