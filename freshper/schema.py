"""The base of every config type, and validation errors in the user's words."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from freshper.errors import UserError, complaint, unknown

Fraction = Annotated[float, Field(ge=0, le=1)]
Tau = Annotated[
    float,
    Field(gt=0, allow_inf_nan=True),
    BeforeValidator(lambda typed: "inf" if typed in ("∞", ".inf") else typed),
]
AnyCase = BeforeValidator(lambda typed: typed.lower() if isinstance(typed, str) else typed)


def at_most(limit: int) -> AfterValidator:
    def within(value: float) -> float:
        if value > limit:
            raise ValueError(f"{value:,} is over the limit of {limit:,}. Lower it.")
        return value

    return AfterValidator(within)


class Config(BaseModel):
    """Frozen, and refuses a key that it does not have."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            for key, value in values.items():
                if key not in cls.model_fields:
                    if cls.model_config["extra"] == "forbid":
                        raise ValueError(unknown("key", key, cls.model_fields))
                elif isinstance(value, bool) and _is_numeric(cls.model_fields[key].annotation):
                    raise ValueError(f"{key}: expected a number, not {str(value).lower()}")
        return values


def _is_numeric(kind: Any) -> bool:
    """Also if it may be None, or has bounds."""
    parts = get_args(kind)
    optional = len(parts) == 2 and parts[1] is type(None)
    return _is_numeric(parts[0]) if optional or hasattr(kind, "__metadata__") else kind in (int, float)


C = TypeVar("C", bound=Config)


def validate(schema: type[C], values: object, source: object, context: object = None) -> C:
    """Build `schema` from `values`, or say which key of `source` is wrong."""
    try:
        return schema.model_validate(values, context=context)
    except ValidationError as error:
        raise UserError("\n".join(f"{source}: {fault}" for fault in faults(error))) from None


def faults(error: ValidationError) -> Iterator[str]:
    for fault in error.errors():
        key = ".".join(map(str, fault["loc"]))
        message = complaint(fault) + "; add it" * (fault["type"] == "missing")
        yield f"{key}: {message}" if key else message


def listed(typed: Any) -> list[Any]:
    """A list, one value, or values between commas."""
    if isinstance(typed, str):
        return [part.strip() for part in typed.split(",") if part.strip()]
    return typed if isinstance(typed, list) else [typed]


def defaults_of(schema: type[BaseModel]) -> dict[str, Any]:
    """Return the default of each key that has one, except those that a dump leaves out at their default."""
    return {
        key: field.get_default(call_default_factory=True)
        for key, field in schema.model_fields.items()
        if not field.is_required() and field.exclude_if is None
    }
