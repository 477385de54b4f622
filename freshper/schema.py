"""The base of every config type, its keys as rows of a table, and validation errors in the user's words."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, NamedTuple, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import to_jsonable_python

from freshper.errors import UserError, complaint, unknown
from freshper.swept import value_text

Fraction = Annotated[float, Field(ge=0, le=1)]
_Infinity = BeforeValidator(lambda typed: "inf" if typed in ("∞", ".inf") else typed)
Tau = Annotated[float, Field(gt=0, allow_inf_nan=True), _Infinity]
AnyCase = BeforeValidator(lambda typed: typed.lower() if isinstance(typed, str) else typed)


def at_most(limit: int) -> AfterValidator:
    def check(value: float) -> float:
        if value > limit:
            raise ValueError(f"{value:,} is over the limit of {limit:,}. Lower it.")
        return value

    return AfterValidator(check)


def listed(typed: Any) -> list[Any]:
    """Return a list, given a list, one value, or values between commas."""
    if isinstance(typed, str):
        return [part.strip() for part in typed.split(",") if part.strip()]
    return typed if isinstance(typed, list) else [typed]


def omitted_if_default(default: Any, **bounds: Any) -> Any:
    """Return a field that a dump leaves out at its default, so that a new key changes no stored hash."""
    return Field(default, exclude_if=lambda value: value == default, **bounds)


class Config(BaseModel):
    """A frozen block of keys, which refuses any that it does not have. A string under a key documents it."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        fields = cls.model_fields
        for key, value in values.items():
            if key not in fields:
                if cls.model_config["extra"] == "forbid":
                    raise ValueError(unknown("key", key, fields))
            elif isinstance(value, bool) and _is_numeric(fields[key].annotation):
                raise ValueError(f"{key}: expected a number, not {str(value).lower()}")
        return values


def _is_numeric(annotation: Any) -> bool:
    """Return whether a type is int or float, even if it is optional or has bounds."""
    arguments = get_args(annotation)
    is_optional = len(arguments) == 2 and arguments[1] is type(None)
    if is_optional or hasattr(annotation, "__metadata__"):
        return _is_numeric(arguments[0])
    return annotation in (int, float)


C = TypeVar("C", bound=BaseModel)


def validate(schema: type[C], values: object, source: object, context: object = None, cure: str = "") -> C:
    """Build `schema` from `values`, or say which keys of `source` are wrong, followed by any `cure`."""
    try:
        return schema.model_validate(values, context=context)
    except ValidationError as error:
        message = "\n".join(f"{source}: {fault}" for fault in faults(error))
        raise UserError(f"{message}. {cure}" if cure else message) from None


def faults(error: ValidationError) -> Iterator[str]:
    """Yield each of pydantic's errors as `key: what is wrong`."""
    for fault in error.errors():
        key, message = ".".join(map(str, fault["loc"])), complaint(fault)
        if fault["type"] == "missing":
            message += "; add it"
        yield f"{key}: {message}" if key else message


def defaults_of(schema: type[BaseModel]) -> dict[str, Any]:
    """Return the default of each key that has one, except those that a dump leaves out at their default."""
    return {
        key: field.get_default(call_default_factory=True)
        for key, field in schema.model_fields.items()
        if not field.is_required() and field.exclude_if is None
    }


class KeyRow(NamedTuple):
    key: str
    default: str | None
    """As a user would type it, or None if the key has no default."""
    docstring: str


def key_rows(schema: type[BaseModel], prefix: str = "") -> list[KeyRow]:
    """Return a row for each key of a config class, in the order of the class. `prefix` names its block."""
    rows = []
    for key, field in schema.model_fields.items():
        default = None
        if not field.is_required():
            value = field.get_default(call_default_factory=True)
            default = value_text(to_jsonable_python(value, fallback=str))
        rows.append(KeyRow(prefix + key, default, " ".join((field.description or "").split())))
    return rows


def nested_key_rows(schema: type[BaseModel], prefix: str = "") -> list[KeyRow]:
    """Return `key_rows`, with each block's row followed by the dotted keys of every form that it can take."""
    rows = []
    for row, field in zip(key_rows(schema, prefix), schema.model_fields.values(), strict=True):
        rows.append(row)
        for block in _blocks_in(field.annotation):
            if block is not schema:
                rows += nested_key_rows(block, f"{row.key}.")
    return list(dict.fromkeys(rows))


def _blocks_in(annotation: Any) -> list[type[Config]]:
    if isinstance(annotation, type) and Config in annotation.__mro__:
        return [annotation]
    return [block for argument in get_args(annotation) for block in _blocks_in(argument)]
