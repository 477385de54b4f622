"""The method, advantage estimator and loss of a run, and the keys that they bring."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from freshper.errors import UserError
from freshper.methods import Method
from freshper.objectives import AdvantageEstimator, Loss
from freshper.plugins import ESTIMATORS, LOSSES, METHODS, Part, built_in_keys, declared_keys
from freshper.schema import listed

_NAMED_BY = {"methods": METHODS, "backbone": ESTIMATORS, "loss": LOSSES}


class Parts(NamedTuple):
    method: Method
    estimator: AdvantageEstimator
    loss: Loss


def part_keys(source: object, *layers: object) -> set[str]:
    """The keys of the built-in parts, and of every part that is named anywhere in these layers."""
    try:
        return declared_keys([*_named_in(list(layers))]) | built_in_keys()
    except UserError as error:
        raise UserError(f"{source}: {error}") from None


def _named_in(value: Any) -> Iterator[type[Part]]:
    for inner in value if isinstance(value, list) else ():
        yield from _named_in(inner)
    for key, inner in value.items() if isinstance(value, Mapping) else ():
        if key in _NAMED_BY:
            for name in (name for name in listed(inner) if isinstance(name, str)):
                try:
                    part = _NAMED_BY[key].load(_NAMED_BY[key].name(name))
                except UserError as error:
                    raise UserError(f"{key}: {error}") from None
                yield part
                yield from _named_in(getattr(part, "defaults", {}))
        elif key in ("extra", "sweep", "tune", "space"):
            yield from _named_in(inner)
        elif key == "per_method" and isinstance(inner, Mapping):
            yield from _named_in([{"methods": [*inner]}, *inner.values()])
        elif key in ("per_env", "scales") and isinstance(inner, Mapping):
            yield from _named_in([*inner.values()])
