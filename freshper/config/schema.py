"""The base of every config type, and validation errors in the user's words."""

import sys
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from freshper.errors import UserError, complaint, unknown


class Config(BaseModel):
    """Frozen, and refuses a key that it does not have."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            for key, value in values.items():
                if key not in cls.model_fields:
                    raise ValueError(unknown("key", key, cls.model_fields))
                if isinstance(value, bool) and _is_numeric(cls.model_fields[key].annotation):
                    raise ValueError(f"{key}: expected a number, not {str(value).lower()}")
        return values


def _is_numeric(kind: Any) -> bool:
    """Also if it may be None, or has bounds."""
    parts = get_args(kind)
    optional = len(parts) == 2 and parts[1] is type(None)
    return _is_numeric(parts[0]) if optional or hasattr(kind, "__metadata__") else kind in (int, float)


C = TypeVar("C", bound=Config)


def validate(schema: type[C], values: object, source: object) -> C:
    """Build `schema` from `values`, or say which key of `source` is wrong."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            key = ".".join(map(str, fault["loc"]))
            message = complaint(fault) + "; add it" * (fault["type"] == "missing")
            faults.append(f"{source}: {key}: {message}" if key else f"{source}: {message}")
        raise UserError("\n".join(faults)) from None


def listed(typed: Any) -> list[Any]:
    """A list, one value, or values between commas."""
    if isinstance(typed, str):
        return [part.strip() for part in typed.split(",") if part.strip()]
    return typed if isinstance(typed, list) else [typed]


def imported(path: str) -> Any:
    """The object that an import path such as `package.module:Name` points to."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # a user's own module lies beside their envs/ folder
    try:
        return resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"cannot import '{path}': {error}. Write it as package.module:Name, "
            "and install the module or put it in the current folder."
        ) from None
